import json

import pytest

from tests.command import command

PAGE = """\
    upstreams:
      a: {urls: "http://a", timeout: 1s, retry: {attempts: 3}}
      b: {urls: "http://b", timeout: 2s}
    routes:
      - path: /page/{id}
        compose:
          one: {upstream: a, path: "/one/{{ path.id }}", query: {q: "{{ query.q }}"}}
          side: {upstream: b, path: /, fallback: {}}
          many: {upstream: b, path: "/{{ item }}", each: "{{ steps.one.ids }}", max_items: 20, into: many, fallback: 0}
"""


async def test_a_route_has_its_worst_case_its_calls_and_what_it_needs(cli):
    (route,) = json.loads((await cli("check", PAGE, "--json")).stdout)["routes"]
    assert route["worst_seconds"] == 7.3
    assert route["worst_seconds_with_retry_after"] == 27
    assert route["most_calls"] == 24
    assert route["critical_path"] == ["one", "many"]
    assert route["requires"] == ["a"]
    result = await cli("check", PAGE, "--strict")
    assert result.exit_code == 0
    assert "\x1b" not in result.stdout
    assert result.stdout.splitlines()[1].split("  ")[:3] == ["/page/{id}", "7.3s (27s with Retry-After)", "one > many"]


@pytest.mark.parametrize(
    ("upstream", "routes", "code", "line"),
    [
        ("timeout: 1s, retry: true", ["deadline: 2s"], "retries_past_deadline", 4),
        ("timeout: false", [""], "unbounded_wait", 4),
        ("retry: {methods: [GET, POST]}", [""], "retried_write", 4),
        ("", ["", ""], "unreachable_route", 5),
        ("", ["methods: GET", "methods: POST", "", "methods: [HEAD, POST]"], "unreachable_route", 7),
        ("", [], "unused_upstream", 2),
    ],
)
async def test_a_warning_has_its_line_and_remedy_and_fails_only_when_strict(cli, upstream, routes, code, line):
    text = f"upstreams: {{a: {{urls: 'http://a', {upstream}}}}}\nroutes:{' []' * (not routes)}\n"
    text += "".join(f"- {{path: '/{{p{n}}}', proxy: {{upstream: a}}, {route}}}\n" for n, route in enumerate(routes))
    (warning,) = json.loads((await cli("check", text, "--json")).stdout)["warnings"]
    assert warning["code"] == code
    assert warning["line"] == line
    plain, strict = await cli("check", text), await cli("check", text, "--strict")
    assert plain.exit_code == 0
    assert strict.exit_code == 1
    assert f"g.yaml:{line}:" in plain.stdout
    assert warning["remedy"] in plain.stdout


async def test_errors_are_json_too(cli):
    result = await cli("check", "rutes: []", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["errors"][0]["line"] == 2


async def test_explain_shows_urls_and_policies_in_order_with_their_defaults(cli):
    text = (await cli("explain", PAGE, "get", "/page/a%20b?q=x")).stdout
    shown = [
        "step one",
        "retry  attempts=3  delay=100ms",
        "budget",
        "failure_rate=0.5",
        "max_concurrent=1000",
        "after=1s",
    ]
    shown += ["GET http://a/one/a%20b?q=x", 'step many  after=["one"]', "GET http://b/{{ item }}"]
    places = [text.index(each) for each in shown]
    assert places == sorted(places)


async def test_explain_shows_a_proxys_new_path_and_no_secret(cli):
    text = f"""
        upstreams: {{a: {{urls: "http://a/base"}}}}
        routes: [{{path: /x/**, auth: {{secret: {"hunter2" * 5}}}, proxy: {{upstream: a, strip_prefix: true}}}}]
    """
    output = (await cli("explain", text, "PUT", "/x/y?z", "--json")).stdout
    assert [each["name"] for each in json.loads(output)["children"]] == ["overload", "auth", "proxy"]
    assert "hunter2" not in output
    assert "PUT http://a/base/y?z" in output
    missed = await cli("explain", text, "GET", "/y")
    assert missed.exit_code == 1
    assert missed.stderr[:12] == "404 no_route"


def test_the_starter_file_passes_a_strict_check_and_overwrites_nothing(tmp_path):
    assert [
        command(*words, cwd=tmp_path).returncode for words in (["init"], ["check", "gateway.yaml", "--strict"])
    ] == [0, 0]
    (tmp_path / "gateway.yaml").write_text("mine")
    assert command("init", cwd=tmp_path).returncode == 1
    assert (tmp_path / "gateway.yaml").read_text() == "mine"


async def test_a_file_with_no_routes_gets_a_warning_that_does_not_fail_strict(cli):
    result = await cli("check", "", "--strict")
    assert "there is no route" in result.output
    assert result.exit_code == 0
