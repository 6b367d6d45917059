import json

import pytest

from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import load, virtual

MARK = "a;reason=truncated;source=partial"
ITEMS = {"items": [{"id": 1}]}
CUT = ITEMS | {"next": "http://up/v1/orders?page=2"}
SUM = {"sum": "{{ sum(steps.a.items[].id) }}"}
LIST = {"orders": "{{ steps.a.items }}"}


def gateway_for(body, *routes):
    async def upstream(request):
        return Response(200, [], json.dumps(body).encode())

    routes = [
        {"path": f"/{at}", "compose": {"a": {"upstream": "up", "path": "/orders", **step}}}
        | ({"response": response} if response else {})
        for at, (step, response) in enumerate(routes)
    ]
    text = f"upstreams: {{up: {{urls: http://up}}}}\nroutes: {json.dumps(routes)}"
    return Gateway(load(text), {"up": lambda address, options: StandIn(upstream)})


async def mark_of(gateway, path="/0"):
    response = await simulate(gateway, path)
    assert response.status == 200
    return response.header("gateway-degraded")


@pytest.mark.parametrize(
    ("body", "step", "response"),
    [
        (CUT, {}, LIST),
        (CUT, {"pick": {"orders": "items"}}, None),
        (CUT, {"query": {"status": "open"}}, {"ids": "{{ steps.a.items[].id }}"}),
        (ITEMS | {"has_more": True}, {}, LIST),
        (ITEMS | {"meta": {"next_cursor": "abc"}}, {}, LIST),
        (ITEMS | {"_links": {"next": {"href": "/orders?page=2"}}}, {}, LIST),
        ({"orders": [1], "next": "abc"}, {"pick": {"orders": "orders"}}, None),
        (ITEMS | {"next": "abc"}, {}, LIST),
        (ITEMS | {"next": 2}, {"path": "/search"}, LIST),
        (ITEMS | {"next": "/orders/page/2"}, {}, LIST),
        (CUT, {"query": {"country": "BR", "account": 7, "start_date": "2026", "max_price": 9}}, LIST),
        (CUT, {"path": "/orders?access_token=t&createdAfter=2026"}, LIST),
        (CUT, {}, LIST | {"name": "{{ steps.a.first_name }}", "off": "{{ steps.a.discount }}"}),
        (CUT, {}, {"photos": "{{ steps.a.items[].photos[0] }}"}),
        (CUT, {}, {"top": "{{ sort_by(steps.a.items, &id)[:3] }}"}),
        (CUT, {}, {"found": "{{ steps.a.items[?id == `9`] | [0] }}"}),
        (CUT, {}, {"last": "{{ steps.a.items[-1] }}"}),
        (CUT, {}, SUM | {"first": "{{ steps.a.items[0] }}"}),
        (CUT, {"query": {"per_page": 100}}, SUM),
        (CUT, {}, {"n": "{{ length(steps.a.items) }}"}),
        (CUT, {"path": "/orders?page=1&limit=50", "pick": {"n": "length(items)"}}, None),
        (CUT, {"method": "POST", "safe": True, "body": {"status": "open"}}, LIST),
        ({"channels": [1], "has_more": True}, {"path": "/conversations.list", "pick": {"all": "channels"}}, None),
        ({"Items": [1], "NextToken": "abc"}, {"pick": {"all": "Items"}}, None),
        ({"data": CUT}, {"pick": {"all": "data.items"}}, None),
        ({"_embedded": {"orders": [1]}, "_links": {"next": {"href": "?page=1"}}}, {"pick": {"all": "_embedded.orders"}}, None),
    ],
)  # fmt: skip
@virtual
async def test_a_list_is_marked_when_its_route_drops_the_sign_of_a_next_page(body, step, response):
    assert await mark_of(gateway_for(body, (step, response))) == MARK


@pytest.mark.parametrize(
    ("body", "step", "response"),
    [
        (ITEMS | {"next": None, "has_more": False}, {}, LIST),
        (CUT, {}, None),
        (CUT, {}, LIST | {"cursor": "{{ steps.a.next }}"}),
        (CUT | {"total": 9}, {}, LIST | {"of": "{{ steps.a.total }}"}),
        (CUT, {"pages": False}, LIST),
        (CUT, {"query": {"limit": 5}}, LIST),
        (CUT, {"path": "/orders?per_page=5"}, LIST),
        (CUT, {}, {"first": "{{ steps.a.items[0] }}"}),
        (CUT, {"pick": {"some": "items[:3]"}}, None),
        (CUT | {"tags": ["x"]}, {}, {"tags": "{{ steps.a.tags }}"}),
        (ITEMS | {"next": "/orders/8"}, {"path": "/orders/7"}, LIST),
        (ITEMS | {"links": {"next": "/orders/8?full=1"}}, {"path": "/orders/7"}, LIST),
        (ITEMS | {"next": "shipping"}, {"path": "/cart"}, LIST),
        ({"items": {"id": 1}, "has_more": True}, {}, LIST),
        *((CUT, {"query": {name: 5}}, LIST) for name in ("page[size]", "maxResults", "$top", "sysparm_limit", "startAt")),
        (CUT, {}, LIST | {"of": "{{ steps.a.totalElements }}"}),
        (CUT, {}, LIST | {"of": "{{ steps.a.order_count }}"}),
        (CUT, {}, {"ids": "{{ steps.a.items[].id | [:3] }}"}),
        (CUT, {"pick": {"orders": "items"}}, {"first": "{{ steps.a.orders[0] }}"}),
        (CUT, {"query": {"limit": 100}}, LIST | {"n": "{{ steps.a.items[].length(to_string(id)) }}"}),
        (CUT, {"query": {"limit": 10}}, SUM),
        (CUT, {}, {"exists": "{{ length(steps.a.items) > 0 }}"}),
        (CUT, {"query": {"limit": 100, "page": "{{ query.page || 1 }}"}}, SUM),
        (CUT, {"method": "POST", "safe": True, "body": {"page_size": 5}}, LIST),
        (CUT, {"method": "POST", "safe": True, "body": "{{ query }}"}, LIST),
        ({"tags": ["x"], "has_next": True}, {"path": "/chapters/7"}, {"tags": "{{ steps.a.tags }}"}),
        ({"data": CUT}, {"pick": {"all": "data.items", "more": "data.next"}}, None),
    ],
)  # fmt: skip
@virtual
async def test_what_may_be_whole_or_meant_as_one_page_is_not_marked(body, step, response):
    assert await mark_of(gateway_for(body, (step, response))) is None


@pytest.mark.parametrize("order", [(0, 1, 0, 1), (1, 0, 1, 0)])
@virtual
async def test_steps_that_cache_the_same_call_each_keep_their_own_mark(order):
    step = {"cache": {"ttl": "1m"}}
    gateway = gateway_for(CUT, (step, LIST), (step, None))
    assert [await mark_of(gateway, f"/{at}") for at in order] == [(MARK, None)[at] for at in order]


@pytest.mark.parametrize("name", ["data", "result", "_embedded"])
@virtual
async def test_looking_for_a_next_page_changes_no_value(name):
    body = {name: {"items": [1.10], "next": None, "other": 1}, "users": [2], "items": 3}
    picks = {"a": f"{name}.items", "b": "users"}, {"a": name, "b": "users"}
    gateway = gateway_for(body, *(({"pick": each}, None) for each in picks))
    assert [(await simulate(gateway, f"/{at}")).json() for at in (0, 1)] == [
        {"a": [1.1], "b": [2]},
        {"a": body[name], "b": [2]},
    ]
