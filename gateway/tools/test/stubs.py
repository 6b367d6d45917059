"""The upstreams of one test. They stand where the connections would, so they get each call as it would be sent."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from urllib.parse import quote_from_bytes

from gateway.http.charsets import declared_bytes
from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import FRAMING, Headers, Request, Response, header, without
from gateway.http.streams import buffer
from gateway.model.live import Connect
from gateway.model.root import Config
from gateway.templates.bodies import TEXT
from gateway.tools.simulation import FOREVER, StandIn
from gateway.tools.test.format import ClientRequest, Stub
from gateway.tools.test.matching import Call, fits
from gateway.upstream.transport import Address, framed_headers
from gateway.values import encode

NO_STUB = "no stub"
_PRINTABLE = bytes(range(33, 127))
_MAX_BODY = 2**30


def content_of(message: ClientRequest | Stub, headers: Headers) -> tuple[bytes, str | None]:
    """The body, and the Content-Type that it has by default."""
    text, declared = message.text, header(headers, b"content-type")
    if isinstance(message.body, str) and declared and b"json" not in declared:
        text = message.body
    if text is not None:
        return declared_bytes(text, headers if declared else [(b"content-type", TEXT)], "replace"), TEXT.decode()
    return (encode(message.body), "application/json") if "body" in message.model_fields_set else (b"", None)


def response_of(stub: Stub) -> tuple[Headers, bytes]:
    given = [(name.lower().encode(), value.encode()) for name, values in stub.headers.items() for value in values]
    content, kind = content_of(stub, headers := without(given, FRAMING))
    if kind and header(headers, b"content-type") is None:
        headers.append((b"content-type", kind.encode()))
    if stub.status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(content)))
    return headers, content


def names_of(config: Config, upstream: str) -> list[str]:
    """What a test may call it: its own name, or that of a split of which it is a side."""
    return [upstream, *(name for name, each in config.upstreams.items() if upstream in (each.split or ()))]


class Stubbed:
    def __init__(self, config: Config, on_call: Callable[[Request], None]) -> None:
        self._config, self._on_call = config, on_call
        self._stubs: dict[str, Sequence[Stub] | str] = {}
        self._used = Counter[int]()
        self.calls: list[Call] = []

    def use(self, upstreams: Mapping[str, Sequence[Stub] | str]) -> None:
        for name in upstreams:
            for side in self._config.upstreams[name].split or ():
                self._stubs.pop(side, None)
        self._stubs |= upstreams

    def connect(self, name: str) -> Connect:
        return lambda address, _: StandIn(partial(self._respond, names_of(self._config, name), address))

    async def _respond(self, names: Sequence[str], address: Address, request: Request) -> Response:
        target = quote_from_bytes(request.target, _PRINTABLE)
        call = Call(names[0], request.method, target, framed_headers(request, address.origin), b"")
        self.calls.append(call)
        self._on_call(request)
        stubs = next((self._stubs[name] for name in names if name in self._stubs), ())
        if stubs == "down":
            call.outcome = "down"
            raise ConnectFailed
        content = await buffer(request.body or b"", _MAX_BODY)
        call.content = content if isinstance(content, bytes) else b""
        stub = Stub(path="/", fail="slow") if isinstance(stubs, str) else self._take(stubs, call)
        if stub is None:
            call.outcome = NO_STUB
            raise ConnectFailed
        if stub.fail == "down":
            call.outcome = "down"
        if delay := 2 * FOREVER if stub.fail == "slow" else stub.delay:
            await asyncio.sleep(delay)
        call.outcome = stub.fail or str(stub.status)
        if stub.fail:
            raise ConnectFailed if stub.fail == "down" else ConnectionLost
        headers, body = response_of(stub)
        return Response(stub.status, headers, b"" if request.method == "HEAD" else body)

    def _take(self, stubs: Sequence[Stub], call: Call) -> Stub | None:
        for stub in stubs:
            if self._used[id(stub)] != stub.times and fits(stub, call):
                self._used[id(stub)] += 1
                return stub
        return None
