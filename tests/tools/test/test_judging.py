"""What passes, what fails, and what is refused before anything runs."""

import json
from xml.etree import ElementTree

import pytest
import yaml

PROXY = "upstreams: {up: {urls: 'http://up.test/base'}}\nroutes: [{path: /**, proxy: {upstream: up}}]"


def one(expect="{status: 200}", stubs="[{path: /a}]", request="{path: /a}"):
    return f"- name: one\n  request: {request}\n  upstreams: {{up: {stubs}}}\n  expect: {expect}"


@pytest.mark.parametrize(
    ("wanted", "got", "is_match"),
    [
        ("{a: 1}", "{a: 1, b: 2}", True),
        ("{a: 1}, exact: true", "{a: 1, b: 2}", False),
        ("[{a: 1}]", "[{a: 1, b: 2}]", True),
        ("[1]", "[1, 2]", False),
        ("[2, 1]", "[1, 2]", False),
        ("{a: null}", "{b: 1}", False),
        ("null", "{b: 1}", False),
        ("1.10", "1.1", True),
        ("1", "1.0", True),
        ("0.1", "0.10000000000000000001", False),
        ("9007199254740993", "9007199254740992.0", False),
        ("true", "1", False),
        ("[0]", "[false]", False),
        ("'1'", "1", False),
    ],
)
def test_a_body_matches_by_the_keys_given_and_by_exact_values(run, wanted, got, is_match):
    result = run(PROXY, one(f"{{body: {wanted}}}", f"[{{path: /a, body: {got}}}]"))
    assert ("1 passed" if is_match else "1 failed") in result.output
    assert result.exit_code == (not is_match)


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("status: 201", "expect.status: expected 201, got 200"),
        ("headers: {X-A: null}", 'expect.headers.X-A: expected none, got "1"'),
        ("headers: {X-B: true}", "expected one, got none"),
        ("degraded: [up]", 'expected ["up"], got []'),
        ("within: 1s", "expected 1s at most, took 2s"),
        ("calls: []", "up GET /a?q=1 was sent, and is not listed"),
        ("calls: [{upstream: up, path: /a}, {upstream: up, path: /a}]", "calls[1]: expected up GET /a, and it was not"),
        ("calls: [{upstream: up, path: '/a?q=2'}]", "calls[0].path: expected /a?q=2, got /a?q=1"),
        ("calls: [{upstream: up, path: /a, query: {q: null}}]", 'query.q: expected none, got "1"'),
        ("calls: [{upstream: up, path: /a, body: {a: 1}}]", "calls[0].body: expected"),
        ("calls: [{upstream: up, path: /a, headers: {Host: a}}]", 'got "up.test"'),
    ],
)
def test_a_failure_shows_its_line_what_differs_and_the_calls(fails, expect, said):
    output = fails(PROXY, one(f"{{{expect}}}", "[{path: /a, delay: 2s, headers: {X-A: 1}}]", "{path: '/a?q=1'}"))
    assert output.startswith("FAILED t.yaml:3: one\n  t.yaml:6: ")
    assert said in output
    assert "    up GET /a?q=1 -> 200" in output


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        (one("{stauts: 200}"), "t.yaml:6: tests[0].expect.stauts: unknown key; did you mean 'status'?"),
        (one("{calls: [{upstream: up, path: /a, header: {}}]}"), "did you mean 'headers'?"),
        (one(stubs="[{path: /a, bdoy: 1}]"), "did you mean 'body'?"),
        (one(request="{path: /a, claim: {}}"), "did you mean 'claims'?"),
        (one() + "\n  then: [{expcet: {status: 200}}]", "did you mean 'expect'?"),
        (one().replace("{up:", "{upp:"), "no upstream is named 'upp'"),
        (one("{calls: [{upstream: upp, path: /a}]}"), "no upstream is named 'upp'"),
        (one("{}"), "expects nothing"),
        (one(""), "expects nothing"),
        (one("{body: {}, headers: {}}"), "expects nothing"),
        (one("{status: 200, calls: null}"), "checks nothing"),
        (one() + "\n  then: [{after: 1s}]", "expects nothing"),
        (one("{status: 200, status: 200}"), "given twice"),
        (one(stubs="dwon"), "did you mean 'down'?"),
        (one(stubs="[{path: a}]"), "starts with /"),
        (one(stubs="[{path: '/a/{id}'}]"), "can never match"),
        (one(stubs="[{path: /a}, {path: '/a?b=1'}]"), "up[1]: this can never match"),
        (one(stubs="[{path: /a, fail: down, status: 500}]"), "remove `status`"),
        (one(request="{path: '/${NOT_SET_ANYWHERE}'}"), "is not set"),
        (b"", "it has no tests"),
        (b"version: 1\ntests: []", "cannot be empty"),
        (b"version: 1\ntests: \xe7", "not UTF-8"),
    ],
)
def test_a_mistake_in_a_test_is_an_error(fails, tests, said):
    output = fails(PROXY, tests)
    assert said in output
    assert "passed" not in output


def test_a_file_may_have_a_bom_crlf_and_accents(passes):
    expect = "{body: pão, calls: [{upstream: up, path: '/caf%C3%A9?q=ç', headers: {X-Name: João}}]}"
    test = one(expect, "[{path: /café, text: pão}]", "{path: '/café?q=ç', headers: {X-Name: João}}")
    passes(PROXY, f"\ufeffversion: 1\ntests:\n{test}\n".replace("\n", "\r\n").encode())


def test_a_call_with_no_stub_fails_though_a_fallback_hides_it(fails):
    output = fails(PROXY.replace("}}]", "}, fallback: {status: 200}}]"), one(stubs="[{path: /b}]"))
    assert "no stub fits up GET /a" in output
    assert "expect.status" not in output


def test_a_loose_entry_does_not_take_the_call_of_a_strict_one(passes):
    steps = "{a: {upstream: up, path: '/a?n=1'}, b: {upstream: up, path: '/a?n=2'}}"
    calls = "{calls: [{upstream: up, path: /a}, {upstream: up, path: '/a?n=1'}]}"
    passes(PROXY.replace("proxy: {upstream: up}", f"compose: {steps}"), one(calls, "[{path: /a, body: {}}]"))


@pytest.mark.parametrize(
    ("stub", "said"),
    [
        ("path: /users/1, body: {id: 1}", None),
        ("path: /users/1, status: 503", None),
        ("path: /users/1, status: 404, unchecked: true", None),
        ("path: /users/1, body: {id: '1'}", "up[0].body.id: this stub does not fit"),
        ("path: /users/1, body: {}", "This is required"),
        ("path: /users/1", "must be JSON"),
        ("path: /users/1, status: 404", "it lists 200"),
        ("path: /user/1", "it has no GET /user/1"),
        ("path: /users/1, method: PUT", "it has no PUT /users/1"),
    ],
)
def test_a_stub_must_fit_its_upstreams_document(run, tmp_path, stub, said):
    schema = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}
    get = {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": {"/users/{id}": {"get": get}}}))
    config = PROXY.replace("urls:", "openapi: api.json, mock: true, urls:")
    status = yaml.safe_load(f"{{{stub}}}").get("status", 200)
    result = run(config, one(f"{{status: {status}}}", f"[{{{stub}}}]", "{path: /users/1}"))
    assert result.exit_code == bool(said)
    assert (said or "1 passed") in result.output


@pytest.mark.parametrize(
    ("owner", "said"),
    [("{id: 1}", ""), ("text", 'is not of types "null", "object"'), ("{id: 1, odd: 1}", "cannot check this stub")],
)
def test_a_stub_is_checked_against_the_schemas_that_it_reaches(run, tmp_path, owner, said):
    user = {"$ref": "#/components/schemas/User"}
    schemas = {"User": {"properties": {"owner": {"properties": {"id": {}, "odd": {"$ref": "#/lost"}}}}}}
    if "odd" not in owner and said:
        del schemas["User"]["properties"]["owner"]["properties"]["odd"]
    paths = {"/users/{id}": {"get": {"responses": {"200": {"content": {"application/json": {"schema": user}}}}}}}
    document = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}
    (tmp_path / "api.json").write_text(json.dumps(document))
    stubs = f"[{{path: /users/1, body: {{owner: {owner}}}}}]"
    result = run(PROXY.replace("urls:", "openapi: api.json, urls:"), one("{status: 200}", stubs, "{path: /users/1}"))
    assert result.exit_code == bool(said)
    assert (said or "1 passed") in result.output


def test_the_junit_report_has_each_test_and_no_secret(fails, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "a-real-secret-value")
    config = PROXY.replace("urls:", "headers: {X-Key: '${KEY}', X-Token: written-in-the-file}, urls:")
    failing = one("{calls: [{upstream: up, path: /a, headers: {X-Key: null, X-Token: null}}]}")
    output = fails(config, one() + "\n" + failing.replace("one", '"<é\\x01>"'), "--junit", "out/report.xml")
    report = ElementTree.parse(tmp_path / "out/report.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", "1")
    assert [(each.get("name"), len(each)) for each in report.iter("testcase")] == [("one", 0), ("<é\\x01>", 1)]
    for text in (output, report.find(".//failure").text):
        assert 'got "${KEY}"' in text
        assert "real-secret" not in text
        assert "written-in" not in text


def test_the_report_never_overwrites_another_file(fails):
    assert "it is not a JUnit report" in fails(PROXY, one(), "--junit", "t.yaml")
