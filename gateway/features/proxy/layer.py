"""`proxy`: forwards the request to one upstream. `gateway.proxy` has the HTTP rules."""

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.credentials.proxy_layer import with_own_credentials
from gateway.features.proxy.config import ProxyConfig
from gateway.features.proxy.forward import HeaderRules, Proxy
from gateway.features.proxy.rewrite import Rewrite
from gateway.http.messages import SAFE, Handler, Request
from gateway.http.streams import BUFFER_LIMIT
from gateway.model.destinations import Destinations
from gateway.model.plan import RouteLayer
from gateway.templates.expression import BadValue, Read
from gateway.templates.scope import full_scope
from gateway.templates.template import HeaderTemplates


class ProxyLayer(RouteLayer[ProxyConfig]):
    key = "proxy"
    is_innermost = True

    def facts(self) -> Facts:
        proxy = self.settings
        templates: dict[tuple[str, ...], set[Read]] = (
            {("proxy", "rewrite"): Rewrite(proxy.rewrite).reads} if proxy.rewrite else {}
        )
        for key in ("request_headers", "response_headers"):
            if rules := getattr(proxy, key):
                templates["proxy", key] = HeaderTemplates(rules.set).reads
        return Facts(templates, upstreams=[proxy.upstream])

    def wrap(self, inner: Handler, build: Build) -> Handler:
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
            protections=self.plan.once(Destinations).protections(self.route),
            replay_buffers=self._replay_buffers(),
        ).forward

    def _replay_buffers(self) -> dict[str, int]:
        """For each method that may be sent twice, the largest body to keep for that."""
        fallback = self.route.fallback
        buffers = dict.fromkeys((*SAFE, *fallback.methods), BUFFER_LIMIT) if fallback and fallback.upstream else {}
        for retry in filter(None, (side.retry for side in self.config.side_configs(self.settings.upstream))):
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
            for protection in self.plan.once(Destinations).protections(self.route):
                protection.check(replace(call, headers=request.headers), request.host)
        node = parent.add("proxy", {"preserve_host": proxy.preserve_host, "rewrite_urls": proxy.rewrite_urls})
        self.plan.upstream(proxy.upstream).describe(node.add(f"upstream {proxy.upstream}"), call)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        name = self.settings.upstream
        case = case._replace(timeout=self.settings.timeout, keys=case.keys or ("proxy",))
        return self.plan.upstream(name).worst_case(case)._replace(critical_path=(name,))
