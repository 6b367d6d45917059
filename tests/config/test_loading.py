import os
import textwrap

import pytest

from gateway.config import ConfigError, load_config

GOOD = """\
# Serviço de distância
version: 1
upstreams:
  a:
    urls: ["${A_URL:-http://127.0.0.1:1}"]
    timeout: 1.5s

routes:
  - path: /café/{id:int}
    respond:
      body: |
        olá ${WHO}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("GATEWAY_")]:
        monkeypatch.delenv(name)

    def load(content, env=b"WHO=mundo"):
        (tmp_path / "g.yaml").write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        (tmp_path / ".env").write_bytes(env)
        return load_config("g.yaml")

    return load


def problems(load, content):
    with pytest.raises(ConfigError) as raised:
        load(content)
    return str(raised.value).splitlines()


def test_an_upstream_with_only_urls_is_protected(load):
    upstream = load("version: 1\nupstreams: {a: {urls: 'http://a'}}").upstreams["a"]
    assert upstream.timeout == 5
    assert upstream.breaker.min_calls == 20
    assert upstream.breaker.cooldown == 5
    assert upstream.bulkhead.max_concurrent == 1000
    assert upstream.bulkhead.max_queue == 0
    assert upstream.retry is None


def test_a_loaded_configuration_is_frozen(load):
    with pytest.raises(ValueError):
        load(GOOD).upstreams["a"].timeout = 1


def test_the_environment_wins_over_dotenv_which_wins_over_the_file(load, monkeypatch):
    env = b"WHO=dotenv\nA_URL=http://dotenv\nGATEWAY_LISTEN=127.0.0.1:1"
    monkeypatch.setenv("WHO", "a: [b] #c")
    config = load(GOOD, env)
    assert config.routes[0].respond.body == "olá a: [b] #c\n"
    assert config.upstreams["a"].urls[0].url == "http://dotenv"
    assert config.listen == ("127.0.0.1", 1)
    monkeypatch.setenv("GATEWAY_LISTEN", "[::1]:2")
    assert load(GOOD, env).listen == ("::1", 2)
    monkeypatch.setenv("GATEWAY_LISTEN", "2")
    assert problems(load, GOOD)[0].startswith("g.yaml: GATEWAY_LISTEN: expected host:port")


def test_variables_can_hold_numbers_and_switches(load):
    text = "version: 1\nupstreams: {a: {urls: 'http://a', breaker: '${B}', bulkhead: {max_concurrent: '${N}'}}}"
    upstream = load(text, b"B=false\nN=7").upstreams["a"]
    assert upstream.breaker is None
    assert upstream.bulkhead.max_concurrent == 7


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n\n" + text + b"\n\n",
    ],
)
def test_files_as_editors_save_them_mean_the_same(load, save):
    assert load(save(GOOD.encode()), save("WHO=São Paulo\n".encode())) == load(GOOD, "WHO=São Paulo".encode())


def test_anchors_and_merges_work_and_codes_stay_text(load):
    config = load("""
        version: 1
        upstreams:
          a: &base {urls: "http://a", timeout: 2s}
          b: {<<: *base, urls: "http://b"}
        routes: [{path: /, respond: {body: [no, 12:30, 01310100, 2026-01-01, "$${HOME}"]}}]
    """)
    assert config.upstreams["b"].timeout == 2
    assert config.upstreams["b"].urls[0].url == "http://b"
    assert config.routes[0].respond.body == ["no", "12:30", "01310100", "2026-01-01", "${HOME}"]


def test_every_problem_is_listed_with_its_line_and_key(load):
    assert problems(
        load,
        """\
        version: 1
        upstreams:
          users:
            urls: [localhost:80]
            timeout: 5
            breaker: {cooldwn: 5s, failure_rate: 50}
          timeout:
            urls: ["${NOT_SET_ANYWHERE}"]
            retry: true
            retry: false
        routes:
          - path: /a
            proxy: {upstream: user}
          - path: /b/{id}
            compose:
              one:
                upstream: users
                path: /{{ path.di }}/{{ steps.two.id }}
              two: {upstream: users, path: "/{{ steps.one.id }}/{{ steps.tree }}"}
          - path: c
        """,
    ) == [
        "g.yaml:4: upstreams.users.urls[0]: expected a URL such as http://host:8080 or https://host/base, with no query",
        "g.yaml:5: upstreams.users.timeout: needs a unit, such as 250ms, 1.5s or 2m",
        "g.yaml:6: upstreams.users.breaker.failure_rate: expected less than or equal to 1",
        "g.yaml:6: upstreams.users.breaker.cooldwn: unknown key; did you mean 'cooldown'?",
        "g.yaml:8: upstreams.timeout.urls[0]: the variable NOT_SET_ANYWHERE is not set, in the environment or in .env",
        "g.yaml:10: upstreams.timeout.retry: this key is given twice",
        "g.yaml:13: routes[0].proxy.upstream: no upstream is named 'user'; did you mean 'users'?",
        "g.yaml:16: routes[1].compose.one: steps wait for each other: one -> two -> one",
        "g.yaml:18: routes[1].compose.one.path: the route's path has no parameter 'di'; did you mean 'id'?",
        "g.yaml:19: routes[1].compose.two.path: no step is named 'tree'; known here: one, two",
        "g.yaml:20: routes[2].path: a path starts with /",
    ]


STEP = "version: 1\nupstreams: {a: {urls: 'http://a'}}\nroutes: [{path: /, compose: {s: {upstream: a, path: /, %s}}}]"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "expected keys such as"),
        ("routes: []", "version: this key is required"),
        ("version: 2", "g.yaml:1: version: expected 1"),
        ("version: 1\nlimits:\n\tbody: 1MiB", "g.yaml:3: this is not valid YAML"),
        ("version: 1\nlimits:\n\tbody: 1MiB", "spaces, not tabs"),
        ("version: 1\nlimits:\n\xa0\xa0body: 1MiB", "non-breaking"),
        ("version: 1\n# distância".encode("latin-1"), "g.yaml:2: this is not UTF-8"),
        ("version: 1".encode("utf-16"), "not UTF-8"),
        ("version: 1\nroutes: &r [*r]", "refer to itself"),
        (
            "version: 1\nroutes:\n- path: /\n  respond:\n    body: {{ query.a }}",
            "g.yaml:5: a value that starts with a template",
        ),
        ("version: 1\nroutes: [{path: /}]", "exactly one of proxy, compose or respond"),
        ("version: 1\ncors: {credentials: true}", "list the origins"),
        ("version: 1\ntls: {cert: g.yaml}", "PEM"),
        ("version: 1\nupstreams: {a: {urls: []}}", "urls: cannot be empty"),
        ("version: 1\nupstreams: {a: {urls: [{url: 'http://a', wieght: 1}]}}", "did you mean 'weight'"),
        ("version: 1\nupstreams: {a: {urls: 'http://a', timeout: 0s}}", "greater than 0"),
        (STEP % "fallback: {a: '{{ path. }}'}", "is not a valid JMESPath"),
        (STEP % "fallback: {a: '{{ lenght(query) }}'}", "no function lenght()"),
        (STEP % "fallback: {a: '{{ query.a'}", "never closed"),
        (STEP % "fallback: {python: 'no_such_module:f'}", "cannot be loaded"),
        (STEP % "fallback: {a: '{{ item.id }}'}", "cannot read 'item'"),
        (STEP % "fallback: []", "give the step `into`"),
        (STEP % "when: '{{ headers.x-debug }}'", "needs quotes"),
        (STEP % "when: '{{ headers.Cookie }}'", "lower case"),
        (STEP % "when: '{{ steps.* }}'", "must name each step"),
        (STEP % "each: '{{ query.a }}'", "a list cannot be merged"),
        (STEP % "each: '{{ query.a }}', into: x, batch: {}", "the keys are never sent"),
        (STEP % "join: x", "only be used with `each`"),
        (STEP % "headers: {Content-Length: 1}", "only the gateway writes it"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_problem_names_its_cause(load, content, expected):
    assert expected in "\n".join(problems(load, content))


@pytest.mark.parametrize(
    "urls", ["'http://u:hunter2@a'", "'ftp://u:hunter2@a'", "['http://u:hunter2@a'", "'http://u:hunter2'"]
)
def test_no_problem_repeats_a_secret(load, urls):
    assert "hunter2" not in "".join(problems(load, f"version: 1\nupstreams: {{a: {{urls: {urls}}}}}"))


def test_a_missing_file_is_one_line(tmp_path):
    with pytest.raises(ConfigError, match=r"nothing\.yaml: cannot be read: No such file"):
        load_config(tmp_path / "nothing.yaml")


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ("path: '/{id}', proxy: {upstream: a, rewrite: '/u/{id}'}", "write {{ path.id }}"),
        ("path: '/:id', respond: {}", "written {id}"),
        ("path: /, cache: true, respond: {}", "give `cache` a `ttl`"),
        ("path: /, rate_limit: 10/s, respond: {}", "such as limit, per, burst"),
        ("path: /, auth: {secret: '${NOT_SET_ANYWHERE}'}, respond: {}", "is not set"),
        ("path: /, respond: {body: '{{ query.page = 1 }}'}", "=="),
        ("path: /, compose: {s: {upstream: a, path: /, pick: [a.b]}}", "{b: a.b}"),
        ("path: /, compose: {s: {upstream: a, path: /, into: no}}", "true or false"),
        ("path: /, compose: {s: {upstream: a, path: /, method: PUT, stale: 1h}}", "never happened"),
    ],
)
def test_a_likely_mistake_gets_one_message_that_says_what_to_write(load, route, message):
    (problem,) = problems(load, f"version: 1\nupstreams: {{a: {{urls: 'http://a'}}}}\nroutes: [{{{route}}}]")
    assert message in problem


def test_a_bad_line_in_the_env_file_is_not_skipped(load):
    with pytest.raises(ConfigError, match=r"\.env:3: expected NAME=value"):
        load("version: 1", b"A=1\n\nT: 2s\n")


def test_a_bad_url_among_several_in_one_item_is_explained(load):
    with pytest.raises(ConfigError, match="expected a URL"):
        load("upstreams: {a: {urls: ['http://a,nowhere']}}")
