"""A value that lacks a part says so, and no write runs on it."""

import pytest

from tests.virtual import Service, composed, virtual

NEXT = [(b"link", b"</?page=2>; rel=next")]
IDS = "each: '{{ query.id }}', into: a, upstream: a, path: /"
CHARGE = "charge: {upstream: bank, method: POST, path: /, into: false, %s}"


def marks(response):
    return response.header("gateway-degraded")


@pytest.mark.parametrize(
    ("more", "headers", "step", "mark"),
    [
        ({}, [], "", "a;reason=missing;source=partial"),
        ({}, [], "cache: {ttl: 1m}", "a;reason=missing;source=partial"),
        ({}, NEXT, "cache: {ttl: 1m}", "a;reason=truncated;source=partial"),
        ({}, [], "tolerate: 404", None),
        ({}, NEXT, "tolerate: 404", "a;reason=truncated;source=partial"),
        ({"next": "/2"}, [], "tolerate: 404", "a;reason=truncated;source=partial"),
        ({"links": {"next": "/2"}}, [], "", "a;reason=truncated;source=partial"),
        ({"response_metadata": {"next_cursor": "c"}}, [], "tolerate: 404", "a;reason=truncated;source=partial"),
        ({"pageInfo": {"hasNextPage": True}}, [], "tolerate: 404", "a;reason=truncated;source=partial"),
        ({"pageInfo": {"hasNextPage": False}}, [], "tolerate: 404", None),
        ({"next": None}, [], "tolerate: 404", None),
    ],
)
@virtual
async def test_a_batch_that_lacks_a_key_is_marked_unless_that_is_expected(more, headers, step, mark):
    a = Service({"rows": [{"id": 1}], **more}, headers=headers)
    gateway = composed(f"a: {{{IDS}, batch: {{param: ids, records: rows}}, {step}}}", a=a)
    for _ in range(2):
        response = await gateway.get("/?id=1&id=2")
        assert (response.json(), marks(response)) == ({"a": [{"id": 1}, None]}, mark)
    assert marks(await gateway.get("/?id=1")) is None


@virtual
async def test_two_records_with_one_key_need_many():
    a = Service([{"id": 1, "n": 1}, {"id": 1, "n": 2}, {"n": 3}, {"n": 4}])
    response = await composed(f"a: {{{IDS}, batch: {{param: ids}}}}", a=a).get("/?id=1")
    assert response.status == 502
    assert "batch.many" in response.json()["detail"]
    gateway = composed(f"a: {{{IDS}, batch: {{param: ids, many: true}}, pick: [n], cache: {{ttl: 1m}}}}", a=a)
    for _ in range(2):
        response = await gateway.get("/?id=1&id=2")
        assert (response.json(), marks(response)) == ({"a": [[{"n": 1}, {"n": 2}], []]}, None)


@virtual
async def test_a_keys_list_is_marked_when_there_is_a_next_page_even_from_the_cache():
    a = Service([{"id": 1}], headers=NEXT)
    gateway = composed(f"a: {{{IDS}, batch: {{param: ids, many: true}}, cache: {{ttl: 1m}}}}", a=a)
    assert [marks(await gateway.get("/?id=1")) for _ in range(2)] == ["a;reason=truncated;source=partial"] * 2
    assert len(a.requests) == 1


@pytest.mark.parametrize("options", [{"headers": NEXT}, {"status": 206}])
@pytest.mark.parametrize(("step", "mark"), [("", "a;reason=truncated;source=partial"), ("pages: false", None)])
@virtual
async def test_one_page_of_several_is_marked_unless_the_step_asks_for_one(options, step, mark):
    response = await composed(f"a: {{upstream: a, path: /, into: a, {step}}}", a=Service([1], **options)).get()
    assert (response.status, response.json(), marks(response)) == (200, {"a": [1]}, mark)


@pytest.mark.parametrize(
    "source",
    [
        "upstream: a, path: /, pages: {max: 1}",
        "upstream: a, path: /, pages: {max: 1}, cache: {ttl: 1m}",
        "upstream: a, path: /, stale: 1m",
        "upstream: a, path: /, each: '{{ query.id }}', batch: {param: ids}, fallback: 0",
        "upstream: a, path: /, each: '{{ query.id }}', pages: false, max_items: 1, fallback: 0",
    ],
)
@pytest.mark.parametrize(
    "use",
    ["body: '{{ steps.a }}'", "body: '{{ steps.b }}'", "when: '{{ length(steps.a) > `9` }}'", "each: '{{ steps.a }}'"],
)
@virtual
async def test_no_write_runs_on_a_list_that_was_cut_short(source, use):
    a, bank = Service([{"id": 1}], headers=NEXT), Service({})
    steps = f"a: {{{source}, into: a}}, b: {{upstream: b, path: '/{{{{ length(steps.a) }}}}'}}, {CHARGE % use}"
    gateway = composed(steps, "methods: POST", a=a, b=Service({}), bank=bank)
    for a.status in (200, 200, 500 if "stale" in source else 200):
        response = await gateway.get("/?id=1&id=2", "POST")
        assert (response.status, response.json()["step"]) == (502, "charge")
    assert not bank.requests


@pytest.mark.parametrize(
    ("use", "calls"),
    [("body: 1", 1), ("body: '{{ steps.a }}', safe: true", 1), ("body: '{{ steps.a }}', when: '{{ query.buy }}'", 0)],
)
@virtual
async def test_a_cut_list_fails_no_step_that_does_not_write_with_it(use, calls):
    steps, bank = f"a: {{upstream: a, path: /, into: a}}, {CHARGE % use}", Service({})
    response = await composed(steps, "methods: POST", a=Service([1], headers=NEXT), bank=bank).get("/", "POST")
    assert (response.status, len(bank.requests)) == (200, calls)


@virtual
async def test_a_write_for_each_of_too_many_items_writes_none():
    bank = Service({})
    gateway = composed(CHARGE % "each: '{{ query.id }}', max_items: 1, fallback: null", "methods: POST", bank=bank)
    assert marks(await gateway.get("/?id=1&id=2", "POST")) == "charge;reason=bad_request;source=fallback"
    assert not bank.requests


@pytest.mark.parametrize("status", [408, 429])
@pytest.mark.parametrize(
    ("step", "value", "source"),
    [
        ("fallback: 0", 0, "fallback"),
        ("stale: 1m, fallback: 0, tolerate: 4xx", "live", "stale"),
        ("secondary: b", "second", "secondary"),
        ("tolerate: 4xx", None, "partial"),
    ],
)
@virtual
async def test_a_status_that_says_not_now_goes_through_the_stages(status, step, value, source):
    a = Service("live")
    gateway = composed(f"a: {{upstream: a, path: /, into: a, {step}}}", a=a, b=Service("second"))
    await gateway.get()
    a.status = status
    response = await gateway.get()
    assert (response.json(), marks(response)) == ({"a": value}, f"a;reason=bad_status;source={source}")


@virtual
async def test_a_429_that_no_stage_covers_goes_to_the_client():
    a = Service("later", 429, headers=[(b"retry-after", b"3")])
    response = await composed("a: {upstream: a, path: /, stale: 1m}", a=a).get()
    assert (response.status, response.json(), response.header("retry-after")) == (429, "later", "3")


async def second_page(body, status=200, items="response.body.rows", step=""):
    a = Service(
        lambda request: body if request.query else {"rows": [1], "next": "?2"},
        lambda request: status if request.query else 200,
    )
    pages = f"pages: {{items: '{{{{ {items} }}}}', next: '{{{{ response.body.next }}}}'}}"
    response = await composed(f"a: {{upstream: a, path: /, into: a, {pages}, {step}}}", a=a).get()
    return (response.json()["a"], marks(response) is not None) if response.status == 200 else response.status


@pytest.mark.parametrize("items", ["response.body.rows", "response.body.rows[]"])
@pytest.mark.parametrize(
    ("body", "status", "result"),
    [
        ({"ok": False}, 200, 502),
        (b"", 200, 502),
        (None, 200, 502),
        ({}, 404, 502),
        ({"rows": None}, 200, ([1], False)),
        (b"", 204, ([1], False)),
        ({"rows": [], "next": "?2"}, 200, ([1], False)),
        ({"rows": [2], "next": "?2"}, 200, ([1, 2], True)),
        ({"rows": [2]}, 206, ([1, 2], True)),
    ],
)
@virtual
async def test_only_a_page_that_ends_the_list_is_taken_for_its_end(items, body, status, result):
    assert await second_page(body, status, items, "tolerate: 404") == result


@virtual
async def test_a_page_may_lack_its_list_if_the_template_gives_a_default():
    assert await second_page({}, items="response.body.rows || `[]`") == ([1], False)


@pytest.mark.parametrize(
    ("pages", "items", "is_marked"),
    [
        ([[1, 2], [1, 2], [3]], [1, 2, 3], True),
        ([[{"id": 1}, {"id": 2}], [{"id": 2}, {"id": 3}]], [{"id": 1}, {"id": 2}, {"id": 3}], True),
        ([[{"n": 1}], [{"n": 1}]], [{"n": 1}, {"n": 1}], False),
        ([[1, 2], [2, 3]], [1, 2, 2, 3], False),
    ],
)
@virtual
async def test_what_a_later_page_repeats_is_left_out_and_marked(pages, items, is_marked):
    def page(request):
        at = int(request.query or 0)
        return {"rows": pages[at], "next": f"?{at + 1}" if at + 1 < len(pages) else None}

    paging = "pages: {items: '{{ response.body.rows }}', next: '{{ response.body.next }}'}"
    response = await composed(f"a: {{upstream: a, path: /, into: a, {paging}}}", a=Service(page)).get()
    assert (response.json()["a"], marks(response) is not None) == (items, is_marked)
