import json
from urllib.parse import unquote

import pytest

from gateway.features.python.client import _encoded
from tests.virtual import Service, composed, virtual

BODY = {"n": 7, "tags": ["a", "b"], "one": {"x": 1, "gone": None}, "two": {"x": 2}, "odd": {"a][b": 1}}


async def sent(step):
    a = Service({})
    gateway = composed(f"a: {{upstream: a, method: POST, path: /, {step}}}", "methods: POST", a=a)
    response = await gateway.get("/", "POST", {"content-type": "application/json"}, json.dumps(BODY).encode())
    return a.requests[0] if a.requests else response.status


NESTED = [
    ("{metadata: {order: 7}}", "metadata[order]=7"),
    ("{metadata: {order: 'no. {{ body.n }}', paid: true, no: null}}", "metadata[order]=no. 7&metadata[paid]=true"),
    ("{id: [1, 2], 'expand[]': '{{ body.tags }}'}", "id=1&id=2&expand[]=a&expand[]=b"),
    ("{a: {tags: '{{ body.tags }}', none: []}}", "a[tags][]=a&a[tags][]=b"),
    ("{items: [{p: 1, q: {r: 2}}, {p: '{{ body.n }}'}]}", "items[0][p]=1&items[0][q][r]=2&items[1][p]=7"),
    ("{'items[]': [{p: 1}, {p: 2}]}", "items[][p]=1&items[][p]=2"),
    ("{items: ['{{ merge(body.one) }}', '{{ merge(body.two) }}']}", "items[0][x]=1&items[1][x]=2"),
    ("{items: '{{ body.tags[].{name: @} }}'}", "items[0][name]=a&items[1][name]=b"),
    ("{f: '{{ to_json(body.two) }}'}", 'f={"x":2}'),
]


@pytest.mark.parametrize(("written", "fields"), NESTED)
@virtual
async def test_nested_values_are_sent_in_brackets(written, fields):
    assert unquote((await sent(f"form: {written}")).body) == fields
    assert unquote((await sent(f"query: {written}")).query) == fields
    parts = (await sent(f"multipart: {written}")).body.decode().split('; name="')[1:]
    assert "&".join(part.split('"')[0] + "=" + part.split("\r\n")[-3] for part in parts) == fields


@virtual
async def test_a_multipart_field_of_json_is_labelled():
    assert b'application/json\r\n\r\n{"x":2}' in (await sent("multipart: {f: '{{ to_json(body.two) }}'}")).body


@pytest.mark.parametrize(
    "step",
    [
        "query: {owner: '{{ body.one }}'}",
        "query: {owner: '{{ body.none || body.one }}'}",
        "query: '{{ {owner: body.one} }}'",
        "form: {a: '{{ body.odd }}'}",
        "multipart: {a: '{{ body.odd }}'}",
        "form: {a: {b: '{{ body.none }}'}}",
    ],
)
@virtual
async def test_a_client_cannot_make_up_a_filter_or_name_another_field(step):
    assert await sent(step) == 400


@virtual
async def test_a_form_takes_a_clients_object():
    assert unquote((await sent("form: {metadata: '{{ body.one }}'}")).body) == "metadata[x]=1"


def test_python_nests_values_in_the_same_way():
    assert unquote(_encoded({"id": (1, 2), "items": [{"p": 1}]})) == "id=1&id=2&items[0][p]=1"


@pytest.mark.parametrize(
    ("route", "headers", "agents"),
    [
        ("", "{}", [b"resilient-gateway"]),
        ("", "{User-Agent: shop}", [b"shop"]),
        ("forward_headers: User-Agent", "{}", [b"browser"]),
    ],
)
@virtual
async def test_a_step_has_one_user_agent(route, headers, agents):
    a = Service({})
    await composed(f"a: {{upstream: a, path: /, headers: {headers}}}", route, a=a).get(
        headers={"user-agent": "browser"}
    )
    assert [value for name, value in a.requests[0].headers if name == b"user-agent"] == agents
