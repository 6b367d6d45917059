"""The way from a replica to the shop, on which a request or its answer may be lost or late."""

import asyncio
import json

from gateway.http.bodies import read_body
from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import Response
from tests.features.writes.simulation.processes import settle

NEVER_RUN = ("unreachable", "refused")
MISHAPS = (*NEVER_RUN, "request lost", "request late", "answer lost", "answer late", "reset", "500")


class Network:
    def __init__(self, outside, shop, draw, note):
        self.outside, self.shop, self.draw, self.note = outside, shop, draw, note
        self.mishap_rate, self.down_until, self.last_arrival = 0, {}, 0
        self.may_have_run, self.repeated = set(), []

    async def send(self, service, request):
        if not isinstance(request.body, bytes | None):
            request.body = await read_body(request, 2**20)
        draw, answer = self.draw, asyncio.get_running_loop().create_future()
        mishap = draw.choice(MISHAPS) if draw.random() < self.mishap_rate else None
        if self.outside.time() < self.down_until.get(service, 0):
            mishap = "unreachable"
        self.note("sent", request.header("x-request-id"), request.method, request.path.decode(), mishap or "")
        if mishap not in NEVER_RUN and request.method == "POST" and service not in self.shop.setup.deduplicating:
            write = request.header("x-request-id"), request.path, request.body
            self.repeated += [write] if write in self.may_have_run else []
            self.may_have_run.add(write)
        delay = draw.uniform(1, 40) if mishap == "request late" else draw.uniform(0.001, 0.05)
        self.last_arrival = max(self.last_arrival, self.outside.time() + delay)
        if mishap != "request lost":
            self.outside.call_later(delay, self._arrive, service, request, mishap, answer)
        return await answer

    def _arrive(self, service, request, mishap, answer):
        if mishap in NEVER_RUN:
            settle(answer, ConnectFailed() if mishap == "unreachable" else Response(503, [(b"retry-after", b"1")], b""))
            return
        status, body = self.shop.serve(service, request)
        outcome = Response(status, [(b"content-type", b"application/json")], json.dumps(body).encode())
        outcome = {"reset": ConnectionLost(), "500": Response(500, [], b"")}.get(mishap, outcome)
        if mishap != "answer lost":
            delay = self.draw.uniform(0.5, 4) if mishap == "answer late" else self.draw.uniform(0.001, 0.05)
            self.outside.call_later(delay, settle, answer, outcome)
