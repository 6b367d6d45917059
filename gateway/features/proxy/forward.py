"""Forwarding a request and relaying its response, as RFC 9110, section 7.6 asks of an intermediary."""

from collections.abc import Iterable, Mapping, Sequence

from gateway.features.proxy.addresses import REWRITERS, Addresses
from gateway.features.proxy.protected import Protection
from gateway.features.proxy.rewrite import UNCHANGED, Prefixes, Rewrite
from gateway.http.errors import BadStatus
from gateway.http.messages import HOP_BY_HOP, Handler, Headers, Request, Response, header, tokens, without
from gateway.http.paths import field_name
from gateway.http.streams import BUFFER_LIMIT, Stream, buffer
from gateway.templates.expression import Scope
from gateway.templates.scope import scope_builder
from gateway.templates.template import HeaderTemplates

_VIA = (b"via", b"1.1 gateway")
_DROPPED = HOP_BY_HOP | {b"x-request-id"}


class HeaderRules:
    """A header that is set replaces any of that name, even when its value is missing, so a client cannot supply it."""

    def __init__(self, set: Mapping[str, str], remove: Iterable[str]) -> None:
        self._templates = HeaderTemplates(set)
        names = self._templates.names | {name.lower().encode() for name in remove}
        self._removed = {field_name(name) for name in names}
        self.reads = self._templates.reads

    def apply(self, headers: Headers, scope: Scope) -> Headers:
        return [pair for pair in headers if field_name(pair[0]) not in self._removed] + self._templates.render(scope)


async def buffer_body(request: Request, replay_buffer: int) -> None:
    """Read a small body whole. With a `replay_buffer`, also read one up to that size, so that it can be sent again."""
    if isinstance(request.body, Stream) and (replay_buffer or request.body.length is not None):
        request.body = await buffer(request.body, replay_buffer or BUFFER_LIMIT, reserve=request.context.reserve)


class Proxy:
    def __init__(
        self,
        name: str,
        upstream: Handler,
        *,
        timeout: float | None = None,
        rewrite: Rewrite | None = None,
        preserve_host: bool = False,
        rewrite_urls: bool = True,
        request_headers: HeaderRules | None = None,
        response_headers: HeaderRules | None = None,
        protections: Sequence[Protection] = (),
        replay_buffers: Mapping[str, int],
    ) -> None:
        """`replay_buffers` gives, for each method that a policy may send twice, the largest body to keep for that."""
        self._name = name
        self._upstream = upstream
        self._timeout = timeout
        self._rewrite = rewrite
        self._preserve_host = preserve_host
        self._examined = _DROPPED.union(REWRITERS) if rewrite_urls else _DROPPED
        self._request_headers = request_headers
        self._response_headers = response_headers
        self._protections = protections
        self._replay_buffers = replay_buffers
        rules = (rewrite, request_headers, response_headers)
        reads = [read for rule in rules if rule is not None for read in rule.reads]
        self._scope = scope_builder(reads) if reads else None

    async def forward(self, request: Request) -> Response:
        context = request.context
        context.outcome.upstream = self._name
        if request.body is not None:
            await buffer_body(request, self._replay_buffers.get(request.method, 0))
        headers = [*request.headers, _VIA]
        if request.method in ("OPTIONS", "TRACE") and (hops := header(headers, b"max-forwards") or b"")[:9].isdigit():
            if not int(hops[:9]):  # RFC 9110, section 7.6.2
                return Response(204 if request.method == "OPTIONS" else 501, [])
            headers = [*without(headers, {b"max-forwards"}), (b"max-forwards", b"%d" % (int(hops[:9]) - 1))]
        host = request.host if self._preserve_host else None
        call = Request(
            request.method,
            request.path,
            request.query,
            headers,
            request.body,
            context,
            host,
            request.websocket,
            self._timeout,
        )
        scope = self._scope(request) if self._scope else {}
        prefixes = self._rewrite.apply(call, scope) if self._rewrite else UNCHANGED
        if prefix := context.origin.prefix + prefixes.stripped:
            headers.append((b"x-forwarded-prefix", prefix))
        if self._request_headers is not None:
            call.headers = self._request_headers.apply(headers, scope)
        for protection in self._protections:
            protection.check(call, request.host)
        try:
            response = await self._upstream(call)
        except BadStatus as error:
            self._relay(error.response, call, scope, prefixes)
            error.relayed = True
            raise
        self._relay(response, call, scope, prefixes)
        return response

    def _relay(self, response: Response, call: Request, scope: Scope, prefixes: Prefixes) -> None:
        headers: Headers = []
        named: list[bytes] = []
        examined, addresses = self._examined, None
        for pair in response.headers:
            name = pair[0]
            if name not in examined:
                headers.append(pair)
            elif name == b"connection" and pair[1] != b"keep-alive":
                named += tokens(pair[1])
            elif name in REWRITERS:
                if response.origin is not None:  # without one, a policy made this response
                    addresses = addresses or Addresses(call, response.origin, prefixes)
                    pair = (name, REWRITERS[name](addresses, pair[1]))
                headers.append(pair)
        response.headers = without(headers, set(named)) if named else headers
        if self._response_headers is not None:
            try:
                response.headers = self._response_headers.apply(response.headers, scope)
            except BaseException:
                response.close()
                raise
