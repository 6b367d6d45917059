"""Generates load. The client shares no code with the gateway and never resends a request."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from loadtests.rig import Server

MAX_IDLE = 60
"""Seconds for which an idle connection is reused. The gateway closes one after 75, and any sooner is a failure."""


class Check(NamedTuple):
    measure: str
    figure: str
    target: str = ""
    passed: bool = True


def report(check: Check, *first: str) -> bool:
    """Print it as a row of a table, and say whether it passed."""
    print(
        "|", " | ".join([*first, check.measure, check.figure, check.target + ("" if check.passed else ": MISSED")]), "|"
    )
    return check.passed


class Reply(NamedTuple):
    """The status is 0 if no whole response came, and `error` then says why."""

    status: int
    seconds: float
    head: bytes = b""
    body: bytes = b""
    error: str = ""


def head_of(target: str, method: str = "GET", *headers: str) -> bytes:
    host = [] if any(each.startswith("Host:") for each in headers) else ["Host: loadtest"]
    return "\r\n".join([f"{method} {target} HTTP/1.1", *host, *headers, "", ""]).encode()


class Client:
    """Keeps connections alive, and opens as many as it needs."""

    def __init__(self, server: Server) -> None:
        self._port = server.port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []

    async def send(self, target: str, method: str = "GET", *headers: str, body: bytes | None = None) -> Reply:
        began = time.perf_counter()
        length = () if body is None else (f"Content-Length: {len(body)}",)
        writer = None
        try:
            async with asyncio.timeout(90):
                reader, writer = await self._connection()
                writer.write(head_of(target, method, *headers, *length) + (body or b""))
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                content = await read_body(reader, head)
            if b"connection: close" not in head:
                self._idle.append((reader, writer, time.monotonic()))
                writer = None
            return Reply(int(head[9:12]), time.perf_counter() - began, head, content)
        except (OSError, EOFError, RuntimeError) as error:  # the last is uvloop's for a write to a closed connection
            return Reply(0, time.perf_counter() - began, error=repr(error))
        finally:
            if writer is not None:
                writer.transport.abort()

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._idle and time.monotonic() - self._idle[-1][2] < MAX_IDLE:
            return self._idle.pop()[:2]
        self.close()  # the others are older still
        return await asyncio.open_connection("127.0.0.1", self._port)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


async def read_body(reader: asyncio.StreamReader, head: bytes) -> bytes:
    if b"transfer-encoding: chunked" not in head:
        return await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
    body = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readuntil(b"\r\n")
    return body


async def offer(send: Callable[[], Awaitable[Reply]], rate: float, seconds: float) -> list[Reply]:
    """Send open-loop load: requests arrive at random, whether or not earlier ones have completed."""
    rng, due, tasks = random.Random(1), time.perf_counter(), []
    for _ in range(int(rate * seconds)):
        due += rng.expovariate(rate)
        await asyncio.sleep(max(0, due - time.perf_counter()))
        tasks.append(asyncio.ensure_future(send()))
    return await asyncio.gather(*tasks)


async def steady(server: Server, target: str, rate: float, seconds: float) -> list[Reply]:
    client = Client(server)
    try:
        return await offer(lambda: client.send(target), rate, seconds)
    finally:
        client.close()


async def hits(service: Server, path: str) -> int:
    (reply,) = await steady(service, "/hits", 1000, 0.001)
    return int(json.loads(reply.body).get(path, 0))


def p99_ms(replies: Sequence[Reply]) -> float:
    """The p99 latency of the 200 responses, in milliseconds."""
    times = sorted(reply.seconds for reply in replies if reply.status == 200)
    return 1000 * times[int(0.99 * len(times))] if times else float("inf")


def failed(replies: Sequence[Reply]) -> int:
    return sum(reply.status != 200 for reply in replies)
