import json

from tests.virtual import Service, composed, virtual

LIST = "list: {upstream: list, path: /, into: false}, "


def each(options="", route="", path="/{{ item.id }}", **services):
    step = f"step: {{upstream: up, path: '{path}', each: '{{{{ steps.list }}}}', into: all, {options}}}"
    return composed(LIST + step, route, **services)


def items(*ids):
    return Service([{"id": id} for id in ids])


def number(request):
    return int(request.path[1:])


def records(request):
    ids = request.query.decode().removeprefix("ids=").split(",")
    return [{"id": int(id), "n": f"#{id}"} for id in reversed(ids) if id != "404"]


@virtual
async def test_one_call_per_distinct_request_and_results_in_the_items_order():
    up = Service(number, delay=lambda request: 3 - number(request))
    answer = await each(list=items(1, 2, 1), up=up).get()
    assert answer.json() == {"all": [1, 2, 1]}
    assert up.targets == ["/1", "/2"]


@virtual
async def test_concurrency_is_bounded():
    up = Service(number, delay=1)
    answer = await each("concurrency: 4", list=items(*range(10)), up=up).get()
    assert answer.json()["all"] == list(range(10))
    assert up.most_in_flight == 4
    assert answer.seconds == 3


@virtual
async def test_past_the_cap_a_required_step_calls_nothing_and_an_optional_one_falls_back():
    up = Service(number)
    assert (await each("max_items: 2", list=items(1, 2, 3), up=up).get()).status == 502
    assert up.requests == []
    assert (await each("max_items: 2, fallback: 0", list=items(1, 2, 3), up=up).get()).json() == {"all": [1, 2, 0]}


@virtual
async def test_each_item_has_its_own_fallback():
    up = Service(number, lambda request: 500 if number(request) == 2 else 200)
    answer = await each("fallback: 'lost {{ item.id }}'", list=items(1, 2, 3), up=up).get()
    assert answer.json() == {"all": [1, "lost 2", 3]}
    assert answer.header("gateway-degraded") == "step;reason=bad_status;source=fallback"


@virtual
async def test_a_failed_item_with_no_fallback_stops_the_calls():
    up = Service({}, 500, 1)
    assert (await each("concurrency: 2", list=items(*range(50)), up=up).get()).status == 502
    assert len(up.requests) == 2


@virtual
async def test_answers_join_onto_their_items():
    up = Service(lambda request: {"n": number(request) * 2})
    assert (await each("join: true", list=items(1), up=up).get()).json() == {"all": [{"id": 1, "n": 2}]}
    assert (await each("join: more", list=items(1), up=up).get()).json() == {"all": [{"id": 1, "more": {"n": 2}}]}


@virtual
async def test_an_empty_or_absent_list_makes_no_call():
    up = Service()
    for value in ([], None):
        for options in ("", "batch: {param: ids}"):
            assert (await each(options, path="/", list=Service(value), up=up).get()).json() == {"all": []}
    assert up.requests == []


BATCH = "batch: {key: '{{ item.id }}', param: ids, size: 2}, "


@virtual
async def test_a_batch_is_split_at_its_size_and_joined_back_by_key():
    up = Service(records)
    answer = await each(BATCH + "pick: [n]", path="/", list=items(3, 1, 3, 404, 2), up=up).get()
    assert up.targets == ["/?ids=3,1", "/?ids=404,2"]
    assert answer.json() == {"all": [{"n": "#3"}, {"n": "#1"}, {"n": "#3"}, None, {"n": "#2"}]}


@virtual
async def test_only_the_items_of_a_failed_batch_fall_back():
    up = Service(records, lambda request: 500 if b"3" in request.query else 200)
    answer = await each(BATCH + "fallback: '{{ key }}', pick: [n]", path="/", list=items(1, 2, 3), up=up).get()
    assert answer.json() == {"all": [{"n": "#1"}, {"n": "#2"}, 3]}


@virtual
async def test_a_batch_can_post_its_keys_and_read_records_by_key():
    up = Service(lambda request: {"data": {key: key.upper() for key in json.loads(request.body)["ids"]}})
    options = "method: POST, body: {ids: '{{ keys }}'}, batch: {records: data}"
    assert (await each(options, path="/", list=Service(["a", "b,c"]), up=up).get()).json() == {"all": ["A", "B,C"]}


@virtual
async def test_a_key_cannot_add_keys_or_parameters():
    up = Service([])
    await each(BATCH, path="/", list=items("1,2&admin=1"), up=up).get()
    assert up.targets == ["/?ids=1%2C2%26admin%3D1"]


@virtual
async def test_a_list_far_past_the_cap_fails_even_with_a_fallback():
    answers = [await each("max_items: 2, fallback: 0", list=items(*range(n)), up=Service(1)).get() for n in (20, 21)]
    assert [answer.status for answer in answers] == [200, 502]


@virtual
async def test_a_parameter_is_a_list_however_often_it_is_given():
    gateway = composed("a: {upstream: a, path: '/{{ item }}', each: '{{ query.id }}', into: all}", a=Service(number))
    assert [(await gateway.get(target)).json()["all"] for target in ("/", "/?id=1", "/?id=1&id=2")] == [[], [1], [1, 2]]
