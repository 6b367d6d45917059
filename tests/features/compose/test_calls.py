"""What a step can send, and what it can read of a response."""

import asyncio

import pytest
from fastapi import HTTPException

from gateway import ConfigError
from tests.virtual import Service, Simulated, composed, load, virtual


@virtual
async def test_a_steps_status_and_headers_can_be_passed_on_with_each_cookie_apart():
    headers = [(b"x-total-count", b"42"), (b"set-cookie", b"a=1; Expires=Wed, 21 Oct 2099"), (b"set-cookie", b"b=2")]
    route = """status: '{{ responses.a.status }}', headers: {
        X-Total: '{{ responses.a.headers."x-total-count" }}', Set-Cookie: '{{ responses.a.headers."set-cookie" }}',
        X-Other: '{{ responses.b.status }}'}"""
    steps = "a: {upstream: a, path: /}, b: {upstream: b, path: '/{{ responses.a.status }}', fallback: {}}"
    b = Service({}, delay=60)
    response = await composed(steps, route, a=Service({}, 201, headers=headers), b=b).get()
    assert response.status == 201
    assert response.header("x-total") == "42"
    assert [pair for pair in response.headers if pair[0] == b"set-cookie"] == headers[1:]
    assert response.header("x-other") is None
    assert b.targets == ["/201"]


@pytest.mark.parametrize(
    ("options", "content_type", "body"),
    [
        ("form: {a: '{{ query.v }}', b: [1, 2]}", "application/x-www-form-urlencoded", b"a=%3C%26%22&b=1&b=2"),
        ("content: 'a {{ query.v }}'", "text/plain; charset=utf-8", b'a <&"'),
        ("content: '<a>{{ query.v }}</a>', headers: {Content-Type: text/xml}", "text/xml", b"<a>&lt;&amp;&quot;</a>"),
        ("content: '{{ query.v }}', headers: {Content-Type: text/xml}", "text/xml", b'<&"'),
    ],
)
@virtual
async def test_a_body_is_sent_as_its_type_needs(options, content_type, body):
    a = Service({})
    await composed(f"a: {{upstream: a, path: /, method: POST, {options}}}", a=a).get("/?v=%3C%26%22")
    assert a.requests[0].header("content-type") == content_type
    assert a.requests[0].body == body


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (
            '<?xml version="1.0" encoding="ISO-8859-1"?><r c="São"><i>1</i><i>2</i></r>'.encode("latin-1"),
            {"r": {"@c": "São", "i": ["1", "2"]}},
        ),
        (b'<!DOCTYPE r [<!ENTITY a "b">]><r>&a;</r>', "failed"),
        (b"<r>" * 5000 + b"</r>" * 5000, "failed"),
        (b"{}", "failed"),
    ],
    ids=["well formed", "entities", "deep", "not XML"],
)
@virtual
async def test_xml_is_read_as_json(body, value):
    gateway = composed("a: {upstream: a, path: /, format: xml, into: a, fallback: failed}", a=Service(body))
    assert (await gateway.get()).json() == {"a": value}


@virtual
async def test_a_response_that_reports_a_failure_falls_back_and_is_never_stored():
    a = Service({"errors": [{"message": "no"}], "data": None})
    step = "a: {upstream: a, path: /, fail_when: '{{ response.body.errors }}', pick: [data], stale: 1m, cache: {ttl: 1m}, fallback: {data: 0}}"
    gateway = composed(step, "cache: {ttl: 1m}", a=a)
    for _ in range(2):
        assert (await gateway.get()).header("gateway-degraded") == "a;reason=bad_body;source=fallback"
    a.value = {"errors": [], "data": 1}
    assert (await gateway.get()).json() == {"data": 1}


@virtual
async def test_every_4xx_can_be_tolerated():
    assert (
        await composed("a: {upstream: a, path: /, tolerate: 4xx, fallback: {a: 0}}", a=Service({}, 429)).get()
    ).json() == {"a": 0}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            "body: a=1&b=2, headers: {Content-Type: application/x-www-form-urlencoded}",
            "under `form`, and other text under `content`",
        ),
        ("body: '<a/>', headers: {content-type: text/xml}", "under `content`"),
        ("body: {}, form: {}", "only one of"),
        ("pages: true", "give the step `into`"),
        ("pages: {next: body.next}, into: a", "or a template such as"),
        ("cache: {ttl: 1s}, method: PUT", "on a write"),
        ("fail_when: '{{ response.data }}'", "response has no 'data'"),
        ("query: {a: '{{ cursor }}'}", "cannot read 'cursor'"),
    ],
)
def test_a_step_that_cannot_work_is_refused_with_the_remedy(step, message):
    with pytest.raises(ConfigError) as error:
        load(
            f"upstreams: {{a: {{urls: 'http://a'}}}}\nroutes: [{{path: /, compose: {{a: {{upstream: a, path: /, {step}}}}}}}]"
        )
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("body", "status"), [(b'{"owner": "me"}', 200), (b'{"owner": "you"}', 409), (b"[]", 409), (b"{", 400)]
)
@virtual
async def test_a_request_that_misses_a_requirement_reaches_no_upstream(body, status):
    up = Service({})
    rule = """{that: "{{ body.owner == 'me' }}", status: 409, detail: Not yours.}"""
    response = await Simulated(
        f"routes: [{{path: /, proxy: {{upstream: up}}, require: [{rule}], fallback: {{}}}}]", up=up
    ).get("/", "POST", body=body)
    assert response.status == status
    assert [sent.body for sent in up.requests] == [body] * (status == 200)
    assert (response.json().get("detail") == "Not yours.") == (status == 409)


def refuses(context):
    raise HTTPException(402, "Pay first.", {"X-Price": "3"})


def refuses_with_no_final_status(context):
    raise HTTPException(100)


@virtual
async def test_an_http_exception_whose_status_cannot_end_a_response_is_the_functions_error():
    response = await composed(f"a: {{python: '{__name__}:refuses_with_no_final_status'}}", a=Service()).get()
    assert response.status == 500


async def posts(context):
    answer = await context.call("a", "/", method="POST", form={"a": [1, 2]}, format="xml")
    return {"read": answer.json(), "cookies": answer.cookies, "before": context.responses["a"]["status"]}


@pytest.mark.parametrize(
    ("steps", "route"),
    [
        (f"a: {{python: '{__name__}:refuses', fallback: {{}}}}", "fallback: {}"),
        ("a: {upstream: a, path: /}", f"response: {{python: '{__name__}:refuses'}}"),
    ],
)
@virtual
async def test_an_http_exception_is_a_problem_document_that_no_fallback_hides(steps, route):
    response = await composed(steps, route, a=Service({})).get()
    assert response.status == 402
    assert response.json()["detail"] == "Pay first."
    assert response.header("x-price") == "3"


@virtual
async def test_a_function_can_send_a_form_and_read_xml_and_headers():
    a = Service(b"<r>1</r>", headers=[(b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")])
    gateway = composed("a: {upstream: a, path: /, format: xml}", f"response: {{python: '{__name__}:posts'}}", a=a)
    assert (await gateway.get()).json() == {"read": {"r": "1"}, "cookies": ["a=1", "b=2"], "before": 200}
    assert a.requests[1].body == b"a=1&a=2"


@pytest.mark.parametrize("fallback", ["", "fallback: {}"])
@virtual
async def test_a_templates_error_is_explained_in_the_log_and_not_to_the_client(fallback, caplog):
    steps = f"a: {{upstream: a, path: /}}, b: {{upstream: a, path: '/{{{{ upper(steps.a.code) }}}}', {fallback}}}"
    response = await composed(steps, a=Service({"code": 7})).get()
    assert b"upper" not in response.body
    assert "step b failed: {{ upper(steps.a.code) }} gave upper() number, where it takes string" in caplog.messages


def ids(request):
    return [{"id": int(id), "n": id} for id in request.query.decode().removeprefix("ids=").split(",")]


BATCH = "a: {upstream: a, path: /, each: '{{ query.id }}', batch: {param: ids}, pick: [n], into: a, %s}"


@virtual
async def test_a_steps_cache_makes_one_call_for_each_distinct_request():
    a = Service(lambda request: {"for": request.header("authorization")}, delay=1, headers=[(b"x-total", b"3")])
    route = """forward_headers: Authorization, headers: {X-Total: '{{ responses.a.headers."x-total" }}'}"""
    gateway = composed("a: {upstream: a, path: /, cache: {ttl: 10s}}", route, a=a)
    responses = await asyncio.gather(*(gateway.get(headers={"authorization": user}) for user in "xyxy"))
    assert [response.json()["for"] for response in responses] == list("xyxy")
    assert {response.header("x-total") for response in responses} == {"3"}
    assert len(a.requests) == 2
    await asyncio.sleep(11)
    await gateway.get(headers={"authorization": "x"})
    assert len(a.requests) == 3


@pytest.mark.parametrize("header", [(b"cache-control", b"no-store"), (b"set-cookie", b"a=1")])
@virtual
async def test_a_steps_cache_keeps_nothing_that_is_for_one_request(header):
    a = Service({}, headers=[header])
    gateway = composed("a: {upstream: a, path: /, cache: {ttl: 10s}}", a=a)
    await gateway.get()
    await gateway.get()
    assert len(a.requests) == 2


@virtual
async def test_a_cached_batch_asks_only_for_the_keys_that_nobody_has_or_is_fetching():
    a = Service(ids, delay=1)
    gateway = composed(BATCH % "cache: {ttl: 1m}", a=a)
    responses = await asyncio.gather(*map(gateway.get, ["/?id=1&id=2", "/?id=3&id=2", "/?id=1"]))
    assert responses[1].json() == {"a": [{"n": "3"}, {"n": "2"}]}
    assert (await gateway.get("/?id=3&id=4&id=1")).json() == {"a": [{"n": "3"}, {"n": "4"}, {"n": "1"}]}
    assert a.targets == ["/?ids=1,2", "/?ids=3", "/?ids=4"]


@virtual
async def test_each_key_of_a_failed_batch_takes_the_best_stage_that_it_has():
    a, b = Service(ids), Service(ids)
    gateway = composed(BATCH % "cache: {ttl: 1s}, stale: 1m, secondary: b, fallback: 0", a=a, b=b)
    await gateway.get("/?id=1&id=9")
    await asyncio.sleep(2)
    await gateway.get("/?id=2")
    a.status = 500
    assert (await gateway.get("/?id=1&id=2&id=3")).json() == {"a": [{"n": "1"}, {"n": "2"}, {"n": "3"}]}
    assert a.targets[-1] == "/?ids=1,3"
    assert b.targets == ["/?ids=3"]
    b.status = 500
    response = await gateway.get("/?id=1&id=2&id=3")
    assert response.json() == {"a": [{"n": "1"}, {"n": "2"}, 0]}
    assert (
        response.header("gateway-degraded") == "a;reason=bad_status;source=fallback, a;reason=bad_status;source=stale"
    )


@virtual
async def test_a_slow_batch_keeps_its_cached_records_and_stores_the_late_ones():
    a = Service(ids)
    gateway = composed(BATCH % "cache: {ttl: 1m}, stale: 1h, wait: 1s, fallback: 0", a=a)
    await gateway.get("/?id=1")
    a.delay = 2
    assert (await gateway.get("/?id=1&id=2")).json() == {"a": [{"n": "1"}, 0]}
    await asyncio.sleep(100)
    assert (await gateway.get("/?id=1&id=2")).json() == {"a": [{"n": "1"}, {"n": "2"}]}


@virtual
async def test_a_refusal_keeps_its_status_when_its_detail_cannot_be_worked_out():
    rule = "{that: '{{ query.a }}', status: 409, detail: 'No {{ upper(query.a) }}.'}"
    response = await Simulated(f"routes: [{{path: /, proxy: {{upstream: a}}, require: [{rule}]}}]", a=Service()).get()
    assert response.status == 409
