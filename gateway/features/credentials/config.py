"""The settings of credentials."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from gateway.core.types import Duration, FieldName, Many, Section, Text, checked, default, is_loopback
from gateway.http.messages import (
    RESERVED,
)
from gateway.upstream.transport import Address
from gateway.values import as_text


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
    """The token endpoint. It is called with the upstream's `tls` certificates."""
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
    timeout: Duration | None = None
    """For a token request. By default 5s, or the upstream's `timeout` if that is longer."""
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
