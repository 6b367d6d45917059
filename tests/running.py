"""A gateway on a real socket, in the test's own event loop."""

import asyncio
import textwrap

import httpx

from gateway.admin.report import WorkerId
from gateway.config import load_config
from gateway.process.worker import Worker
from gateway.server.sockets import bind, url_of
from tests.wire import Peer, request


class Running:
    def __init__(self, file, text):
        self.file = file
        self.write(text)
        self.peers = []

    def write(self, text):
        self.file.write_text("version: 1\nlisten: 127.0.0.1:0\n" + textwrap.dedent(text))

    async def start(self):
        config = load_config(self.file)
        sock = bind(config.listen, "listen")
        self.port = sock.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        admin = bind(config.admin.listen, "admin.listen") if config.admin else None
        self.admin_url = admin and url_of(admin)
        self.worker = Worker(self.file, config, sock, admin, WorkerId.new())
        self.task = asyncio.create_task(self.worker.serve())
        await self.worker.listener.ready.wait()
        return self

    async def stop(self):
        for peer in self.peers:
            peer.writer.transport.abort()
        self.worker.listener.should_exit = True
        await self.task

    async def reload(self, text):
        self.write(text)
        return await self.worker.reload()

    async def admin(self, path, method="GET", **options):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
            return await client.request(method, self.admin_url + path, **options)

    def upstream(self, name="up"):
        return self.worker.gateway.upstreams[name]

    def is_idle(self):
        """Whether no request, permit or call is left."""
        upstreams = self.worker.gateway.upstreams.values()
        held = [upstream.bulkhead.snapshot()["in_flight"] for upstream in upstreams if upstream.bulkhead]
        held += [endpoint.in_flight for upstream in upstreams for endpoint in upstream.pool.endpoints]
        return not any(held) and not self.worker.listener.server_state.tasks

    async def connect(self, data=b"", **options):
        peer = Peer(*await asyncio.open_connection("127.0.0.1", self.port, limit=2**20, **options))
        self.peers.append(peer)
        peer.write(data)
        return peer

    async def send(self, data):
        peer = await self.connect(data)
        try:
            return await peer.answer(bodiless=data.startswith(b"HEAD "))
        finally:
            peer.writer.close()

    async def get(self, target="/", method="GET", *headers, body=None):
        return await self.send(request(target, method, *headers, body=body))
