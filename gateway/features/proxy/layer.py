"""`proxy`: forwards a request and relays its response, as RFC 9110, section 7.6 asks of an intermediary."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.credentials.layer import with_own_credentials
from gateway.features.proxy.addresses import REWRITERS, UNCHANGED, Addresses, Prefixes, Rewrite
from gateway.features.proxy.changes import proxy_changes
from gateway.features.proxy.config import ProxyConfig
from gateway.features.proxy.protected import Protection
from gateway.http.errors import BadStatus
from gateway.http.messages import HOP_BY_HOP, SAFE, Handler, Headers, Request, Response, header, tokens, without
from gateway.http.paths import field_name
from gateway.http.query import parse_query
from gateway.http.streams import BUFFER_LIMIT, Stream, buffer
from gateway.model.destinations import Destinations
from gateway.model.plan import RouteLayer
from gateway.templates.expression import BadValue, Scope
from gateway.templates.needs import Read
from gateway.templates.scope import full_scope, scope_builder
from gateway.templates.template import HeaderTemplates

_VIA = (b"via", b"1.1 gateway")
_DROPPED = HOP_BY_HOP | {b"x-request-id"}


class ProxyLayer(RouteLayer[ProxyConfig]):
    key = "proxy"
    is_innermost = True
    changes = staticmethod(proxy_changes)

    def facts(self) -> Facts:
        proxy = self.settings
        templates: dict[tuple[str, ...], set[Read]] = (
            {("proxy", "rewrite"): Rewrite(proxy.rewrite).reads} if proxy.rewrite else {}
        )
        for key in ("request_headers", "response_headers"):
            if rules := getattr(proxy, key):
                templates["proxy", key] = HeaderTemplates(rules.set).reads
        rules, query = proxy.request_headers, (proxy.rewrite or "").partition("?")[2]
        supplied = [("header", name) for name in ((*rules.set, *rules.remove) if rules else ())]
        supplied += [("query", name) for name in parse_query(query.encode())]
        return Facts(templates, upstreams=[proxy.upstream], supplied=supplied)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        proxy = self.settings
        upstream = with_own_credentials(build.handler(proxy.upstream), proxy, self.plan)
        return _Proxy(
            proxy, upstream, self.plan.once(Destinations).protections(self.route), self._replay_buffers()
        ).forward

    def _replay_buffers(self) -> dict[str, int]:
        """For each method that may be sent twice, the largest body to keep for that."""
        fallback = self.route.fallback
        buffers = dict.fromkeys((*SAFE, *fallback.methods), BUFFER_LIMIT) if fallback and fallback.upstream else {}
        for retry in filter(None, (side.retry for side in self.config.side_configs(self.settings.upstream))):
            buffers |= {method: max(retry.replay_buffer, buffers.get(method, 0)) for method in retry.methods}
        return buffers

    def describe(self, parent: Node, request: Request) -> None:
        proxy = self.settings
        call = Request(request.method, request.path, request.query, [], None, request.context, timeout=proxy.timeout)
        try:
            if proxy.new_path:
                Rewrite(proxy.new_path).apply(call, full_scope(request))
        except BadValue:
            call.path, call.query = (proxy.new_path or "").encode(), b""
        else:
            for protection in self.plan.once(Destinations).protections(self.route):
                protection.check(replace(call, headers=request.headers), request.host)
        node = parent.add("proxy", {"preserve_host": proxy.preserve_host, "rewrite_urls": proxy.rewrite_urls})
        self.plan.upstream(proxy.upstream).describe(node.add(f"upstream {proxy.upstream}"), call)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        name = self.settings.upstream
        case = case._replace(timeout=self.settings.timeout, keys=case.keys or ("proxy",))
        return self.plan.upstream(name).worst_case(case)._replace(critical_path=(name,))


class HeaderRules:
    """A header that is set replaces any of that name, even when its value is missing, so a client cannot supply it."""

    def __init__(self, set: Mapping[str, str | Sequence[str]], remove: Iterable[str]) -> None:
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


class _Proxy:
    def __init__(
        self,
        config: ProxyConfig,
        upstream: Handler,
        protections: Sequence[Protection],
        replay_buffers: Mapping[str, int],
    ) -> None:
        self._name, self._timeout, self._preserve_host = config.upstream, config.timeout, config.preserve_host
        self._upstream, self._protections, self._replay_buffers = upstream, protections, replay_buffers
        self._rewrite = Rewrite(config.new_path) if config.new_path else None
        self._examined = _DROPPED.union(REWRITERS) if config.rewrite_urls else _DROPPED
        self._request_headers = HeaderRules(**dict(config.request_headers)) if config.request_headers else None
        self._response_headers = HeaderRules(**dict(config.response_headers)) if config.response_headers else None
        rules = (self._rewrite, self._request_headers, self._response_headers)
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
        call = Request(
            request.method,
            request.path,
            request.query,
            headers,
            request.body,
            context,
            host=request.host if self._preserve_host else None,
            websocket=request.websocket,
            timeout=self._timeout,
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
