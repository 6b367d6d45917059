"""What the tools make of `errors` and of a step's `require`."""

import json
import re

import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from gateway.tools.openapi.document import add_routes
from tests.virtual import Service, Simulated, virtual
from tests.wire import reply

DECLINED = """{when: "{{ error.step == 'charge' && error.status == 402 }}", status: 409, body: {code: declined, says: No luck.}}"""
REST = '{body: {code: "{{ error.reason }}", status: "{{ error.status }}"}}'
CHARGE = 'compose: {charge: {upstream: up, path: /, require: [{that: "{{ steps.charge.ok }}"}]}}'


def file(rules, handler=CHARGE):
    upstreams = "upstreams: {up: {urls: 'http://127.0.0.1:1', breaker: false}}"
    return f"{upstreams}\nroutes: [{{path: /, methods: GET, {handler}, errors: [{rules}]}}]"


def published(gateway):
    document = add_routes({"openapi": "3.1.0", "info": {"title": "", "version": ""}}, gateway.gateway.config)
    OpenAPIV31SpecValidator(document).validate()
    return document, document["paths"]["/"]["get"]["responses"]


def test_the_document_has_each_rules_shape_under_its_statuses():
    _, responses = published(Simulated(file(f"{DECLINED}, {REST}")))
    schemas = {status: each["content"]["application/json"]["schema"] for status, each in responses.items()}
    rest = schemas["504"]
    assert rest["properties"] == {"code": {"type": "string"}, "status": {"type": "integer"}}
    assert schemas["4XX"] == schemas["403"] == schemas["502"] == rest
    assert [each["properties"]["code"].get("const") for each in schemas["409"]["anyOf"]] == ["declined", None]
    assert schemas["409"]["anyOf"][0]["properties"]["says"] == {"type": "string"}
    assert "GatewayProblem" not in json.dumps(responses)


@pytest.mark.parametrize("handler", [CHARGE, "proxy: {upstream: up}"])
@pytest.mark.parametrize(
    "rules",
    [
        f"{DECLINED}, {REST}",
        DECLINED,
        '{when: "{{ error.status >= 500 }}", status: 503, body: down}, ' + REST,
        '{when: "{{ error.body.ok }}", status: 400}, {when: "{{ error.status == 404 }}", body: [1]}, ' + REST,
        """{when: "{{ error.reason == 'timeout' }}", body: {late: true}}, {body: {n: "{{ abs(error.body.ok) }}"}}""",
    ],
)
@virtual
async def test_every_error_that_is_sent_fits_the_document(rules, handler):
    gateway = Simulated(file(rules, handler), up=(up := Service()))
    document, responses = published(gateway)
    for up.status, up.delay in [(200, 0), (402, 0), (404, 0), (409, 0), (429, 0), (500, 0), (503, 0), (200, 9)]:
        for up.value in ({"ok": True}, {"ok": False}):
            up.headers = [(b"content-type", b"application/json")]
            answer = await gateway.get()
            key = next(
                each for each in (str(answer.status), f"{answer.status // 100}XX", "default") if each in responses
            )
            if content := responses[key].get("content"):
                kind = answer.header("content-type").partition(";")[0]
                body = answer.json() if "json" in kind else answer.body.decode()
                jsonschema.validate(body, content[kind]["schema"] | {"components": document["components"]})


async def test_explain_shows_them(cli):
    output = (await cli("explain", file(DECLINED), "GET", "/")).output
    assert "declined" in output
    assert "steps.charge.ok" in output


async def test_check_finds_a_mistake_in_a_rule(cli):
    result = await cli("check", file('{body: "{{ length(error.status) }}"}'), "--strict")
    assert (result.exit_code, "errors[0].body" in result.output) == (1, True), result.output


async def test_a_test_sees_the_shape_and_names_the_rules_that_none_reached(cli, tmp_path):
    stubs = {"up": [{"path": "/", "body": {"ok": False}}]}
    case = {
        "name": "a",
        "request": {"path": "/"},
        "upstreams": stubs,
        "expect": {"status": 403, "body": {"code": "forbidden"}},
    }
    (tmp_path / "t.yaml").write_text(json.dumps({"version": 1, "tests": [case]}))
    result = await cli("test", file(f"{DECLINED}, {REST}"), "t.yaml")
    assert result.exit_code == 0, result.output
    assert ["errors[0]" in result.output, "errors[1]" in result.output, "require" in result.output] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("status", "arguments"), [(500, ("trace", "GET", "/")), (200, ("drill", "/"))])
async def test_a_trace_and_a_drill_have_the_shaped_answer(cli, upstream, status, arguments):
    up = await upstream(reply(status, {"ok": True}))
    text = file("{status: 418, body: {code: teapot}}").replace("http://127.0.0.1:1", up.url)
    output = (await cli(arguments[0], text, *arguments[1:])).output
    assert re.search(r"\b418\b", output), output


@pytest.mark.parametrize(
    ("new", "found"),
    [
        (file(f"{DECLINED}, {REST}"), {("breaking", "errors_changed")}),
        (file('{body: "{{ error.body }}"}'), {("breaking", "errors_changed"), ("security", "shows_more")}),
        (file(""), {("breaking", "errors_changed"), ("security", "shows_more")}),
        (file(REST, "compose: {charge: {upstream: up, path: /}}"), {("security", "guard_removed")}),
        (file(REST, CHARGE.replace("path: /,", "path: /, tolerate: 404,")), {("security", "guard_changed")}),
        (file(REST, CHARGE.replace("path: /,", "path: /, when: '{{ query.a }}',")), {("security", "guard_changed")}),
    ],
)
async def test_a_diff_gives_each_edit_its_kind(cli, tmp_path, new, found):
    (tmp_path / "new.yaml").write_text(f"version: 1\n{new}")
    changes = json.loads((await cli("diff", file(REST), "new.yaml", "--json")).stdout)
    kinds = {(each["kind"], each["code"]) for each in changes}
    assert kinds >= found
    assert {each for each in kinds if each[0] == "security"} <= found
