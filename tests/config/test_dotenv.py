import pytest

from gateway.config import ConfigError, load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.yaml").write_text(
        "version: 1\nadmin: true\nupstreams: {a: {urls: 'http://a.test', headers: {X-Key: '${KEY:-none}'}}}"
    )

    def load(env):
        (tmp_path / ".env").write_text(env)
        return load_config(tmp_path / "g.yaml")

    return load


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("KEY='ab${cd}ef'", "ab${cd}ef"),
        ("cd=1\n\nexport KEY = 'ab${cd}ef' # a comment", "ab${cd}ef"),
        ("cd=1\nKEY=ab${cd}ef", "ab1ef"),
        ('KEY="ab${cd:-2}ef"', "ab2ef"),
        ("KEY=ab$cd", "ab$cd"),
    ],
)
def test_only_a_value_outside_single_quotes_names_variables(load, env, expected):
    assert load(env).upstreams["a"].headers["X-Key"].get_secret_value() == expected


def test_the_admin_token_is_as_written_too(load):
    token = "0123456789${cd}abcdef"
    assert load(f"GATEWAY_ADMIN__TOKEN='{token}'").admin.token.get_secret_value() == token


@pytest.mark.parametrize("env", ["KEY=ab${hidden}ef", 'KEY="ab${hidden}ef"'])
def test_a_variable_that_is_not_set_is_refused(load, env):
    with pytest.raises(ConfigError, match=r"\.env:1: KEY has a .* single quotes") as refusal:
        load(env)
    assert "hidden" not in str(refusal.value)
