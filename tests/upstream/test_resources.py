"""The gateway's own lack of files, memory or ports."""

import asyncio
import errno
import os
import resource
import socket
from contextlib import contextmanager

import pytest

from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.resources import SPARE_FILES, shortage_behind
from gateway.upstream import discovery
from gateway.upstream.transport import Address
from tests.virtual import Fleet, Service, Simulated, virtual
from tests.wire import eventually, request

UPGRADE = (b"Connection: Upgrade", b"Upgrade: websocket", b"Sec-WebSocket-Version: 13")
KEY = b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="


@contextmanager
def files_left(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def caused_by(number, kind=ConnectFailed):
    error = kind()
    error.__cause__ = OSError(number, os.strerror(number))
    return error


async def connected(gateway):
    peer = await gateway.connect()
    await eventually(lambda: gateway.worker.listener.server_state.connections)
    return peer


@pytest.mark.parametrize("headers", [(), (*UPGRADE, KEY)], ids=["http", "websocket"])
async def test_a_call_with_no_file_is_overloaded_and_blames_nobody(proxy, upstream, headers):
    gateway = await proxy(await upstream(), await upstream(), upstream="eject: {consecutive_failures: 1}")
    peer = await connected(gateway)
    with files_left(SPARE_FILES // 2):
        peer.write(request("/", "GET", *headers))
        answer = await peer.answer()
    assert answer.status == 503
    assert answer.json()["reason"] == "overloaded"
    assert "upstream" not in answer.json()
    assert gateway.upstream().breaker.snapshot()["calls"] == 0
    assert [each.snapshot()["state"] for each in gateway.upstream().pool.endpoints] == ["healthy"] * 2
    assert (await gateway.get()).status == 200


async def test_a_health_check_with_no_file_counts_as_nothing(proxy, upstream, caplog):
    server = await upstream(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    await proxy(server, upstream="health: {interval: 5ms, unhealthy_after: 1}")
    await eventually(lambda: len(server.requests) > 1)
    with files_left(SPARE_FILES // 2):
        await eventually(lambda: "lacks the resources" in caplog.text)
    assert "unhealthy" not in caplog.text


async def test_with_only_spare_files_clients_are_refused_and_the_admin_port_answers(proxy, upstream):
    gateway = await proxy(await upstream(), top="admin: {listen: 127.0.0.1:0}")
    with files_left(SPARE_FILES // 2):
        refusal = await (await gateway.connect()).answer()
        probe = await gateway.admin("/health/live")
    assert refusal.status == 503
    assert refusal.json()["reason"] == "overloaded"
    assert probe.status_code == 200


async def test_accepting_goes_on_after_there_was_no_file_at_all(proxy, upstream):
    gateway = await proxy(await upstream())
    with socket.create_connection(("127.0.0.1", gateway.port)), files_left(0):
        for _ in range(10):
            await asyncio.sleep(0)
    assert (await gateway.get()).status == 200


async def test_connections_are_fitted_to_the_file_limit(launch):
    gateway = await launch(
        "routes: [{path: /, respond: {body: ok}}]",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)),
    )
    assert "lowers limits.connections from 10000 to 50" in gateway.log
    statuses = [(await (await gateway.connect(request())).answer()).status for _ in range(51)]
    assert statuses == [200] * 50 + [503]


@pytest.mark.parametrize("kind", [ConnectFailed, ConnectionLost])
@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL])
@virtual
async def test_fallbacks_cover_each_shortage_and_no_breaker_counts_it(number, kind):
    simulated = Simulated(
        """
        routes:
          - {path: /step, compose: {a: {upstream: up, path: /, fallback: {}}}}
          - {path: /route, proxy: {upstream: up}, fallback: {status: 200, body: spare}}
        """,
        up=Service(caused_by(number, kind)),
    )
    assert (await simulated.get("/step")).header("gateway-degraded") == "a;reason=overloaded;source=fallback"
    assert (await simulated.get("/route")).status == 200
    assert simulated.gateway.upstreams["up"].breaker.snapshot()["calls"] == 0


@virtual
async def test_with_no_port_for_one_endpoint_the_call_goes_to_another():
    fleet = Fleet("eject: {consecutive_failures: 1}")
    fleet.a.value = caused_by(errno.EADDRNOTAVAIL)
    assert set(await fleet.ask(6)) == {"b", "c"}
    assert not any(each.ejected for each in fleet.gateway.upstreams["up"].pool.endpoints)


def test_a_refused_connection_is_not_a_shortage():
    assert shortage_behind(caused_by(errno.ECONNREFUSED)) is None


def test_an_ipv6_address_that_cannot_be_used_is_not_a_shortage():
    assert shortage_behind(caused_by(errno.EADDRNOTAVAIL), "::1") is None


def test_an_unknown_name_is_a_shortage_only_while_files_are_short():
    error = socket.gaierror(socket.EAI_NONAME, "unknown")
    assert shortage_behind(error) is None
    with files_left(0):
        assert shortage_behind(error) is error


async def test_a_lookup_with_no_file_fails_and_does_not_report_the_name_gone(monkeypatch):
    async def resolve(host, port):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(discovery, "resolve", resolve)
    with files_left(0), pytest.raises(LookupError):
        await discovery.dns({Address.parse("http://up.test"): 1})()
