"""`headers` and `oauth2`: what the gateway adds to every call to an upstream, to identify itself."""

from base64 import b64encode
from collections.abc import Awaitable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Literal, Self
from urllib.parse import quote_plus, urlencode, urlsplit

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, SecretStr, model_validator

from gateway.compose.parts import read_whole
from gateway.http.errors import BadStatus
from gateway.http.messages import (
    RESERVED,
    Context,
    Handler,
    Headers,
    Request,
    Response,
    new_request_id,
    spellings,
    without,
)
from gateway.layers.context import BuildContext
from gateway.layers.layer import DrillPhase, Node, Place, UpstreamLayer
from gateway.layers.worst_case import Case, WorstCase
from gateway.schema.types import FieldName, Many, Section, Text, checked, default, is_loopback
from gateway.templates.bodies import FORM, JSON
from gateway.upstream.credentials import CredentialsRefused, OwnCredentials, call_with, is_credential
from gateway.upstream.tokens import TokenSource
from gateway.upstream.transport import Address
from gateway.values import as_text

if TYPE_CHECKING:
    from gateway.config.upstream import UpstreamConfig

TOKEN_TIMEOUT = 5
"""Seconds for a token request, if the upstream has no timeout of its own."""
_MAX_TOKEN_RESPONSE = 2**20


def _fixed_value(value: SecretStr) -> None:
    text = value.get_secret_value()
    if "{{" in text:
        raise ValueError(
            "an upstream's headers are fixed; a template goes in a step's `headers` or a proxy's `request_headers`"
        )
    if not text.isprintable() or not text.strip():
        raise ValueError("a header's value is one line that is not empty")


def _sendable(name: str) -> None:
    if name.lower().encode() in RESERVED - {b"host"}:
        raise ValueError(f"{name} belongs to one connection, so only the gateway writes it")


def _token_url(url: str) -> None:
    if "@" in urlsplit(url).netloc:
        raise ValueError("a URL cannot hold credentials; set `client_id` and `client_secret`")
    Address.parse(url.partition("?")[0])


Secret = Annotated[
    SecretStr, BeforeValidator(lambda value: as_text(value) if isinstance(value, int | float) else value)
]
UpstreamHeaders = dict[Annotated[FieldName, checked(_sendable)], Annotated[Secret, checked(_fixed_value)]]


class OAuth2Config(Section):
    """Gets a bearer token for the upstream with the client-credentials grant."""

    token_url: Annotated[str, checked(_token_url)]
    """The token endpoint. It is called with the upstream's `timeout`, and its `tls` certificates."""
    client_id: Text
    """The gateway's id."""
    client_secret: Secret
    """Its secret."""
    scope: Many[str] = ()
    """The scopes to ask for."""
    params: Annotated[dict[str, Text], Field(repr=False)] = default({})
    """More form fields, such as `audience` or `resource`."""
    client_auth: Literal["basic", "post"] = "basic"
    """Whether the id and secret go in an Authorization header or in the form."""
    allow_http: bool = False
    """Accepts an `http://` token URL that is not loopback, as inside a mesh that encrypts it."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        address = Address.parse(self.token_url.partition("?")[0])
        if not (address.secure or self.allow_http or is_loopback(address.host)):
            raise ValueError(
                "an http:// `token_url` shows the secret and the token to the network; "
                "use https://, or set `allow_http: true` if that is meant"
            )
        return self


def has_credentials(upstream: "UpstreamConfig") -> bool:
    """Whether the gateway calls it in its own name."""
    return bool(upstream.oauth2 or OwnCredentials(upstream.fixed_headers()[1]).names)


def fixed_among(templates: Mapping[str, str | None]) -> Headers:
    """Those of a step's or a proxy's headers that are credentials, and the same for every caller."""
    fixed = [(name, text) for name, text in templates.items() if text and "{{" not in text]
    headers = [(name.lower().encode(), text.strip().encode()) for name, text in fixed]
    return [pair for pair in headers if is_credential(*pair)]


class _CredentialsLayer(UpstreamLayer[object]):
    def in_drill(self, phase: DrillPhase) -> Self | None:
        """Only real calls need credentials. A token server that is down has the effect of an upstream that is."""
        return self if phase == "fetch" else None


class HeadersLayer(_CredentialsLayer):
    key = "headers"

    @classmethod
    def read(cls, place: Place) -> object:
        return super().read(place) or None

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        host, fixed = self.upstream.fixed_headers()
        replaced = {twin for name, _ in fixed for twin in spellings(name)}

        async def identified(request: Request) -> Response:
            headers = without(request.headers, replaced) + fixed
            response = await inner(replace(request, headers=headers, host=host or request.host))
            if host and response.origin:  # its redirects and links name it by this host
                response.origin = response.origin._replace(authority=host.lower())
            return response

        own = OwnCredentials(fixed)
        return partial(call_with, own, identified) if own and not OAuth2Layer.read(self.place) else identified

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


class OAuth2Layer(_CredentialsLayer):
    key = "oauth2"

    @classmethod
    def read(cls, place: Place) -> object:
        return None if place.section.mock else super().read(place)

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        tokens = build.upstreams[self.place.name].keep(self.key, lambda: self._token_source(build))

        assert self.upstream.oauth2 is not None
        fixed, secret = self.upstream.fixed_headers()[1], self.upstream.oauth2.client_secret.get_secret_value()

        @lru_cache(maxsize=2)
        def credentials(token: bytes) -> OwnCredentials:
            return OwnCredentials([*fixed, (b"authorization", token)], [secret.encode()])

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

    def _token_source(self, build: BuildContext) -> TokenSource:
        config = self.upstream.oauth2
        assert config is not None
        url, timeout = urlsplit(config.token_url), self.upstream.timeout or TOKEN_TIMEOUT
        server = build.upstreams[self.place.name].other_server("token server", f"{url.scheme}://{url.netloc}")
        headers, form = _token_request(config)

        async def read(response: Response) -> None:
            response.value = await read_whole(response, _MAX_TOKEN_RESPONSE)

        async def request_token() -> Response:
            target, context = (url.path.encode() or b"/", url.query.encode()), Context(new_request_id())
            return await server(Request("POST", *target, headers, form, context, timeout=timeout, reader=read))

        return TokenSource(self.place.name, request_token, build.counter(self.place.name))

    def describe(self, parent: Node, request: Request) -> None:
        config = self.upstream.oauth2
        assert config is not None
        parent.add(self.key, {"token_url": config.token_url.partition("?")[0], "scope": list(config.scope)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A token, the call, and after a 401 both again."""
        fetch = self.upstream.timeout or TOKEN_TIMEOUT
        first = fetch + inner.seconds
        return inner._replace(
            seconds=2 * first,
            calls=2 * (1 + inner.calls),
            unsent_seconds=first + fetch + inner.unsent_seconds,
            unsent_calls=2 + inner.calls,
        )


def _token_request(config: OAuth2Config) -> tuple[Headers, bytes]:
    form = {"grant_type": "client_credentials", **({"scope": " ".join(config.scope)} if config.scope else {})}
    headers = [(b"content-type", FORM), (b"accept", JSON)]
    secret = config.client_secret.get_secret_value()
    if config.client_auth == "post":
        form |= {"client_id": config.client_id, "client_secret": secret}
    else:  # RFC 6749, section 2.3.1
        credentials = f"{quote_plus(config.client_id)}:{quote_plus(secret)}"
        headers.append((b"authorization", b"Basic " + b64encode(credentials.encode())))
    return headers, urlencode(form | config.params).encode()
