"""A real gateway in a process that can be killed, paused, stopped and reloaded."""

import asyncio
from functools import partial

from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.writes.simulation.processes import Process, settle
from tests.features.writes.simulation.shop import SERVICES, configuration


class Replica:
    def __init__(self, name, outside, network, note):
        self.name, self.outside, self.network, self.note = name, outside, network, note
        self.edition = "first"
        self.start()

    @property
    def is_running(self):
        return self.gateway is not None and not self.process.is_stopped

    def start(self):
        self.note(self.name, "starts")
        self.process, self.gateway = Process(self.outside.scheduler), None
        self.process.create_task(self._start())

    async def _start(self):
        transports = {name: StandIn(partial(self.network.send, name)) for name in SERVICES}
        gateway = Gateway(configuration(self.network.shop.setup, self.edition), transports, "test")
        await gateway.start()
        self.gateway = gateway

    def kill(self, seconds):
        self.note(self.name, "is killed")
        self.process.stop_now()
        self.outside.call_later(seconds, self.start)

    def pause(self, seconds):
        self.note(self.name, "is paused", seconds)
        self.process.stop_now()
        self.outside.call_later(seconds, self.process.resume)

    def shut_down(self, seconds):
        """As on SIGTERM, with little time to drain."""
        self.note(self.name, "shuts down")
        gateway, self.gateway = self.gateway, None
        gateway.drain_ends = self.process.time() + 0.05
        self.process.create_task(gateway.stop()).add_done_callback(lambda _: self.kill(seconds))

    def reload(self, edition):
        self.note(self.name, "reloads", edition)
        self.edition = edition
        self.process.create_task(self.gateway.apply(configuration(self.network.shop.setup, edition)))

    async def post(self, path, headers, body, patience):
        """The response, or None if the client has left without one."""
        if self.gateway is None:
            return None
        answer = self.outside.create_future()

        async def serve(gateway):
            settle(answer, await simulate(gateway, path, "POST", headers, body))

        serving = self.process.create_task(serve(self.gateway))
        await asyncio.wait([answer], timeout=patience)
        serving.get_loop().call_soon(serving.cancel)
        return answer.result() if answer.done() else None
