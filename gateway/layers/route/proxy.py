"""`proxy`: forwards the request to one upstream. `gateway.proxy` has the HTTP rules."""

from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import model_validator

from gateway.http.messages import SAFE, Handler, Request
from gateway.http.streams import BUFFER_LIMIT
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, RouteLayer
from gateway.layers.route.credentials import with_own_credentials
from gateway.layers.worst_case import Case, WorstCase
from gateway.proxy.forward import HeaderRules, Proxy
from gateway.proxy.rewrite import Rewrite
from gateway.schema.types import (
    Duration,
    FieldName,
    HeaderName,
    HeaderValue,
    Many,
    Section,
    UpstreamName,
    checked,
    default,
)
from gateway.templates.expression import BadValue
from gateway.templates.scope import full_scope


class HeaderRulesConfig(Section):
    """Changes to the headers that pass through."""

    set: dict[HeaderName, HeaderValue] = default({})
    """Headers that replace any of the same name. One whose value is missing is removed."""
    remove: Many[FieldName] = ()
    """Headers to drop."""


class ProxyConfig(Section):
    """Forwards the request to one upstream."""

    upstream: UpstreamName
    """The upstream to call."""
    strip_prefix: bool = False
    """Sends only what the path's `**` matched. It is short for `rewrite: /**`."""
    rewrite: Annotated[str, checked(Rewrite)] | None = None
    """The path to send, with templates. A final `/**` stands for what the route's `**` matched."""
    preserve_host: bool = False
    """Sends the client's Host in place of the endpoint's."""
    rewrite_urls: bool = True
    """Points the upstream's Location, Content-Location, Link, Refresh and cookies at the gateway."""
    timeout: Duration | None = None
    """Replaces the upstream's timeout."""
    request_headers: HeaderRulesConfig | None = None
    response_headers: HeaderRulesConfig | None = None

    @property
    def new_path(self) -> str | None:
        return "/**" if self.strip_prefix else self.rewrite

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.strip_prefix and self.rewrite:
            raise ValueError("use either strip_prefix or rewrite")
        return self


class ProxyLayer(RouteLayer[ProxyConfig]):
    key = "proxy"
    is_innermost = True

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        proxy = self.settings
        return Proxy(
            proxy.upstream,
            with_own_credentials(build.handler(proxy.upstream), proxy),
            timeout=proxy.timeout,
            rewrite=Rewrite(proxy.new_path) if proxy.new_path else None,
            preserve_host=proxy.preserve_host,
            rewrite_urls=proxy.rewrite_urls,
            request_headers=HeaderRules(**dict(proxy.request_headers)) if proxy.request_headers else None,
            response_headers=HeaderRules(**dict(proxy.response_headers)) if proxy.response_headers else None,
            protections=self.plan.destinations.protections(self.route),
            replay_buffers=self._replay_buffers(),
        ).forward

    def _replay_buffers(self) -> dict[str, int]:
        """For each method that may be sent twice, the largest body to keep for that."""
        fallback = self.route.fallback
        buffers = dict.fromkeys((*SAFE, *fallback.methods), BUFFER_LIMIT) if fallback and fallback.upstream else {}
        for retry in self.plan.retries(self.settings.upstream):
            buffers |= dict.fromkeys(retry.methods, retry.replay_buffer)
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
            for protection in self.plan.destinations.protections(self.route):
                protection.check(replace(call, headers=request.headers), request.host)
        node = parent.add("proxy", {"preserve_host": proxy.preserve_host, "rewrite_urls": proxy.rewrite_urls})
        self.plan.upstream(proxy.upstream).describe(node.add(f"upstream {proxy.upstream}"), call)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        name = self.settings.upstream
        case = case._replace(timeout=self.settings.timeout, keys=case.keys or ("proxy",))
        return self.plan.upstream(name).worst_case(case)._replace(critical_path=(name,))
