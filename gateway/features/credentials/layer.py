"""`headers` and `oauth2`: what the gateway adds to every call to an upstream, to identify itself.

A proxy passes on every header, but not the client's credentials to an upstream that is sent the gateway's.
"""

import re
from base64 import b64encode
from collections.abc import Awaitable, Mapping
from functools import lru_cache, partial
from typing import Self
from urllib.parse import quote_plus, unquote, urlencode, urlsplit

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.changes import WITHHELD
from gateway.core.layer import DRILL, Facts, Mode, Node, S
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call import AGENT
from gateway.features.compose.parts import read_whole
from gateway.features.credentials.changes import credentials_changes
from gateway.features.credentials.config import OAuth2Config
from gateway.features.credentials.screening import (
    CLIENT_CREDENTIALS,
    UNASKED,
    CredentialsRefused,
    OwnCredentials,
    call_with,
    is_credential,
)
from gateway.features.credentials.tokens import TokenSource
from gateway.features.proxy.config import ProxyConfig
from gateway.http.context import Context, new_request_id
from gateway.http.errors import BadStatus
from gateway.http.messages import Handler, Headers, Request, Response, spellings, without
from gateway.model.plan import Place, Plan, RouteLayer, UpstreamLayer
from gateway.model.root import Config
from gateway.model.upstream import UpstreamConfig
from gateway.telemetry.counters import Counter
from gateway.templates.bodies import FORM, JSON

TOKEN_FETCHES = Counter(
    "gateway_upstream_token_fetches",
    "Requests to an upstream's OAuth2 token server, by outcome.",
    ("upstream", "outcome"),
)
TOKEN_TIMEOUT = 5
"""The fewest seconds for a token request by default. A token server is often far slower than its API."""
_NOT_SECRET = frozenset({"accept", "accept-language", "content-type", "host", "user-agent"})
_KEY_PARAMETER = re.compile(
    r"[?&]((?:api|app|access|auth|client)[_-]?(?:key|token|secret)|appid|token|secret|password|key(?==[^&]*\d))"
    r"=([^&{]+)(?=&|$)",
    re.IGNORECASE,
)
_MAX_TOKEN_RESPONSE = 2**20


def has_credentials(upstream: UpstreamConfig) -> bool:
    """Whether the gateway calls it in its own name."""
    return bool(upstream.oauth2 or OwnCredentials(upstream.fixed_headers()[1]).names)


def fixed_among(templates: Mapping[str, str | None]) -> Headers:
    """Those of a step's or a proxy's headers that are credentials, and the same for every caller."""
    fixed = [(name, text) for name, text in templates.items() if text and "{{" not in text]
    headers = [(name.lower().encode(), text.strip().encode()) for name, text in fixed]
    return [pair for pair in headers if is_credential(*pair)]


def written_in(config: Config, upstream: str, target: str, *parts: object) -> Headers:
    """The credentials in a call's URL and its other `parts`: some APIs take their key there, and quote it."""
    sent = str((target, parts, [each.url for side in config.side_configs(upstream) for each in side.urls]))
    named = [(use.name, use.value) for use in config.variables.uses if use.value in sent]
    named += [(name, unquote(value)) for name, value in _KEY_PARAMETER.findall(target)]
    pairs = [(name.lower().encode(), value.encode()) for name, value in named]
    return [pair for pair in pairs if is_credential(*pair)]


class _CredentialsLayer(UpstreamLayer[S]):
    # Only real calls need credentials. A token server that is down has the effect of an upstream that is.
    off_in = ("record", "replay")
    changes = staticmethod(credentials_changes)

    def compared(self) -> dict[str, object]:
        return {WITHHELD: frozenset(map(bytes.decode, CLIENT_CREDENTIALS))} if has_credentials(self.upstream) else {}


class HeadersLayer(_CredentialsLayer[object]):
    key = "headers"

    def facts(self) -> Facts:
        secret = {name: value for name, value in self.upstream.headers.items() if name.lower() not in _NOT_SECRET}
        values, supplied = [each.get_secret_value() for each in secret.values()], self.upstream.headers
        return Facts(secret_headers=list(secret), secrets=values, supplied=[("header", name) for name in supplied])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        host, fixed = self.upstream.fixed_headers()
        replaced = {twin for name, _ in fixed for twin in spellings(name)}

        async def identified(request: Request) -> Response:
            headers = without(request.headers, replaced) + fixed
            response = await inner(replace(request, headers=headers, host=host or request.host))
            if host and response.origin:  # its redirects and links name it by this host
                response.origin = response.origin._replace(authority=host.lower())
            return response

        own = OwnCredentials(fixed)
        has_token = self.upstream.oauth2 and not self.upstream.mock
        return partial(call_with, own, identified) if own and not has_token else identified

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("headers", {"names": list(self.upstream.headers)})


class _TokenRefused(CredentialsRefused):
    """A 401, which a new token may mend."""


async def _send_token(inner: Handler, token: bytes, request: Request) -> Response:
    headers = [*without(request.headers, {b"authorization"}), (b"authorization", token)]
    try:
        response = await inner(replace(request, headers=headers))
    except BadStatus as error:  # a policy's `statuses` may list 401
        if error.response.status != 401:
            raise
        response = error.response
    if response.status == 401:
        response.close()
        raise _TokenRefused
    return response


class OAuth2Layer(_CredentialsLayer[OAuth2Config]):
    key = "oauth2"
    metrics = (TOKEN_FETCHES,)

    def in_mode(self, mode: Mode) -> Self | None:
        return None if self.upstream.mock else super().in_mode(mode)

    def facts(self) -> Facts:
        return Facts(secrets=[self.settings.client_secret.get_secret_value()], supplied=[("header", "authorization")])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        tokens = build.keep((self.key, self.place.name), lambda: self._token_source(build), self.live(build))

        fixed, secret = self.upstream.fixed_headers()[1], self.settings.client_secret.get_secret_value()

        @lru_cache(maxsize=2)
        def credentials(token: bytes) -> OwnCredentials:
            return OwnCredentials([*fixed, (b"authorization", token)], [(b"client_secret", secret.encode())])

        def send(request: Request, token: bytes) -> Awaitable[Response]:
            return call_with(credentials(token), partial(_send_token, inner, token), request)

        async def authorized(request: Request) -> Response:
            token = await tokens.get()
            try:
                return await send(request, token)
            except _TokenRefused:
                if not (tokens.drop(token) and request.replayable):
                    raise
            try:
                return await send(request, await tokens.get())
            except _TokenRefused:
                tokens.pause_renewals()
                raise

        return authorized

    @property
    def _timeout(self) -> float:
        return self.settings.timeout or max(self.upstream.timeout or 0, TOKEN_TIMEOUT)

    def _token_source(self, build: Build) -> TokenSource:
        config = self.settings
        url, timeout = urlsplit(config.token_url), self._timeout
        server = self.live(build).other_server("token server", f"{url.scheme}://{url.netloc}", timeout)
        headers, form = _token_request(config)
        name, is_stubbed = self.place.name, self.plan.mode == "stubbed"  # the source outlives this layer's file

        async def read(response: Response) -> None:
            response.value = await read_whole(response, _MAX_TOKEN_RESPONSE)

        async def request_token() -> Response:
            if is_stubbed:
                return Response(200, [], value=b'{"access_token": "oauth2-token-for-%b"}' % name.encode())
            target, context = (url.path.encode() or b"/", url.query.encode()), Context(new_request_id())
            return await server(Request("POST", *target, headers, form, context, timeout=timeout, reader=read))

        return TokenSource(self.place.name, request_token, build.counter(TOKEN_FETCHES, self.place.name), build.tasks)

    def describe(self, parent: Node, request: Request) -> None:
        config = self.settings
        url, timeout = config.token_url.partition("?")[0], duration_text(self._timeout)
        parent.add(self.key, {"token_url": url, "scope": list(config.scope), "timeout": timeout})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A token, the call, and after a 401 both again."""
        fetch = self._timeout
        first = fetch + inner.seconds
        return inner._replace(
            seconds=2 * first,
            calls=2 * (1 + inner.calls),
            unsent_seconds=first + fetch + inner.unsent_seconds,
            unsent_calls=2 + inner.calls,
        )


def _token_request(config: OAuth2Config) -> tuple[Headers, bytes]:
    form = {"grant_type": "client_credentials", **({"scope": " ".join(config.scope)} if config.scope else {})}
    headers = [(b"content-type", FORM), (b"accept", JSON), AGENT]
    secret = config.client_secret.get_secret_value()
    if config.client_auth == "post":
        form |= {"client_id": config.client_id, "client_secret": secret}
    else:  # RFC 6749, section 2.3.1
        credentials = f"{quote_plus(config.client_id)}:{quote_plus(secret)}"
        headers.append((b"authorization", b"Basic " + b64encode(credentials.encode())))
    return headers, urlencode(form | config.params).encode()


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


def with_own_credentials(upstream: Handler, proxy: ProxyConfig, plan: Plan) -> Handler:
    """A credential in a proxy's `request_headers` or `rewrite` is the gateway's, as an upstream's are."""
    written = (
        [] if plan.mode in DRILL else written_in(plan.config, proxy.upstream, proxy.new_path or "", _set_by(proxy))
    )
    own = OwnCredentials(fixed_among(_set_by(proxy)), written)
    return partial(call_with, own, upstream) if own else upstream
