import json

import pytest

from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.auth.tokens import SECRET, token
from tests.virtual import load, virtual

ANN = {"authorization": token(sub="ann", tier="gold"), "cookie": "id=ann"}
BOB = {"authorization": token(sub="bob", tier="gold"), "cookie": "id=bob"}


async def hits(folder, *callers, step=(), says=(), **keys):
    async def upstream(request):
        return Response(200, list(says), b"{}")

    route = {"path": "/", "auth": {"secret": SECRET, "audience": "api", "optional": True}, "cache": {"ttl": "1m"}}
    route |= {"compose": {"a": {"upstream": "up", "path": "/", **dict(step)}}, **keys}
    text = f"upstreams: {{up: {{urls: http://up}}}}\nroutes: [{json.dumps(route)}]"
    gateway = Gateway(load(text, folder), {"up": lambda address, options: StandIn(upstream)})
    responses = [await simulate(gateway, "/", "GET", headers) for headers in callers]
    assert {response.status for response in responses} == {200}
    return [response.header("cache-status") == "gateway; hit" for response in responses]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [False, True, True, True]),
        ({"says": [(b"vary", b"Cookie, Authorization")]}, [False, True, True, True]),
        ({"response": {"tier": "{{ claims.tier }}"}}, [False, True, True, False]),
        ({"response": {"me": "{{ claims.sub }}"}}, [False] * 4),
        ({"forward_headers": ["authorization"]}, [False] * 4),
        ({"says": [(b"cache-control", b"private")]}, [False] * 4),
        ({"response": {"all": "{{ $ }}"}}, [False] * 4),
        ({"response": {"cart": "{{ uuid() }}"}}, [False] * 4),
        ({"step": {"method": "POST"}}, [False] * 4),
        ({"cache": {"ttl": "1m", "per_user": True}}, [False, False, True, False]),
    ],
)
@virtual
async def test_a_composition_is_shared_as_far_as_it_is_public(tmp_path, keys, expected):
    assert await hits(tmp_path, ANN, BOB, ANN, {}, **keys) == expected


@virtual
async def test_a_guest_does_not_share_with_a_caller_who_lacks_the_claim(tmp_path):
    response = {"plan": "{{ claims.{name: plan} }}"}
    assert await hits(tmp_path, ANN, {}, BOB, response=response) == [False, False, True]
