"""A response that depends on who asks says so, or a CDN in front would give it to the next caller."""

from typing import NamedTuple

from gateway.core.build import Build
from gateway.features.credentials.screening import CLIENT_CREDENTIALS, is_credential
from gateway.http.messages import Handler, Request, Response, header, tokens
from gateway.http.reuse import Reuse, made_private, restricted
from gateway.model.plan import Place, RouteLayer
from gateway.model.route import RouteConfig
from gateway.templates.needs import Read
from gateway.templates.scope import as_headers
from gateway.templates.template import Template

_DO_NOT_SHAPE_IT = (("require",), ("purge",), ("cache", "tags"), ("proxy", "request_headers"))
"""A requirement only refuses. A proxy's upstream says in Vary which of its request's headers count."""


class _Inputs(NamedTuple):
    """What a response is made from, beside its URL."""

    claims: bool
    headers: frozenset[bytes]
    derived: frozenset[bytes]
    """The headers that a proxy makes from the request. A CDN never sees them, so it cannot vary by them."""


class PersonalLayer(RouteLayer[_Inputs]):
    """It is outside the route's cache, whose own key keeps callers apart."""

    key = "personal"

    @classmethod
    def read(cls, place: Place) -> _Inputs | None:
        route = place.section
        reads = {
            read
            for keys, reads in place.plan.facts(route).templates.items()
            if keys not in _DO_NOT_SHAPE_IT
            for read in as_headers(reads)
        }
        reads |= {("headers", name.lower()) for name in route.forward_headers}
        if route.uses_python:
            reads.add(())
        steps = (route.compose or {}).values()
        called = [name for step in steps for name in (step.upstream, step.secondary) if name]
        if any(side.policies for name in called for side in place.plan.config.side_configs(name)):
            reads.add(("claims",))  # a policy may add to a call from them
        claims = route.auth is not None and any(read[:1] in ((), ("claims",)) for read in reads)
        inputs = _Inputs(claims, _headers_among(reads), _derived_headers(route))
        return inputs if any(inputs) else None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        reads_claims, varies, derived = self.settings
        credentials = frozenset(filter(is_credential, varies))
        varying = Reuse(vary=varies)

        async def marked(request: Request) -> Response:
            response = await inner(request)
            is_personal = (
                (reads_claims and request.context.caller.claims is not None)
                or (credentials and not credentials.isdisjoint(dict(request.headers)))
                or (derived and not derived.isdisjoint(tokens(header(response.headers, b"vary"))))
            )
            response.headers = restricted(made_private(response.headers) if is_personal else response.headers, varying)
            return response

        return marked


def _headers_among(reads: set[Read]) -> frozenset[bytes]:
    """What reads them all is taken to read the credentials. Host is in every cache's key."""
    named = {read[1].encode() for read in reads if read[:1] == ("headers",) and len(read) > 1}
    return frozenset(named | (CLIENT_CREDENTIALS if reads & {(), ("headers",)} else set())) - {b"host"}


def _derived_headers(route: RouteConfig) -> frozenset[bytes]:
    rules = route.proxy.request_headers if route.proxy else None
    return frozenset(
        name.lower().encode()
        for name, source in (rules.set.items() if rules else ())
        if any(read[:1] in ((), ("claims",), ("headers",)) for read in as_headers(Template(source).reads))
    )
