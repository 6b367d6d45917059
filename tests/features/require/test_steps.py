"""A step's `require`: it judges what the step returned, and nothing can stand in for that."""

import pytest

from gateway.config import ConfigError
from tests.virtual import Service, Simulated, composed, virtual
from tests.wire import eventually, reply

OWNS = 'require: [{that: "{{ steps.doc.owner == headers.user }}", status: 404, detail: "Not {{ headers.user }}."}]'
DOC = "doc: {upstream: up, path: /doc, into: false, %s}"


@pytest.mark.parametrize("more", ["", "cache: {ttl: 1m}, "])
@virtual
async def test_it_judges_each_caller_before_what_needs_the_step(more):
    up, after = Service({"owner": "ann"}), Service({"text": 1})
    gateway = composed(DOC % (more + OWNS) + ", text: {upstream: after, path: /, needs: doc}", up=up, after=after)
    assert (await gateway.get(headers={"user": "ann"})).json() == {"text": 1}
    refused = await gateway.get(headers={"user": "bob"})
    assert (refused.status, refused.json()["detail"], refused.json()["step"]) == (404, "Not bob.", "doc")
    assert (await gateway.get()).status == 404
    assert (len(up.requests), len(after.requests)) == (1 if more else 3, 1)


@virtual
async def test_the_routes_cache_gives_nobody_what_another_was_let_in_to():
    gateway = composed(DOC % OWNS, "cache: {ttl: 1m}", up=Service({"owner": "ann"}))
    assert [(await gateway.get(headers={"user": user})).status for user in ("ann", "bob")] == [200, 404]


@pytest.mark.parametrize(
    ("service", "status"),
    [
        ({"value": {"banned": False}}, 200),
        ({"value": {"banned": True}}, 403),
        ({"value": None}, 403),
        ({"value": b"", "status": 204}, 403),
        ({"value": {}, "status": 404}, 403),
        ({"value": {}, "status": 429}, 502),
        ({"value": {}, "status": 500}, 502),
    ],
)
@virtual
async def test_a_missing_value_is_no_pass(service, status):
    steps = DOC % 'tolerate: 4xx, require: [{that: "{{ !steps.doc.banned }}"}]'
    assert (await composed(steps, up=Service(**service)).get()).status == status


@virtual
async def test_it_can_judge_a_status():
    steps, up = DOC % 'tolerate: 404, require: [{that: "{{ responses.doc.status == 404 }}"}]', Service({}, 404)
    assert (await composed(steps, up=up).get()).status == 200
    assert (await composed(steps, up=Service({})).get()).status == 403


@virtual
async def test_a_skipped_step_requires_nothing():
    gateway = composed(DOC % f'when: "{{{{ query.doc }}}}", {OWNS}', up=Service({"owner": "ann"}))
    assert [(await gateway.get(target)).status for target in ("/", "/?doc=1")] == [200, 404]


@pytest.mark.parametrize(
    "guard",
    [
        'needs: flags, require: [{that: "{{ !steps.flags.locked }}"}]',
        'when: "{{ steps.flags.locked }}", require: [{that: "{{ steps.doc.open }}"}]',
    ],
)
@virtual
async def test_another_steps_fallback_is_no_pass(guard):
    flags = Service({"locked": False})
    gateway = composed("flags: {upstream: flags, path: /, fallback: {}}, " + DOC % guard, up=Service({}), flags=flags)
    assert (await gateway.get()).status == 200
    flags.status = 500
    assert (await gateway.get()).status == 502


@virtual
async def test_a_refused_caller_learns_nothing_from_another_steps_4xx():
    steps = "other: {upstream: other, path: /}, " + DOC % OWNS
    answer = await composed(steps, up=Service({"owner": "ann"}, delay=1), other=Service({"secret": 1}, 409)).get()
    assert (answer.status, answer.json()["reason"]) == (404, "refused")


@virtual
async def test_a_request_that_could_be_read_in_two_ways_is_refused_before_any_call():
    steps, up = DOC % 'require: [{that: "{{ steps.doc.owner == body.owner }}"}]', Service({"owner": "ann"})
    gateway = composed(steps, "methods: POST", up=up)
    assert (await gateway.get("/", "POST", body=b'{"owner": "ann", "Owner": "bob"}')).status == 400
    assert not up.requests
    assert (await gateway.get("/", "POST", body=b'{"owner": "ann"}')).status == 200


async def test_a_refusal_undoes_the_earlier_writes_and_the_steps_own(serve, upstream):
    up = await upstream(reply(200, {"paid": False}))
    gateway = await serve(f"""
        upstreams: {{up: {{urls: '{up.url}'}}}}
        routes:
          - path: /
            methods: POST
            compose:
              order: {{upstream: up, method: POST, path: /orders, undo: {{path: /orders/1}}}}
              charge:
                {{upstream: up, method: POST, path: /charges, needs: order, undo: {{path: /charges/1}},
                 require: [{{that: "{{{{ steps.charge.paid }}}}", status: 402}}]}}
              ship: {{upstream: up, method: POST, path: /ship, needs: charge}}
    """)
    assert (await gateway.get("/", "POST", body=b"")).status == 402
    await eventually(lambda: len(up.requests) == 4)
    assert [each.target for each in up.requests] == ["/orders", "/charges", "/charges/1", "/orders/1"]


@pytest.mark.parametrize(
    ("steps", "route", "remedy"),
    [
        (DOC % OWNS + ", w: {upstream: up, method: POST, path: /}", "methods: POST", "give it `needs: doc`"),
        (DOC % f"fallback: {{}}, {OWNS}", "", "cannot use `fallback`"),
        (DOC % f"stale: 1h, {OWNS}", "", "cannot use `stale`"),
        (DOC % OWNS, "fallback: {body: {}}", "`fallback: false`"),
        (DOC % OWNS, "cache: {ttl: 1m, stale_if_error: 1h}", "stale_if_error"),
        (DOC % 'require: [{that: "{{ steps.a.x }}"}]' + ", a: {upstream: up, path: /}", "", "add 'a' to `needs`"),
        (DOC % f"pick: [id], {OWNS}", "", "leaves out 'owner'"),
    ],
)
def test_a_file_that_could_get_past_it_is_refused(steps, route, remedy):
    with pytest.raises(ConfigError, match=remedy):
        composed(steps, route, up=Service())


def test_it_counts_as_a_guard():
    text = f"""routes: [{{path: /, compose: {{{DOC % OWNS}}}}},
        {{path: /, match: {{headers: {{X-Beta: '1'}}}}, proxy: {{upstream: up}}}}]"""
    with pytest.raises(ConfigError, match="require of step doc"):
        Simulated(text, up=Service())
