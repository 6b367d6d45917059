import asyncio
import logging
import signal
import ssl
from contextlib import suppress

import pytest

from gateway.store.redis import Redis, RedisDown
from tests.command import RedisServer
from tests.wire import eventually

LIMITED = """
    redis: "%s"
    routes:
      - {path: /, respond: {}, rate_limit: {limit: 10, per: 1h, key: "header:X-Key"}}
"""


@pytest.fixture
def patient(monkeypatch):
    """A busy test machine must not pass for a slow Redis."""
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 1.5)
    monkeypatch.setattr("gateway.store.redis_pool.SILENCE", 1.5)
    monkeypatch.setattr("gateway.store.redis.RETRY_INTERVAL", 0.05)


async def admitted(gateways, key, count=15):
    answers = await asyncio.gather(
        *(gateway.get("/", "GET", b"X-Key: " + key) for gateway in gateways for _ in range(count))
    )
    assert {answer.status for answer in answers} == {200, 429}
    return sum(answer.status == 200 for answer in answers)


async def test_replicas_share_a_limit_for_each_key(redis, serve, patient):
    replicas = [await serve(LIMITED % redis.url) for _ in range(2)]
    assert [await admitted(replicas, key) for key in (b"a", b"b")] == [10, 10]
    assert 340 < int((await replicas[0].get("/", "GET", b"X-Key: a"))["retry-after"]) <= 360


@pytest.mark.parametrize("outage", ["killed", "frozen"])
async def test_without_redis_limits_are_local_and_that_is_logged_once(redis, serve, patient, caplog, outage):
    caplog.set_level(logging.INFO, "gateway.redis")
    replicas = [await serve(LIMITED % redis.url) for _ in range(2)]
    assert await admitted(replicas, b"before") == 10
    redis.kill() if outage == "killed" else redis.process.send_signal(signal.SIGSTOP)
    assert await admitted(replicas, b"during") == 20
    assert [(await replica.get("/", "GET", b"X-Key: before")).status for replica in replicas] == [429, 429]
    await redis.start() if outage == "killed" else redis.process.send_signal(signal.SIGCONT)
    while caplog.text.count("Redis is back") < 2:
        await asyncio.gather(*(replica.get() for replica in replicas))
    assert await admitted(replicas, b"after") == 10
    assert caplog.text.count("Redis is unavailable") == 2
    assert caplog.text.count("hunter2") == 0


STEERED = """
    redis: "%s"
    admin: {listen: "127.0.0.1:0"}
    upstreams: {up: {urls: "%s"}}
    routes: [{path: /, proxy: {upstream: up}}]
"""


async def test_one_order_reaches_every_replica_and_those_that_start_later(redis, serve, upstream, patient):
    text = STEERED % (redis.url, (await upstream()).url)
    one, other = await serve(text), await serve(text)
    while len((await one.admin("/overview")).json()["processes"]) < 2:
        await asyncio.sleep(0.1)
    receipt = await one.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})
    assert receipt.json() == {"processes": 2, "applied": 2, "problems": []}
    assert [(await each.get()).status for each in (one, other, await serve(text))] == [503] * 3
    scrapes = [(await one.admin(path)).text.count("\ngateway_tasks") for path in ("/metrics", "/metrics?scope=fleet")]
    assert scrapes[0] == 1 < scrapes[1]


async def test_an_order_given_while_redis_is_down_spreads_when_it_is_back(redis, serve, upstream, patient):
    one, other = [await serve(STEERED % (redis.url, (await upstream()).url)) for _ in range(2)]
    redis.kill()
    assert (await one.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})).json()["processes"] == 1
    await redis.start()
    await eventually(lambda: other.upstream().breaker.snapshot()["state"] == "open")


class Relay:
    """Stands where a name or a balancer would. Each new connection goes to `target`, once `gate` is set."""

    def __init__(self, target):
        self.target, self.gate, self.tasks = target, asyncio.Event(), []
        self.gate.set()

    async def serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            await self.gate.wait()
            replies, commands = await asyncio.open_unix_connection(self.target.socket)
            await asyncio.gather(self.copy(reader, commands), self.copy(replies, writer))

    async def copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()


@pytest.fixture
async def relayed(redis, authority, tmp_path):
    """A relay that speaks TLS in front of Redis, and a client of it."""
    tls, relay = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Relay(redis)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0, ssl=tls)
    client = Redis(f"rediss://:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}?ssl_ca_certs={tmp_path}/ca.pem")
    yield relay, client
    await client.close()
    server.close()
    for task in relay.tasks:
        task.cancel()
    await asyncio.gather(*relay.tasks)


async def once_it_is_back(client, *command):
    async with asyncio.timeout(15):
        while True:
            with suppress(RedisDown):
                return await client.command(*command)
            await asyncio.sleep(0.01)


async def test_after_a_failover_writes_reach_the_new_primary(relayed, patient, program, tmp_path_factory, caplog):
    relay, client = relayed
    await asyncio.gather(*(client.command("INCR", "n") for _ in range(5)))
    promoted = RedisServer(program("redis-server"), tmp_path_factory.mktemp("r"))
    await promoted.start()
    try:
        await client.command("REPLICAOF", "127.0.0.1", 0)  # port 0: a replica that dials nobody
        relay.target = promoted
        assert await once_it_is_back(client, "INCR", "n") == 1
        assert sorted(await asyncio.gather(*(client.command("INCR", "n") for _ in range(5)))) == [2, 3, 4, 5, 6]
    finally:
        promoted.kill()
    assert "ReadOnlyError" in caplog.text


async def test_a_connection_that_takes_longer_than_a_command_may_is_still_made(relayed, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.SILENCE", 0.25)
    relay, client = relayed
    relay.gate.clear()
    with pytest.raises(RedisDown):
        await client.command("PING")
    relay.gate.set()
    relay.gate = asyncio.Event()  # no later connection gets through
    assert await once_it_is_back(client, "PING") == b"PONG"


async def test_a_burst_does_not_wait_for_new_connections(relayed, patient):
    relay, client = relayed
    await client.command("PING")
    relay.gate.clear()
    assert sorted(await asyncio.gather(*(client.command("INCR", "n") for _ in range(5)))) == [1, 2, 3, 4, 5]


async def test_a_connection_that_redis_closed_while_idle_is_no_outage(relayed, patient):
    relay, client = relayed
    await client.command("CLIENT", "KILL", "TYPE", "normal", "SKIPME", "no")
    await relay.tasks[0]
    assert await client.command("PING") == b"PONG"


@pytest.fixture
async def single(redis, monkeypatch):
    """A client with one connection. `BLPOP` keeps that busy for as long as a test likes."""
    monkeypatch.setattr("gateway.store.redis_pool.MAX_CONNECTIONS", 1)
    client = Redis(redis.url)
    await once_it_is_back(client, "CONFIG", "SET", "hz", 500)
    yield client
    await client.close()


async def test_the_wait_for_a_connection_is_no_outage_and_keeps_the_order(single, patient, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.MAX_WAIT", 60)  # a busy machine must not fail this
    slow = [single.command("BLPOP", "nothing", 0.02) for _ in range(90)]  # longer in all than either timeout
    results = await asyncio.gather(*slow, *(single.command("INCR", "n") for _ in range(4000)))
    assert results[90:] == list(range(1, 4001))


async def test_a_command_that_waits_too_long_fails_alone(single, patient, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.MAX_WAIT", 0.01)
    slow, late = await asyncio.gather(
        single.command("BLPOP", "nothing", 0.8), single.command("INCR", "n"), return_exceptions=True
    )
    assert (slow, isinstance(late, RedisDown), single.is_down) == (None, True, False)
    assert await single.command("INCR", "n") == 1


async def test_a_frozen_redis_fails_every_waiting_command_with_the_first(single, redis, monkeypatch):
    for name in ("SILENCE", "MAX_WAIT"):
        monkeypatch.setattr(f"gateway.store.redis_pool.{name}", 3600)
    redis.process.send_signal(signal.SIGSTOP)
    async with asyncio.timeout(30):
        results = await asyncio.gather(*(single.command("PING") for _ in range(1000)), return_exceptions=True)
    assert {type(result) for result in results} == {RedisDown}
    assert single.is_down


async def test_commands_that_are_cancelled_lose_no_connection(single, patient):
    for turns in range(12):
        commands = [asyncio.create_task(single.command("PING")) for _ in range(3)]
        commands[0].add_done_callback(lambda _, second=commands[1]: second.cancel())
        for _ in range(turns):
            await asyncio.sleep(0)
        commands[0].cancel()
        assert (await asyncio.gather(*commands, return_exceptions=True))[2] == b"PONG"
