"""A request that an upstream could read in another way than its guard does is refused."""

import gzip

import pytest

from tests.features.require.test_require import guarded
from tests.virtual import Service, Simulated, composed, virtual

OWNER = "{type: object, properties: {owner: {const: me}}}"
FORM = "application/x-www-form-urlencoded"
BOTH = b'{"owner":"me","x":"&owner=other&"}'


def validated(keys, rest=""):
    return Simulated(f"routes: [{{path: /, request: {{{keys}}}, proxy: {{upstream: up}}, {rest}}}]", up=Service())


def either_guard():
    return guarded("body.owner == 'me'"), validated(f"body: {OWNER}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"content-type": 'Application/JSON; charset="UTF-8"'}, 200),
        ({"content-type": 'application/ld+json;profile="https://a.test/b" ; charset=utf8;'}, 200),
        ({"content-encoding": "identity"}, 200),
        *(
            ({"content-type": each}, 415)
            for each in (FORM, f"{FORM}+json", f'application/json; a="{FORM}"', f"application/json, {FORM}")
        ),
        *(({"content-type": each}, 415) for each in ("", "text/plain", "multipart/form-data; boundary=a")),
        *(
            ({"content-type": f"application/json; {each}"}, 415)
            for each in ("charset=utf-7", "charset=utf-16", "charset=punycode", "charset=utf-8; charset=utf-7")
        ),
        *(
            ({"content-type": f"application/json; {each}"}, 415)
            for each in ("charset*=utf-8''utf-7", "charset = utf-7", 'a="charset=utf-7"; charset=utf-8')
        ),
        ({"content-encoding": "br"}, 415),
        ({"content-encoding": "gzip"}, 400),
    ],
)
@virtual
async def test_a_guard_reads_only_json_in_utf8(headers, status):
    assert [(await each.get("/", "POST", headers, BOTH)).status for each in either_guard()] == [status] * 2


@pytest.mark.parametrize("guard", ["require: [{that: '{{ body.owner }}'}]", f"request: {{body: {OWNER}}}"])
async def test_a_body_reaches_the_upstream_with_one_type(proxy, upstream, guard):
    gateway = await proxy(service := await upstream(), route=guard)
    doubled = await gateway.get(
        "/", "POST", b"Content-Type: application/json", f"Content-Type: {FORM}".encode(), body=BOTH
    )
    assert doubled.status == 415
    assert (await gateway.get("/", "POST", body=BOTH)).status == 200
    assert [each["content-type"] for each in service.requests] == ["application/json"]


@virtual
async def test_a_composition_takes_any_type_unless_a_guard_reads_the_body():
    step, headers = "a: {upstream: up, path: /, method: POST, body: '{{ body }}'}", {"content-type": FORM}
    assert (await composed(step, "methods: POST", up=Service({})).get("/", "POST", headers, BOTH)).status == 200
    gateway = guarded("body.owner", f"methods: POST, compose: {{{step}}}")
    assert (await gateway.get("/", "POST", headers, BOTH)).status == 415


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"owner":"other","owner":"me"}', 400),
        ('{"owner":"me","owner":"other"}', 400),
        ('{"\\u006fwner":"other","owner":"me"}', 400),
        ('{"owner":"me","Owner":"other"}', 400),
        ('{"OWNER":"other"}', 400),
        ('\ufeff{"owner":"me","a":1,"a":2,"A":3,"b":{"owner":1,"Owner":2}}', 200),
    ],
)
@virtual
async def test_a_name_that_a_guard_reads_is_there_once(body, status):
    for gateway in either_guard():
        assert (await gateway.get("/", "POST", body=body.encode())).status == status
        zipped = gzip.compress(body.encode())
        assert (await gateway.get("/", "POST", {"content-encoding": "gzip"}, zipped)).status == status


@pytest.mark.parametrize(
    ("that", "body"),
    [
        ("!(body.kiosk)", '{"\u212aio\u017fk": true}'),
        ("!(body.a.b)", '{"a": {"b": true}, "a": {}}'),
        ("!(body.a[?admin])", '{"a": [{}, {"Admin": true}]}'),
        ("length(body.a[?admin]) == `0`", '{"a": [{"admin": true, "admin": false}]}'),
        ("!contains(map(&admin, body.a), `true`)", '{"a": [{"ADMIN": true}]}'),
        ("!contains(keys(body), 'admin')", '{"Admin": true}'),
        ("!(body.*.admin)", '{"a": {"admin": true}, "a": {}}'),
    ],
)
@virtual
async def test_a_condition_reads_names_at_any_depth(that, body):
    assert (await guarded(that).get("/", "POST", body=body.encode())).status == 400


@pytest.mark.parametrize(
    ("schema", "body", "status"),
    [
        (
            "{items: {$ref: '#/$defs/a'}, $defs: {a: {properties: {n: {}, a: {$ref: '#/$defs/a'}}}}}",
            '[{"a":{"a":{"N":1}}}]',
            400,
        ),
        ("{not: {required: [admin]}}", '{"Admin": 1}', 400),
        ("{anyOf: [{properties: {n: {maximum: 1}}}, {type: string}]}", '{"n": 9, "n": 1}', 400),
        ("{additionalProperties: {type: integer}}", '{"a": "x", "a": 1}', 400),
        ("{additionalProperties: {type: integer}}", '{"a": 1, "A": 1}', 200),
        ("{enum: [{a: 1}]}", '{"a": 2, "a": 1}', 400),
        ("{properties: {id: {}, ID: {}}}", '{"id": 1, "ID": 2}', 200),
    ],
)
@virtual
async def test_a_schema_reads_names_at_any_depth(schema, body, status):
    assert (await validated(f"body: {schema}").get("/", "POST", body=body.encode())).status == status


@pytest.mark.parametrize(
    ("query", "status"),
    [
        *((each, 400) for each in ("User_Role=a", "user_role[]=a", "user_role%5B0%5D=a", "[user_role]=a")),
        *((each, 400) for each in ("user.role=a", "+user_role=a", "user[role=a", "user_role%00x=a")),
        *((each, 400) for each in ("x=1;user_role=a", "user_role=a;", "user_role=b&user_role=a")),
        pytest.param("x&" * 1000 + "user_role=b", 400, id="too many"),
        *((each, 200) for each in ("", "user_role=b", "user_role=a%3B", "x=1;y=2&x=3&X[]=4&user_roles=a")),
    ],
)
@virtual
async def test_a_parameter_that_a_guard_reads_is_there_once(query, status):
    condition = guarded("to_string(query.user_role) != 'a'")
    schema = validated("query: {properties: {user_role: {not: {const: a}}}}")
    assert [(await each.get(f"/?{query}")).status for each in (condition, schema)] == [status] * 2


@virtual
async def test_a_parameter_that_is_declared_as_a_list_may_be_repeated():
    keys = "query: {properties: {id: {type: array}, 'page[size]': {maximum: 9}}}"
    gateway = validated(keys, "require: [{that: '{{ length(query.id) < `3` }}'}]")
    queries = ("id=1&id=2&page[size]=9&page[at]=1", "id=1&id=2&id=3", "id=1&page[Size]=10", "id=1&page[size]=10")
    assert [(await gateway.get(f"/?{each}")).status for each in queries] == [200, 403, 400, 422]


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["X-User: ann", "Y: 1", "Y: 2", "Cookie: a=1", "Cookie: b=2"], 200),
        (["X-User: ann", "X-User: root"], 400),
        (["X-User: ann", "X_User: root"], 400),
        (["X.User: root"], 400),
    ],
)
async def test_a_header_that_a_guard_reads_is_there_once(proxy, upstream, lines, status):
    rule = """require: [{that: "{{ headers.\\"x-user\\" != 'root' && headers.cookie }}"}]"""
    gateway = await proxy(await upstream(), route=rule)
    assert (await gateway.get("/", "GET", *map(str.encode, lines))).status == status


@pytest.mark.parametrize(
    ("schema", "passing", "refused"),
    [
        ("{required: [a]}", ['{"a": 1}'], ["[]", '"a"', "null"]),
        ("{required: [a], nullable: true}", ['{"a": 1}', "null"], ["[]"]),
        ("{properties: {a: {maximum: 5}}}", ['{"a": 5}', '{"a": null}'], ['{"a": "500"}', '{"a": [500]}']),
        ("{items: {$ref: '#/$defs/a'}, $defs: {a: {maxLength: 1}}}", ['["a"]'], ['[["aa"]]', "{}"]),
        ("{type: [object, string], allOf: [{required: [a]}]}", ['"a"'], ["{}"]),
        ("{type: object, not: {properties: {a: {minimum: 5}}}}", ['{"a": 1}'], ['{"a": "500"}']),
    ],
)
@virtual
async def test_a_schema_without_a_type_has_that_of_its_keywords(schema, passing, refused):
    gateway = validated(f"body: {schema}")
    got = {body: (await gateway.get("/", "POST", body=body.encode())).status for body in passing + refused}
    assert got == dict.fromkeys(passing, 200) | dict.fromkeys(refused, 422)
