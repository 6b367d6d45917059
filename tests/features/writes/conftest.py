import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from gateway.features.writes.journal import Journal
from gateway.features.writes.record import TABLE
from gateway.store.redis import Redis
from gateway.store.redis_store import RedisStore
from gateway.store.sqlite_store import SqliteStore
from tests.command import RedisServer
from tests.features.writes.sockets import Shop


class File:
    def __init__(self, folder):
        self.path = folder / "state" / "writes.db"
        self.setting = f"store: {self.path}"
        self.opened = []

    def connect(self):
        self.opened.append(SqliteStore(self.path))
        return self.opened[-1]

    @asynccontextmanager
    async def outage(self):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


class Server:
    def __init__(self, server):
        self.server = server
        self.setting = f"redis: '{server.url}'"
        self.opened = []

    def client(self):
        self.opened.append(Redis(self.server.url))
        return self.opened[-1]

    def connect(self):
        return RedisStore(self.client(), TABLE)

    @asynccontextmanager
    async def outage(self):
        self.server.kill()
        yield
        await self.server.start()


@pytest.fixture(params=["sqlite", "redis"])
async def backend(request, tmp_path, program):
    """Each real store in turn. `connect` opens one more connection to it."""
    server = None
    if request.param == "redis":
        await (server := RedisServer(program("redis-server"), tmp_path)).start()
    backend = Server(server) if server else File(tmp_path)
    await backend.connect().open()
    backend.events = []
    backend.journal = lambda: Journal(backend.connect(), lambda route, event: backend.events.append(event), print)
    yield backend
    for each in backend.opened:
        await each.close()
    if server:
        server.kill()


@pytest.fixture
async def shop(upstream, dead_url, tmp_path):
    shop = Shop(tmp_path)
    shop.server, shop.dead_url = await upstream(shop), dead_url
    return shop
