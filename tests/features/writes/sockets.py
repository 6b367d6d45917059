"""A shop on a real socket, and a client of the gateway in front of it."""

import asyncio

from gateway.features.writes.journal import Journal
from gateway.store.sqlite_store import SqliteStore
from tests.wire import eventually, reply, request

ORDER = "order: {upstream: shop, method: POST, path: /orders, undo: {path: '/orders/{{ steps.order.id }}'}}"
CHARGE = "charge: {upstream: shop, method: POST, path: /charges, needs: order, into: charge}"
CHECKOUT = f"compose: {{{ORDER}, {CHARGE}}}"
PROXY = "proxy: {upstream: shop}"
KEY = b"Idempotency-Key: k"


class Shop:
    """Each call gets a new id. `answers` has, by target, what the next calls get instead. `held` waits for `go`."""

    def __init__(self, folder):
        self.answers, self.held, self.go, self.calls = {}, None, asyncio.Event(), []
        self._file = folder / "state/gateway.sqlite3"

    async def __call__(self, message, peer):
        self.calls.append(f"{message.method} {message.target}")
        answer = (self.answers.get(message.target) or [reply(200, {"id": len(self.calls)})]).pop(0)
        if message.target == self.held:
            await self.go.wait()
        return answer if isinstance(answer, bytes) else await answer(message, peer)

    def text(self, route, upstream="", top="", idempotency="true"):
        return (
            f"upstreams: {{shop: {{urls: '{self.server.url}', {upstream}}}, down: {{urls: '{self.dead_url}'}}}}\n"
            f"routes: [{{path: /, methods: [POST, PUT], idempotency: {idempotency}, {route}}}]\n{top}"
        )

    @property
    def keys(self):
        return [each["idempotency-key"] for each in self.server.requests if each.target != "/token"]

    async def in_doubt(self):
        journal = Journal(SqliteStore(self._file), print, print)
        try:
            return await journal.in_doubt()
        finally:
            await journal.stop(0)


def post(gateway, *headers, method="POST"):
    return gateway.get("/", method, KEY, *(each.encode() for each in headers), body=b"{}")


async def settled(gateway):
    """The response to a retry, once the first request is no longer running."""
    async with asyncio.timeout(15):
        while "retry-after" in (response := await post(gateway)):
            await asyncio.sleep(0.005)
    return response


async def begin(gateway, shop, held):
    shop.held = held
    client = await gateway.connect(request("/", "POST", KEY, body=b"{}"))
    await eventually(lambda: f"POST {held}" in shop.calls)
    return client
