import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gateway.config import ConfigError, load_config
from gateway.config.loading import read, validate
from gateway.sources import Sources
from tests.command import command

UPSTREAM = "upstreams:\n  a: {urls: http://127.0.0.1:1}\n"
ROUTE = "routes:\n  - path: /x\n    respond: {body: é}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(first, **others):
        for name, text in {"gateway": f"version: 1\n{first}", **others}.items():
            path = tmp_path / f"{name.replace('__', '/')}.yaml"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config("gateway.yaml")

    return load


def refusal(load, first, **others):
    with pytest.raises(ConfigError) as refused:
        load(first, **others)
    return str(refused.value).splitlines()


def test_a_route_uses_an_upstream_and_a_step_from_other_files(load):
    config = load(
        "include: teams/*.yaml\n" + UPSTREAM,
        teams__a="routes:\n  - path: /x\n    compose: {me: {use: user, into: me}}",
        teams__b="steps:\n  user: {upstream: a, path: /me, into: user}",
    )
    step = config.routes[0].compose["me"]
    assert (step.upstream, step.path, step.into) == ("a", "/me", "me")


def test_defaults_reach_down_and_an_own_key_wins_whole(load):
    config = load(
        "include: [b.yaml, c.yaml]\ndefaults: {upstream: {timeout: 1s, retry: {attempts: 5}}}\n" + UPSTREAM,
        b="defaults: {upstream: {timeout: 2s}}\nupstreams: {b: {urls: 'http://b'}}",
        c="upstreams: {c: {urls: 'http://c', retry: {}}}",
    )
    found = {name: (upstream.timeout, upstream.retry.attempts) for name, upstream in config.upstreams.items()}
    assert found == {"a": (1, 5), "b": (2, 5), "c": (1, 3)}


def test_each_error_names_its_own_file_and_line(load):
    assert refusal(
        load,
        "include: b.yaml\ndefaults:\n  route: {deadline: 3}\nroutes: [{path: /a, respond: {}}]",
        b="routes:\n  - {path: /b, respond: {}}\n  - {path: /c, proxy: {upstream: nope}}",
    ) == [
        "gateway.yaml:4: defaults.route.deadline: needs a unit, such as 250ms, 1.5s or 2m (as used at gateway.yaml:5)",
        "b.yaml:3: routes[1].proxy.upstream: no upstream is named 'nope'; known here: none",
    ]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (UPSTREAM, "upstreams.a: this name"),
        ("steps:\n  s: {path: /}\n", "steps.s: this name"),
        ("routes:\n  - {path: /a, respond: {}}\n", "routes[0]: this route"),
    ],
)
def test_a_name_declared_twice_names_both_places(load, text, key):
    assert refusal(load, f"include: b.yaml\n{text}", b=text) == [
        f"b.yaml:2: {key} is already declared at gateway.yaml:4"
    ]


def test_a_cycle_is_refused(load):
    assert refusal(load, "include: b.yaml", b="include: gateway.yaml") == [
        "b.yaml:1: include[0]: files include each other: gateway.yaml -> b.yaml -> gateway.yaml"
    ]


def test_a_path_is_relative_to_the_file_that_names_it(load, tmp_path):
    config = load(
        "include: team/routes.yaml\n" + UPSTREAM,
        team__routes="steps: {s: {upstream: a, path: /, schema: {$ref: user.yaml}}}\n"
        "routes: [{path: /, compose: {s: {use: s}}}]\nupstreams: {b: {urls: 'http://b', openapi: api.yaml}}",
        team__user="type: object",
        team__api="{openapi: 3.1.0, paths: {/: {get: {}}}}",
    )
    assert config.upstreams["b"].openapi.path == tmp_path / "team/api.yaml"


def test_extension_keys_are_ignored_but_headers_are_not(load):
    config = load(
        "x-notes: ${UNSET_NAME}\nx-h: &h {x-team: a}\nroutes: [{path: /, x-owner: me, respond: {headers: *h}}]"
    )
    assert config.routes[0].respond.headers == {"x-team": "a"}


@pytest.mark.parametrize(
    "urls", ["http://a:1,http://b/v1,2", "http://a:1, http://b/v1,2,", "http://a:1\nhttp://b/v1,2"]
)
def test_a_variable_holds_a_list_of_urls(load, monkeypatch, urls):
    monkeypatch.setenv("URLS", urls)
    config = load("upstreams:\n  a:\n    urls: ${URLS}")
    assert [entry.url for entry in config.upstreams["a"].urls] == ["http://a:1", "http://b/v1,2"]


@pytest.mark.parametrize("changed", ["gateway.yaml", "teams/a.yaml", "teams/new.yaml", "api.yaml", ".env"])
def test_every_source_is_watched(load, tmp_path, changed):
    team = "upstreams: {b: {urls: 'http://b', openapi: ../api.yaml}}"
    load("include: teams/*.yaml", teams__a=team, api="{openapi: 3.1.0, paths: {/: {get: {}}}}")
    with (sources := Sources()).recording():
        validate(read(tmp_path / "gateway.yaml"), "gateway.yaml", tmp_path)
    assert not sources.changes()
    (tmp_path / changed).write_text("# changed")
    assert sources.changes()


def test_a_default_etag_goes_to_the_routes_that_can_have_one(load):
    routes = """routes:
      - {path: /composed, compose: {a: {upstream: a, path: /}}}
      - {path: /fixed, methods: [GET, POST], respond: {}}
      - {path: /proxied, proxy: {upstream: a}}
      - {path: /written, methods: POST, compose: {a: {upstream: a, path: /}}}
      - {path: /off, etag: false, respond: {}}
    """
    config = load("defaults: {route: {etag: true}}\n" + UPSTREAM + routes)
    assert [route.path for route in config.routes if route.etag] == ["/composed", "/fixed"]


def watched(file):
    with (sources := Sources()).recording(), suppress(ConfigError):
        load_config(file)
    return sources


def test_a_missing_folder_is_watched(load, tmp_path):
    assert refusal(load, "include: teams/*.yaml") == ["gateway.yaml:2: include[0]: there is no folder teams"]
    sources = watched("gateway.yaml")
    (tmp_path / "teams").mkdir()
    assert sources.changes()


def test_a_loaded_document_outlives_the_target_of_a_symlink(load, tmp_path):
    team = "upstreams: {b: {urls: 'http://b', openapi: api.yaml}}"
    load("", v1__a=team, v1__api="{openapi: 3.1.0, paths: {/: {get: {}}}}")
    Path("team").symlink_to("v1")
    load("include: team/a.yaml")
    document = read(Path("gateway.yaml"))
    shutil.move("v1", "v2")
    Path("team").unlink()
    Path("team").symlink_to("v2")
    assert validate(document, "gateway.yaml", tmp_path).upstreams["b"].openapi


@pytest.mark.parametrize("text", ["\ufeff" + ROUTE, ROUTE.replace("\n", "\r\n"), f"---\nversion: 1\n{ROUTE}"])
def test_an_included_file_is_read_as_editors_save_it(load, text):
    assert load("include: équipe/*.yaml", équipe__café=text).routes[0].respond.body == "é"


@pytest.mark.parametrize(
    "text", ["", "# later\n", "include:\nupstreams:\nsteps:\ndefaults:\n", "defaults: {route: {deadline: 1s}}\nroutes:"]
)
def test_an_included_file_may_have_nothing_in_it(load, text):
    assert len(load(f"include: b.yaml\n{ROUTE}", b=text).routes) == 1


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (ROUTE.encode("utf-16"), 1, "save the file as UTF-8"),
        (ROUTE.encode("cp1252"), 3, "save the file as UTF-8"),
        (ROUTE.replace("  - ", "\t- "), 2, "not tabs"),
        ("# ours\ninclude:\xa0c.yaml", 2, "non-breaking space"),
    ],
)
def test_an_unreadable_included_file_names_the_cause(load, text, line, cause):
    (message,) = refusal(load, "include: b.yaml", b=text)
    assert message.startswith(f"b.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("teams\\*.yaml", "write / between folders"),
        ("teams/*.{yaml,yml}", "a glob has no {a,b}"),
        ("teams/*.yml", "this leaves out teams/a.yaml"),
        ("teams/a.yml", "did you mean 'a.yaml'?"),
        ("teams", "add /*.yaml"),
        ("https://example.test/a.yaml", "a URL cannot be included"),
        ("~no-such-user/a.yaml", "home directory"),
        ("${UNSET_NAME}.yaml", "UNSET_NAME is not set"),
    ],
)
def test_an_include_that_misses_its_files_names_the_cause(load, name, cause):
    (message,) = refusal(load, f"include: {name}", teams__a=ROUTE)
    assert cause in message


@pytest.mark.parametrize("include", ["[teams/*.yml, teams/*.yaml]", "teams/*.y*ml", "'**/*.yaml'", "teams/a[1].yaml"])
def test_an_include_that_reaches_every_file_loads(load, include):
    assert len(load(f"include: {include}", **{"teams__a[1]": ROUTE}).routes) == 1


def test_defaults_and_steps_that_nothing_uses_are_validated(load):
    assert refusal(
        load,
        "include: b.yaml\ndefaults:\n  upstream: {timeout: 3}",
        b="defaults:\n  route: {deadline: 3}\nroutes: [{path: /, deadline: 1s, respond: {}}]\nsteps: {s: {upstream: x}}",
    ) == [
        "gateway.yaml:4: defaults.upstream.timeout: needs a unit, such as 250ms, 1.5s or 2m",
        "b.yaml:2: defaults.route.deadline: needs a unit, such as 250ms, 1.5s or 2m",
        "b.yaml:4: steps.s.upstream: no upstream is named 'x'; known here: none",
    ]


def test_json_says_where_a_named_step_does_not_fit(load, tmp_path):
    route = "routes:\n  - path: /\n    compose:\n      me: {use: s}"
    refusal(load, f"include: b.yaml\n{UPSTREAM}{route}", b="steps:\n  s: {upstream: a, path: '/{{ path.id }}'}")
    (error,) = json.loads(command("check", "--json", "gateway.yaml", cwd=tmp_path).stdout)["errors"]
    assert (error["file"], error["line"], error["key"]) == ("b.yaml", 2, "steps.s.path")
    assert error["message"].endswith("(as used at gateway.yaml:8)")


def test_an_unset_variable_in_a_routes_extension_key_is_ignored(load):
    assert load("routes: [{path: /, x-note: '${UNSET_NAME}', respond: {}}]").routes


def test_a_module_is_named_from_the_first_files_folder(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    route = "routes: [{path: /, compose: {a: {python: '%s:total'}}}]"
    (tmp_path / "billing_team").mkdir()
    (tmp_path / "billing_team/sums.py").write_text("def total(context): return 1")
    (message,) = refusal(load, "include: billing_team/a.yaml", billing_team__a=route % "sums")
    assert f"modules are looked for in {tmp_path} " in message
    assert load("include: billing_team/a.yaml", billing_team__a=route % "billing_team.sums").routes


def test_a_mapping_takes_a_path_to_include_and_any_iterable_of_routes(load, tmp_path):
    load("", b=ROUTE)
    routes = ({"path": path, "respond": {}} for path in ["/a"])
    config = load_config({"version": 1, "include": tmp_path / "b.yaml", "routes": routes})
    assert [route.path for route in config.routes] == ["/a", "/x"]


def test_a_file_in_a_package_is_found_from_any_folder(load, tmp_path, monkeypatch):
    (tmp_path / "team_specs").mkdir()
    (tmp_path / "team_specs/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    config = load(
        "include: team/a.yaml",
        team__a="upstreams: {b: {urls: 'http://b', openapi: 'package:team_specs/api.yaml'}}",
        team_specs__api="{openapi: 3.1.0, paths: {/: {get: {}}}}",
    )
    assert config.upstreams["b"].openapi.path == tmp_path / "team_specs/api.yaml"
