"""The settings of login."""

import re
import ssl
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from gateway.core.types import Duration, File, Many, Secret, Section, Text, Wait, checked, default, is_loopback
from gateway.features.pool.config import require_tls
from gateway.upstream.fetch import client_tls

METHODS = {"login": "GET", "callback": "GET", "user": "GET", "logout": "POST", "backchannel-logout": "POST"}
DISCOVERY = "/.well-known/openid-configuration"
_OWN_PARAMS = frozenset(
    {"response_type", "response_mode", "client_id", "redirect_uri", "scope"}
    | {"state", "nonce", "code_challenge", "code_challenge_method"}
)


def is_confidential(url: str) -> bool:
    """Whether the network can neither read nor alter what is sent there."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def _base_url(url: str) -> None:
    if not re.fullmatch(r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[\w.~%:@+=-]+)*/?", url, re.ASCII):
        raise ValueError("expected an https URL with no query, such as https://shop.example")
    if not is_confidential(url):
        raise ValueError("http would show logins to the network, so it is only for loopback; use https")
    if url.endswith(DISCOVERY):
        raise ValueError(f"this is the discovery document; leave out {DISCOVERY}")


def _prefix(prefix: str) -> None:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)+", prefix, re.ASCII):
        raise ValueError("expected a path such as /auth, with no / at its end")


def _scopes(written: tuple[str, ...]) -> tuple[str, ...]:
    scopes = " ".join(written).split()
    if any("," in scope for scope in scopes):
        raise ValueError("scopes have spaces between them, and no commas")
    return tuple(dict.fromkeys(["openid", *scopes]))


def _params(params: dict[str, str]) -> None:
    if own := sorted(_OWN_PARAMS & params.keys()):
        raise ValueError(f"the gateway sets {own[0]} itself; remove it")


def _is_given(secret: SecretStr) -> None:
    if not secret.get_secret_value():
        raise ValueError("it cannot be empty; if it comes from a variable, set that")


class LoginConfig(Section):
    """Logs browsers in at an OpenID Connect provider, for the routes that have `auth: {login: true}`."""

    issuer: Annotated[str, checked(_base_url)]
    """The provider, exactly as its tokens' `iss` names it. Its endpoints come from its discovery document."""
    client_id: Annotated[Text, Field(min_length=1)]
    """The gateway's id at the provider."""
    client_secret: Annotated[Secret, checked(_is_given)]
    """Its secret."""
    url: Annotated[str, checked(_base_url), AfterValidator(lambda url: url.removesuffix("/"))]
    """Where browsers reach the gateway. It may be http only on loopback."""
    scope: Annotated[Many[str], AfterValidator(_scopes)] = ("openid", "profile")
    """The scopes to ask for. `openid` is always one. Many providers give a refresh token only for `offline_access`."""
    params: Annotated[dict[str, Text], checked(_params)] = default({})
    """More parameters for the authorization request, such as `audience` or `prompt`."""
    prefix: Annotated[str, checked(_prefix)] = "/auth"
    """Where login's own routes are."""
    idle: Duration = default("8h")
    """A login that is not used for this long ends."""
    max_age: Duration = default("7d")
    """A login ends at this age, however much it is used."""
    end_session: bool = False
    """Logout also sends the browser to end its session at the provider, which must allow a return to `url` + `/`."""
    leeway: Wait = default("30s")
    """How far the provider's clock may differ."""
    ca: File | None = None
    """Certificates to trust for the provider, in PEM, in place of the system's."""

    @property
    def is_secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def origin(self) -> str:
        """As a browser writes it."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.lower()}".removesuffix(":443" if self.is_secure else ":80")

    @property
    def base_path(self) -> str:
        """What a proxy in front takes off each path."""
        return urlsplit(self.url).path

    @property
    def paths(self) -> list[str]:
        """Those of login's own routes."""
        return [f"{self.prefix}/{name}" for name in METHODS]

    def url_of(self, route: str) -> str:
        return f"{self.url}{self.prefix}/{route}"

    def tls(self) -> ssl.SSLContext | None:
        return client_tls(self.ca) if self.ca else None

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.ca and not self.issuer.startswith("https:"):
            raise ValueError("`ca` needs an https `issuer`")
        if "idle" in self.model_fields_set and self.idle > self.max_age:
            raise ValueError("every login would end at `max_age` first; lower `idle`, or raise `max_age`")
        require_tls(self.tls)
        return self
