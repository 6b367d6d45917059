"""`mirror`: copies a share of an upstream's calls to another, and counts how often the responses differ."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from random import random
from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import DRILL, Facts, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.credentials.layer import has_credentials
from gateway.features.credentials.screening import without_unasked
from gateway.features.releases.changes import release_changes
from gateway.features.releases.config import MirrorConfig
from gateway.http.bodies import decompress
from gateway.http.charsets import as_utf8
from gateway.http.errors import BadStatus, GatewayError
from gateway.http.messages import SAFE, Handler, Headers, Request, Response, header
from gateway.http.spool import Spooled
from gateway.http.streams import Stream, Tapped, buffer
from gateway.model.plan import UpstreamLayer
from gateway.model.upstream import UpstreamConfig
from gateway.resilience import Rejected
from gateway.resilience.tasks import Tasks
from gateway.telemetry.counters import Counter
from gateway.upstream.transport import Address
from gateway.values import decode

MIRRORED = Counter(
    "gateway_mirror_calls",
    "Copies of an upstream's calls, by how the mirror's response compared.",
    ("mirror", "upstream", "result"),
    "copies",
)
log = logging.getLogger("gateway")

MAX_COMPARED = 256 * 1024
"""The largest body that is compared, and the largest request body that is copied."""


class MirrorLayer(UpstreamLayer[MirrorConfig]):
    key = "mirror"
    off_in = ("trace", *DRILL)  # a copy changes nothing that a client gets
    metrics = (MIRRORED,)
    changes = staticmethod(release_changes)

    def facts(self) -> Facts:
        return Facts(upstreams=[self.settings.upstream])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        config, name = self.settings, self.place.name
        return Mirror(
            inner,
            build.handler(config.upstream),
            build.keep((self.key, name), Copies),
            build.tasks,
            build.counter(MIRRORED, config.upstream, name),
            hides_clients=any(map(has_credentials, self.config.side_configs(name))),
            **config.model_dump(exclude={"upstream"}),
        ).send

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        config = self.settings
        if case.method not in config.methods or not config.rate:
            return inner
        return inner._replace(calls=inner.calls + self.plan.upstream(config.upstream).worst_case(case).calls)

    def problems(self) -> Iterator[Problem]:
        mirror, name, upstreams = self.settings, self.place.name, self.config.upstreams
        target, writes = upstreams[mirror.upstream], " and ".join(each for each in mirror.methods if each not in SAFE)
        served = {service for side in self.config.sides(name) for service in _services(side, upstreams[side])}
        if target.mirror or target.split:
            yield ("mirror", "upstream"), "copies go to another upstream, which has `urls` and no `mirror` of its own"
        elif (self.upstream.split or {}).get(mirror.upstream):
            yield (
                ("mirror", "upstream"),
                "this side also serves clients, and copies could open its breaker; declare it twice",
            )
        if mirror.rate and writes and served & _services(mirror.upstream, target):
            problem = f"{mirror.upstream} is the same service as {name}, so each {writes} would be carried out twice"
            remedy = "mirror writes to a service with its own data, or take them out of `methods`"
            yield ("mirror", "methods"), f"{problem}; {remedy}"


def _services(name: str, upstream: UpstreamConfig) -> set[object]:
    """Equal for two ways to write one service. One address may serve several hosts, and a registry many services."""
    if upstream.mock:
        return set()
    if upstream.registry and upstream.discovery:
        within: object = (upstream.discovery.service or name).lower()
    else:
        within = upstream.fixed_headers()[0]
    addresses = [Address.parse(entry.url) for entry in upstream.urls]
    return {(_machine(each.host), each.port, each.prefix, within) for each in addresses}


def _machine(host: str) -> str:
    return "127.0.0.1" if host == "localhost" else host.lower()


@dataclass
class Copies:
    """The copies in flight. They count toward the limit from the start of the call that they copy."""

    count: int = 0


@dataclass
class _Seen:
    """What is kept of a response. With no status, the call failed. With no body, only the status can be compared."""

    status: int | None = None
    headers: Headers = field(default_factory=list)
    body: bytes | None = None

    def note(self, response: Response) -> bool:
        """Returns whether the body is a stream that is worth keeping."""
        self.status, self.headers, body = response.status, response.headers.copy(), response.body
        media_type = (header(self.headers, b"content-type") or b"").partition(b";")[0].strip().lower()
        if not media_type.endswith((b"/json", b"+json")):
            return False
        if isinstance(body, bytes):
            self.body = body if len(body) <= MAX_COMPARED else None
            return False
        return (body.length or 0) <= MAX_COMPARED

    def json(self) -> Any:
        """Raises ValueError."""
        return decode(as_utf8(decompress(self.body or b"", self.headers, MAX_COMPARED), self.headers))


def _keeping(stream: Stream, holder: _Seen | Request) -> Stream:
    """Passes a stream on as it arrives, and gives the holder a copy as its body if it ends within the limit."""
    copy = bytearray()

    def keep(chunk: bytes) -> None:
        copy.extend(chunk[: MAX_COMPARED + 1 - len(copy)])
        if len(copy) <= MAX_COMPARED and (not chunk or len(copy) == stream.length):
            holder.body = bytes(copy)

    return Tapped(stream, keep)


@dataclass
class Mirror:
    primary: Handler
    target: Handler
    copies: Copies
    tasks: Tasks
    count: Callable[[str], None]
    hides_clients: bool
    """Whether the primary is sent the gateway's credentials, so that the client's are not meant for a copy either."""
    rate: float
    methods: Collection[str]
    max_concurrent: int
    ignore: Collection[str]

    async def send(self, request: Request) -> Response:
        if request.method not in self.methods or request.websocket or random() >= self.rate:
            return await self.primary(request)
        body = request.body or b""
        size = len(body) if isinstance(body, bytes) else body.length or 0
        is_unfit = size > MAX_COMPARED or isinstance(body, Spooled) or not request.replayable
        if self.copies.count >= self.max_concurrent or is_unfit:
            self.count("dropped")
            return await self.primary(request)
        self.copies.count += 1
        copy, seen = _copy_of(request, self.hides_clients), _Seen()
        if isinstance(body, Stream):  # the real call does not wait for all of it
            request = replace(request, body=_keeping(body, copy))
        try:
            response = await self.primary(request)
        except Exception as error:
            seen.status = error.response.status if isinstance(error, BadStatus) else None
            if isinstance(error, Rejected) and not request.tried:  # nothing was sent, so there is nothing to copy
                self.copies.count -= 1
            else:
                self._start(copy, seen)
            raise
        except BaseException:
            self.copies.count -= 1
            raise
        is_worth_keeping = seen.note(response)
        if request.reader is not None and response.status < 300:
            seen.headers = []  # a step has already decompressed its body, and turned it into UTF-8
        if is_worth_keeping and isinstance(response.body, Stream):
            response.body = _keeping(response.body, seen)
            response.when_closed(lambda: self._start(copy, seen))
        else:
            self._start(copy, seen)
        return response

    def _start(self, copy: Request, expected: _Seen) -> None:
        if isinstance(copy.body, Stream):  # too large, or not all sent
            self.copies.count -= 1
            self.count("dropped")
        else:
            self.tasks.run("a mirrored call", self._run(copy, expected))

    async def _run(self, copy: Request, expected: _Seen) -> None:
        got = _Seen()

        async def read(response: Response) -> None:
            if expected.body is not None:
                response.body = await buffer(response.body, MAX_COMPARED)
            got.note(response)
            response.close()
            response.body = b""

        copy.reader = read
        try:
            response = await self.target(copy)
            response.close()
            got.status = response.status
        except BadStatus as error:
            error.response.close()
            got.status = error.response.status
        except Exception as error:
            got.status = None
            if not isinstance(error, GatewayError | Rejected):
                log.exception("a mirrored call failed")
        finally:
            self.copies.count -= 1
        self.count(self._result(expected, got))

    def _result(self, expected: _Seen, got: _Seen) -> str:
        if got.status is None:
            return "failed"
        if got.status != expected.status:
            return "status_differs"
        if not expected.body:
            return "same_status"
        if got.body == expected.body:
            return "same"
        try:
            wanted = expected.json()
        except ValueError:
            return "same_status"
        try:
            return "same" if _same(wanted, got.json(), self.ignore) else "json_differs"
        except (ValueError, RecursionError):
            return "json_differs"


def _copy_of(request: Request, hides_clients: bool) -> Request:
    """It has a context of its own, so nothing that happens to it reaches the client's log line, buffers or writes."""
    headers = [*(without_unasked(request) if hides_clients else request.headers), (b"gateway-mirror", b"true")]
    return Request(
        request.method,
        request.path,
        request.query,
        headers,
        request.body,
        request.context.fork(),
        host=request.host,
        at_base=request.at_base,
    )


def _same(one: Any, other: Any, ignore: Collection[str]) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        names = (one.keys() | other.keys()).difference(ignore)
        return all(name in one and name in other and _same(one[name], other[name], ignore) for name in names)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(_same(a, b, ignore) for a, b in zip(one, other, strict=True))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
