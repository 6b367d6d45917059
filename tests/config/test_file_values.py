"""`${file:PATH}`."""

import pytest

from gateway.config import load_config
from gateway.config.loading import ConfigError
from gateway.sources import Sources

UPSTREAM = "upstreams: {up: {urls: 'http://up.test'}}\n"
ROUTE = "routes: [{path: /, compose: {a: {upstream: up, path: /, query: {q: '%s'}}}}]"


@pytest.fixture
def load(tmp_path):
    def load(written):
        (tmp_path / "gateway.yaml").write_text("version: 1\n" + UPSTREAM + ROUTE % written)
        return load_config(tmp_path / "gateway.yaml")

    return load


def value_in(config):
    return config.routes[0].compose["a"].query["q"]


@pytest.mark.parametrize(("content", "value"), [(b"a", "a"), (b"a\n", "a"), (b"a\r\n", "a"), (b"${A}\n\n", "${A}\n")])
def test_a_file_gives_its_text_less_one_final_line_break(load, tmp_path, content, value):
    (tmp_path / "value").write_bytes(content)
    assert value_in(load("<${file:value}>")) == f"<{value}>"
    assert value_in(load(f"${{file:{tmp_path}/value}}")) == value


def test_a_path_starts_at_the_file_that_has_it(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team" / "value").write_text("ours")
    (tmp_path / "team" / "routes.yaml").write_text("version: 1\n" + ROUTE % "${file:value}")
    (tmp_path / "gateway.yaml").write_text("version: 1\ninclude: team/routes.yaml\n" + UPSTREAM)
    assert value_in(load_config(tmp_path / "gateway.yaml")) == "ours"


def test_a_missing_file_is_an_error_unless_there_is_a_default(load):
    with pytest.raises(ConfigError, match=r"gateway.yaml:3: .*query.q: .*absent: cannot be read: No such file"):
        load("${file:absent}")
    assert value_in(load("${file:absent:-none}")) == "none"


@pytest.mark.parametrize("exists", [True, False])
def test_the_file_is_watched_and_read_again(load, tmp_path, exists):
    if exists:
        (tmp_path / "value").write_text("old")
    with (sources := Sources()).recording():
        load("${file:value:-none}")
    (tmp_path / "value").write_text("the new one")
    assert list(sources.changes()) == [tmp_path / "value"]
    assert value_in(load("${file:value:-none}")) == "the new one"


def test_the_tools_show_its_name_and_a_drill_gets_its_value_back(load, tmp_path):
    (tmp_path / "a.key").write_text("a-long-secret\n")
    variables = load("${file:./a.key}").variables
    assert variables.hide("/?q=a-long-secret") == "/?q=${file:./a.key}"
    assert variables.restore("${file:./a.key} %24%7Bfile%3A.%2Fa.key%7D") == "a-long-secret a-long-secret"
