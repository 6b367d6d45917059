"""A proxy passes on every header, but not the client's credentials to an upstream that is sent the gateway's."""

from collections.abc import Awaitable
from functools import partial

from gateway.core.build import Build
from gateway.features.credentials.layer import fixed_among, has_credentials
from gateway.features.credentials.screening import CLIENT_CREDENTIALS, UNASKED, OwnCredentials, call_with
from gateway.features.proxy.config import ProxyConfig
from gateway.http.messages import Handler, Headers, Request, Response
from gateway.model.plan import Place, RouteLayer


def _set_by(proxy: ProxyConfig) -> dict[str, str]:
    return proxy.request_headers.set if proxy.request_headers else {}


class ClientCredentialsLayer(RouteLayer[frozenset[bytes]]):
    """Notes the client's credentials that the route does not name. The upstream's stack decides, since a split's
    sides, a mirror and a fallback each have their own. It is outside `policies`, whose headers are not the client's.
    """

    key = "client_credentials"

    @classmethod
    def read(cls, place: Place) -> frozenset[bytes] | None:
        route, config = place.section, place.plan.config
        if route.proxy is None:
            return None
        called = [route.proxy.upstream, *filter(None, [route.fallback and route.fallback.upstream])]
        reached = [each for name in called for each in (config.upstreams[name], *config.side_configs(name))]
        reached += [config.upstreams[each.mirror.upstream] for each in reached if each.mirror]
        if not (any(map(has_credentials, reached)) or fixed_among(_set_by(route.proxy))):
            return None
        return CLIENT_CREDENTIALS - {name.lower().encode() for name in _set_by(route.proxy)}

    def wrap(self, inner: Handler, build: Build) -> Handler:
        names = self.settings

        def noting(request: Request) -> Awaitable[Response]:
            UNASKED.set(request.context, {name: _lines(request.headers, name) for name in names})
            return inner(request)

        return noting


def _lines(headers: Headers, name: bytes) -> list[bytes]:
    return [value for key, value in headers if key == name]


def with_own_credentials(upstream: Handler, proxy: ProxyConfig) -> Handler:
    """A fixed credential in a proxy's `request_headers` is the gateway's, like one in an upstream's `headers`."""
    own = OwnCredentials(fixed_among(_set_by(proxy)))
    return partial(call_with, own, upstream) if own else upstream
