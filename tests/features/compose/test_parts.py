import gzip
import json
import zlib

import pytest

from tests.virtual import Service, Simulated, composed, virtual

NESTED, FLAT = "a: {upstream: a, path: /, into: a}", "a: {upstream: a, path: /}"
GZIP = [(b"content-encoding", b"gzip")]


@virtual
async def test_numbers_keep_their_digits_and_still_add_up():
    body = (
        b'{"big":9007199254740993,"price":1.10,"long":0.12345678901234567890123,"huge":123456789012345678901234567890}'
    )
    assert (await composed(FLAT, a=Service(body)).get()).body == body
    route = "response: ['{{ steps.a.price }}', '{{ sum([steps.a.price, `1`]) }}', 'R$ {{ steps.a.price }}', 2.50]"
    assert (await composed(FLAT, route, a=Service(body)).get()).body == b'[1.10,2.1,"R$ 1.10",2.50]'


@pytest.mark.parametrize(("body", "value"), [(b"[1]", [1]), (b"null", None), (b"3", 3), (b"<p>hi", "<p>hi")])
@virtual
async def test_a_part_that_is_no_object_is_kept_under_into_and_cannot_be_merged(body, value):
    assert (await composed(NESTED, a=Service(body)).get()).json() == {"a": value}
    answer = await composed(FLAT, a=Service(body)).get()
    assert answer.status == 502
    assert answer.json()["reason"] == "bad_body"


@virtual
async def test_an_empty_part_adds_nothing_to_a_merge_and_is_null_under_into():
    assert (await composed(FLAT, a=Service(b"", 204)).get()).json() == {}
    assert (await composed(NESTED, a=Service(b"", 204)).get()).json() == {"a": None}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(b'{"x":') + gzip.compress(b"1}"), GZIP),
        (zlib.compress(b'{"x":1}'), [(b"content-encoding", b"deflate")]),
        (b'\xef\xbb\xbf{"x":1}\r\n', []),
    ],
    ids=["gzip", "deflate", "byte-order mark"],
)
@virtual
async def test_a_part_is_read_however_it_was_sent(body, headers):
    assert (await composed(FLAT, a=Service(body, headers=headers)).get()).json() == {"x": 1}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (json.dumps("x" * 2000).encode(), []),
        (gzip.compress(json.dumps("x" * 100_000).encode()), GZIP),
        (gzip.compress(b"{}")[:-4], GZIP),
        (gzip.compress(b"") * 20 + gzip.compress(b"{}"), GZIP),
        (b"{}", [(b"content-encoding", b"br")]),
        (b"[" * 200 + b"]" * 200, []),
        (b'{"x":', []),
        (b'"\xff"', []),
    ],
    ids=["large", "large inflated", "cut", "in many pieces", "unknown coding", "deep", "broken", "not UTF-8"],
)
@virtual
async def test_a_part_that_cannot_be_read_is_a_failure(body, headers):
    service = Service(body, headers=[*headers, (b"content-type", b"application/json")])
    text = "limits: {part: 1KiB}\nroutes: [{path: /, compose: {a: {upstream: a, path: /, into: a, fallback: 0}}}]"
    answer = await Simulated(text, a=service).get()
    assert answer.json() == {"a": 0}
    assert answer.header("gateway-degraded") == "a;reason=bad_body;source=fallback"


@virtual
async def test_fields_are_picked_and_renamed():
    user = Service({"id": 1, "secret": "x", "address": {"city": "Recife"}})
    assert (await composed("a: {upstream: a, path: /, pick: [id]}", a=user).get()).json() == {"id": 1}
    assert (await composed("a: {upstream: a, path: /, pick: {at: address.city}}", a=user).get()).json() == {
        "at": "Recife"
    }


@virtual
async def test_a_step_writes_and_the_route_sets_status_and_headers():
    orders = Service({"id": 7}, 201)
    gateway = composed(
        "a: {upstream: a, path: /orders, method: POST, body: {n: '{{ body.count }}'}, headers: {X-By: '{{ headers.who }}'}}",
        "methods: POST, status: 201, headers: {Location: '/orders/{{ steps.a.id }}'}",
        a=orders,
    )
    answer = await gateway.get("/", "POST", {"who": "me"}, b'{"count": 2}')
    assert answer.status == 201
    assert answer.header("location") == "/orders/7"
    assert orders.requests[0].body == b'{"n":2}'
    assert dict(orders.requests[0].headers)[b"x-by"] == b"me"
    assert [(await gateway.get("/", "POST", body=b"{")).status, (await gateway.get()).status] == [400, 405]


@virtual
async def test_a_step_gets_credentials_only_when_the_route_forwards_them():
    a, sent = Service({}), {"authorization": "x", "cookie": "y", "accept-language": "pt", "traceparent": "t"}
    await composed(FLAT, a=a).get(headers=sent)
    await composed(FLAT, "forward_headers: Authorization", a=a).get(headers=sent)
    got = [[name for name in sent if name.encode() in dict(request.headers)] for request in a.requests]
    assert got == [["accept-language", "traceparent"], ["authorization", "accept-language", "traceparent"]]


@virtual
async def test_server_timing_is_opt_in():
    text = f"routes: [{{path: /, compose: {{{FLAT}}}}}]"
    assert (await Simulated(text, a=Service({})).get()).header("server-timing") is None
    assert (
        (await Simulated("server_timing: true\n" + text, a=Service({})).get())
        .header("server-timing")
        .startswith("a;dur=")
    )
