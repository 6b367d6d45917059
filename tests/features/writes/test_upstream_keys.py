"""The Idempotency-Key that an upstream gets is never one key for two callers, or for two bodies."""

import asyncio

import pytest

from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import load, virtual


class Payments:
    """It refuses a key that it has seen with another body."""

    def __init__(self, route, *statuses):
        self.keys, self._bodies, self._statuses = [], {}, list(statuses)
        upstream = "{urls: http://pay, headers: {X-Api-Key: the-gateways-own}}"
        text = f"upstreams: {{pay: {upstream}}}\nroutes: [{{path: /, methods: POST, {route}}}]"
        self._gateway = Gateway(load(text), {"pay": lambda address, options: StandIn(self)})

    async def __call__(self, request):
        self.keys.append(key := request.header("idempotency-key"))
        if self._statuses and self._bodies.setdefault(key, request.body) != request.body:
            return Response(400, [], b"{}")
        return Response(self._statuses.pop(0) if self._statuses else 200, [], b"{}")

    async def pay(self, **headers):
        await asyncio.sleep(2)
        return (await simulate(self._gateway, "/", "POST", {"idempotency-key": "k", **headers}, b"{}")).status


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ("session=ann", "session=bob", False),
        ("session=ann", "session=ann", True),
        ("_ga_X1=1; session=ann; AWSALB=1", "_ga_X1=2; session=ann; AWSALB=2", True),
    ],
)
@virtual
async def test_users_who_share_authorization_are_told_apart_by_their_cookies(first, second, is_shared):
    payments = Payments("proxy: {upstream: pay}")
    for cookie in (first, second):
        await payments.pay(authorization="Basic c2l0ZTpzaXRl", cookie=cookie)
    assert len(set(payments.keys)) == (1 if is_shared else 2)


@pytest.mark.parametrize(("value", "keys"), [("uuid()", 3), ("now()", 3), ("`1`", 1)])
@virtual
async def test_a_retry_of_a_refused_write_has_a_new_key_only_if_its_body_is_new(value, keys):
    step = f"{{upstream: pay, method: POST, path: /, body: {{at: '{{{{ {value} }}}}'}}}}"
    payments = Payments(f"idempotency: true, compose: {{charge: {step}}}", 402, 429, 201)
    assert [await payments.pay() for _ in range(4)] == [402, 429, 200, 200]
    assert (len(payments.keys), len(set(payments.keys))) == (3, keys)
