"""The bytecodes that a worker executes for one request, which do not depend on the machine or its load.

    python -m loadtests.bytecodes [ROUTE...]

Requests go one at a time through the real server, layers and pool, over loopback. The client and the upstream share the
worker's event loop, whose clock stands still, so things happen in the same order every time. Their own bytecodes are
left out. Work in C, such as parsing and compressing, is not seen.
"""

import asyncio
import gzip
import json
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FrameType
from typing import Any, cast

import uvloop

from gateway.admin.report import WorkerId
from gateway.config import load_config
from gateway.process.worker import Worker
from loadtests.bench.node import PAGE_ROUTE, key_and_headers
from loadtests.bench.peers import ROUTES
from loadtests.bench.workloads import DISTANCE, FILES, PROXY, RESTAURANT, TWO_CALLS, Workload, page

WORKLOADS = {"proxy": (ROUTES, PROXY), "two steps": (ROUTES, TWO_CALLS), "page": (PAGE_ROUTE, page(20))}
REQUESTS = 5
"""The cheapest counts. Another may open a connection, fill a cache, or be the first in its second."""

_SETTINGS = "version: 1\naccess_log: false\nadmin: true\nlimits: {connections: 100}\n"
"""`admin` turns the metrics on. Its port is not opened."""


class _StillLoop(uvloop.Loop):
    """Its clock stands still, and it can hold back its timers. On a slow machine they would fire within a request."""

    _held: list[Callable[[], object]] | None = None

    def time(self) -> float:
        return 0

    def call_later(self, delay: float, callback: Callable[..., object], *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return super().call_later(delay, self._when_due, partial(callback, *args), context=context)

    def _when_due(self, callback: Callable[[], object]) -> None:
        if self._held is None:
            callback()
        else:
            self._held.append(callback)

    @contextmanager
    def holding_timers(self) -> Iterator[None]:
        held: list[Callable[[], object]] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            for callback in held:
                self.call_soon(callback)


class _Upstream(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._transport.write(_RESPONSES[data.split()[1]])


def _response(value: Any) -> bytes:
    """With the headers that nginx sends."""
    body = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return (
        b"HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: application/json\r\n"
        b"Content-Length: %d\r\nConnection: keep-alive\r\n\r\n%b" % (len(body), body)
    )


_RESPONSES = {
    b"/restaurants/1": _response(RESTAURANT),
    b"/distances/71503510/1": _response(DISTANCE),
    b"/parts/products-20": _response(FILES["products-20"]),
    b"/parts/orders-20": _response(FILES["orders-20"]),
}


class _Client(asyncio.Protocol):
    """Each response is small enough to arrive in one piece."""

    response: asyncio.Future[bytes]

    def data_received(self, data: bytes) -> None:
        self.response.set_result(data)


async def _traced(response: asyncio.Future[bytes]) -> Counter[CodeType]:
    """The bytecodes of each function that runs until the response has come."""
    counts: Counter[CodeType] = Counter()

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename == __file__:
            return None
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = on_event, False, True
        return on_event

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        counts[frame.f_code] += event == "opcode"
        return on_event

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame asked before `settrace`
    sys.settrace(on_call)
    try:
        await response
    finally:
        sys.settrace(before)
    return counts


def _check(response: bytes, workload: Workload) -> None:
    head, _, body = response.partition(b"\r\n\r\n")
    if json.loads(gzip.decompress(body) if b"content-encoding: gzip" in head else body) != workload.expected:
        raise RuntimeError(f"{workload.path} gave a wrong response: {response!r}")


async def _cheapest(sock: socket.socket, workload: Workload, headers: dict[str, str]) -> Counter[CodeType]:
    loop = asyncio.get_running_loop()
    lines = [f"GET {workload.path} HTTP/1.1", "Host: shop.test", *map(": ".join, headers.items()), "", ""]
    transport, client = await loop.create_connection(_Client, *sock.getsockname())
    counts = []
    for _ in range(REQUESTS):
        client.response = loop.create_future()
        transport.write("\r\n".join(lines).encode())
        counts.append(await _traced(client.response))
        _check(client.response.result(), workload)
    transport.close()
    return min(counts, key=Counter.total)


async def _measure(folder: Path, routes: str, workload: Workload) -> Counter[CodeType]:
    upstream = await asyncio.get_running_loop().create_server(_Upstream, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}"
    upstreams = {name: {"urls": url} for name in ("restaurants", "distances", "orders", "products")}
    file, headers = folder / "gateway.yaml", dict[str, str]()
    file.write_text(f"{_SETTINGS}upstreams: {json.dumps(upstreams)}\n{routes}")
    if "key.pem" in routes:
        key, headers = key_and_headers()
        (folder / "key.pem").write_text(key)
    sock = socket.create_server(("127.0.0.1", 0))
    worker = Worker(file, load_config(file), sock, None, WorkerId.new())
    serving = asyncio.create_task(worker.serve())
    try:
        await worker.listener.ready.wait()
        with cast(_StillLoop, asyncio.get_running_loop()).holding_timers():
            return await _cheapest(sock, workload, headers)
    finally:
        worker.listener.should_exit = True
        await serving
        upstream.close()


def measure(name: str) -> Counter[str]:
    """The bytecodes of each function, for one request of that workload."""
    with TemporaryDirectory() as folder, asyncio.Runner(loop_factory=_StillLoop) as runner:
        counts = runner.run(_measure(Path(folder), *WORKLOADS[name]))
    named: Counter[str] = Counter()
    for code, count in counts.items():
        named[f"{'/'.join(Path(code.co_filename).parts[-2:])}: {code.co_qualname}"] += count
    return named


def table(counts: Counter[str], rows: int | None = None) -> str:
    return "\n".join(f"{count:7,} {function}" for function, count in counts.most_common(rows))


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        counts = measure(name)
        print(f"{name}: {counts.total():,} bytecodes in {len(counts)} functions\n{table(counts)}\n")
