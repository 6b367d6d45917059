"""`cors`: cross-origin resource sharing, as the Fetch standard defines it. Our headers replace an upstream's."""

import re
from typing import Annotated, Self

from pydantic import model_validator

from gateway.http.errors import ClientLeft, error_response
from gateway.http.messages import Handler, Headers, Request, Response, header
from gateway.http.wildcards import wildcard_pattern
from gateway.layers.context import BuildContext
from gateway.layers.layer import EdgeLayer
from gateway.schema.types import FieldNameOrAny, Many, MethodOrAny, Section, Wait, checked, default

_ALWAYS_EXPOSED = ("Gateway-Degraded", "X-Request-Id", "Retry-After", "Location")


def _origin(origin: str) -> None:
    if not re.fullmatch(r"\*|[a-z][\w+.-]*://[\w*.:\[\]-]+", origin, re.ASCII):
        raise ValueError("expected * or an origin with no path, such as https://app.test or https://*.app.test")


class CorsConfig(Section):
    """Lets pages on other origins call the gateway."""

    origins: Many[Annotated[str, checked(_origin)]] = ("*",)
    """The origins that may."""
    methods: Many[MethodOrAny] | None = None
    """The methods that they may use. By default, and with `*`, any."""
    headers: Many[FieldNameOrAny] | None = None
    """The headers that they may send. By default, and with `*`, any."""
    expose: Many[FieldNameOrAny] = ()
    """Headers that they may read, beside Gateway-Degraded, X-Request-Id, Retry-After, Location and the RateLimit
    headers. `*` is all."""
    credentials: bool = False
    """Whether they may send cookies."""
    max_age: Wait = default("10m")
    """How long a browser may cache the response to a preflight."""

    def origin_pattern(self) -> re.Pattern[bytes]:
        """Matches the listed origins as a browser writes them, which is without a default port."""
        origins = (re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each.lower()) for each in self.origins)
        return re.compile("|".join(wildcard_pattern(each.split("*"), r"[\w.-]") for each in origins).encode())

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.credentials and "*" in self.origins:
            raise ValueError("with credentials, list the origins: * would let any site act as the user")
        return self


class CorsLayer(EdgeLayer[CorsConfig]):
    key = "cors"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        routes = build.config.routes
        exposed = ["RateLimit", "RateLimit-Policy"] if any(route.rate_limit for route in routes) else []
        exposed += ["ETag"] if any(route.etag for route in routes) else []
        exposed += ["Idempotent-Replayed"] if any(route.idempotency for route in routes) else []
        rules = _CorsRules(self.settings, exposed)

        async def shared(request: Request) -> Response:
            preflight = is_preflight(request)
            try:
                # A preflight needs no credentials, and calls no upstream.
                response = Response(204, []) if preflight else await inner(request)
            except ClientLeft:
                raise
            except Exception as error:  # a page must be able to read an error too
                response = error_response(error, request.context)
            own = [pair for pair in response.headers if not pair[0].startswith(b"access-control-")]
            response.headers = own + rules.headers(request, own, preflight)
            return response

        return shared


def is_preflight(request: Request) -> bool:
    if request.method != "OPTIONS" or request.context.refusal is not None:
        return False
    return all(header(request.headers, name) is not None for name in (b"origin", b"access-control-request-method"))


def _listed(names: tuple[str, ...] | None) -> bytes | None:
    """None allows whatever is asked for. A browser takes `*` literally with credentials, and never as Authorization."""
    return None if names is None or "*" in names else ", ".join(names).encode()


class _CorsRules:
    def __init__(self, config: CorsConfig, also_exposed: list[str]) -> None:
        self._any_origin = "*" in config.origins
        self._origins = config.origin_pattern()
        self._methods = _listed(config.methods)
        self._headers = _listed(config.headers)
        self._lists_exposed = config.credentials and "*" in config.expose
        self._expose = ", ".join((*_ALWAYS_EXPOSED, *also_exposed, *config.expose)).encode()
        self._credentials = config.credentials
        self._max_age = b"%d" % config.max_age

    def headers(self, request: Request, response: Headers, preflight: bool) -> Headers:
        origin = header(request.headers, b"origin") or b""
        headers = [] if self._any_origin else [(b"vary", b"Origin")]
        if not self._any_origin and not self._origins.fullmatch(origin):
            return headers
        headers.append((b"access-control-allow-origin", b"*" if self._any_origin else origin))
        if self._credentials:
            headers.append((b"access-control-allow-credentials", b"true"))
        if not preflight:
            names = sorted({name for name, _ in response} - {b"set-cookie"}) if self._lists_exposed else ()
            return [*headers, (b"access-control-expose-headers", b", ".join((self._expose, *names)))]
        for kind, asked, allowed in ((b"methods", b"method", self._methods), (b"headers", b"headers", self._headers)):
            if value := header(request.headers, b"access-control-request-" + asked) if allowed is None else allowed:
                headers.append((b"access-control-allow-" + kind, value))
        return [*headers, (b"access-control-max-age", self._max_age)]
