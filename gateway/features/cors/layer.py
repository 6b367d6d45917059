"""`cors`: cross-origin resource sharing, as the Fetch standard defines it. Our headers replace an upstream's."""

from gateway.core.build import Build
from gateway.features.cors.changes import cors_changes
from gateway.features.cors.config import CorsConfig
from gateway.http.errors import ClientLeft, error_response
from gateway.http.messages import Handler, Headers, Request, Response, header
from gateway.http.origins import IS_INVITED
from gateway.model.plan import EdgeLayer

_ALWAYS_EXPOSED = ("Gateway-Degraded", "X-Request-Id", "Retry-After", "Location")


class CorsLayer(EdgeLayer[CorsConfig]):
    key = "cors"
    changes = staticmethod(cors_changes)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        rules = _CorsRules(self.settings, sorted(self.plan.everywhere.exposed_headers))

        async def shared(request: Request) -> Response:
            preflight = is_preflight(request)
            if request.body and rules.invites(request):
                IS_INVITED.set(request.context, True)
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
    if request.method != "OPTIONS" or request.context.outcome.refusal is not None:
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

    def invites(self, request: Request) -> bool:
        """A browser adds cookies by itself, and Authorization unless it is a bearer token."""
        if not self._any_origin and not self._origins.fullmatch(header(request.headers, b"origin") or b""):
            return False
        scheme = (header(request.headers, b"authorization") or b"bearer").partition(b" ")[0]
        return self._credentials or (header(request.headers, b"cookie") is None and scheme.lower() == b"bearer")

    def headers(self, request: Request, response: Headers, preflight: bool) -> Headers:
        origin = header(request.headers, b"origin") or b""
        headers = [] if self._any_origin else [(b"vary", b"Origin")]
        if not self._any_origin and not self._origins.fullmatch(origin):
            return headers
        headers.append((b"access-control-allow-origin", b"*" if self._any_origin else origin))
        if self._credentials:
            headers.append((b"access-control-allow-credentials", b"true"))
        if not preflight:
            names = (
                sorted({name for name, _ in (*response, *request.context.added_headers)} - {b"set-cookie"})
                if self._lists_exposed
                else ()
            )
            return [*headers, (b"access-control-expose-headers", b", ".join((self._expose, *names)))]
        for kind, asked, allowed in ((b"methods", b"method", self._methods), (b"headers", b"headers", self._headers)):
            if value := header(request.headers, b"access-control-request-" + asked) if allowed is None else allowed:
                headers.append((b"access-control-allow-" + kind, value))
        return [*headers, (b"access-control-max-age", self._max_age)]
