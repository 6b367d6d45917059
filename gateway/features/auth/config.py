"""The settings of auth."""

import re
import ssl
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from gateway.core.changes import Opaque
from gateway.core.types import (
    File,
    HeaderName,
    Many,
    Secret,
    Section,
    Selector,
    Text,
    Wait,
    checked,
    default,
    is_loopback,
)
from gateway.features.auth.access import is_scope
from gateway.features.auth.api_keys import ApiKeys, read_keys
from gateway.features.pool.config import ClientTlsConfig, require_tls
from gateway.http.caller import Claims
from gateway.http.errors import ClientError
from gateway.http.messages import TOKEN, Request, header, spellings, without
from gateway.http.reasons import UNAUTHORIZED
from gateway.templates.expression import expression
from gateway.templates.functions.times import NOW


def _only_claims(source: str) -> None:
    if (NOW,) in expression(source).reads:
        raise ValueError("this reads only the claims, and not now(); put a condition on the time in `require`")


class ApiKeysConfig(Section):
    """Accepts API keys, each with claims as a token has."""

    file: File
    """The keys' hashes and claims. `gateway key NAME` prints an entry. A reload reads it again."""
    header: HeaderName = "X-Api-Key"
    """The header that carries the key. It is not passed on."""

    @property
    def compared(self) -> dict[str, object]:
        return {"file": Opaque(self.keys)}

    @cached_property
    def keys(self) -> ApiKeys:
        return read_keys(self.file)

    @cached_property
    def fields(self) -> set[bytes]:
        """The header's name in each spelling that an upstream might read."""
        return spellings(self.header.lower().encode())

    def take(self, request: Request) -> bytes:
        """Remove the key from the request itself, so that no layer, inner or outer, can pass it on or record it."""
        key = header(request.headers, self.header.lower().encode()) or b""
        request.headers = without(request.headers, self.fields)
        return key[7:].strip() if key[:7].lower() == b"bearer " else key

    def claims_of(self, key: bytes) -> Claims:
        """Raises ClientError."""
        if (claims := self.keys.claims_of(key)) is None:
            raise self.unauthorized("The API key is not valid.")
        return claims

    @property
    def challenge(self) -> str:
        """RFC 9110, section 15.5.2 requires one."""
        return f'ApiKey header="{self.header}"'

    def unauthorized(self, detail: str) -> ClientError:
        return ClientError(UNAUTHORIZED, detail, headers=[(b"www-authenticate", self.challenge.encode())])

    @model_validator(mode="after")
    def _loads(self) -> Self:
        _ = self.keys
        return self


Algorithm = Literal[
    "HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def _http_url(url: str) -> None:
    if not re.fullmatch(r"https?://([^\s/]*@)?([\w.-]+|\[[\w:.]+\])(:\d{1,5})?([/?][!-~]*)?", url, re.ASCII):
        raise ValueError("expected an http or https URL")
    if url.endswith("/.well-known/openid-configuration"):
        raise ValueError("this is the issuer's discovery document; give the `jwks_uri` that it lists")


def _name(name: str) -> None:
    if not re.fullmatch(TOKEN, name):
        raise ValueError("expected a name, such as access_token")


def _not_joined(value: object) -> object:
    if isinstance(value, str) and "," in value:
        raise ValueError('several values go in a list, as in [a, b]; one that has a comma is written ["a,b"]')
    return value


def _not_blank(values: tuple[str, ...]) -> None:
    if not all(value.strip() for value in values):
        raise ValueError("a value cannot be empty; if it comes from a variable, set that")


def _one_scope_each(key: str, values: tuple[str, ...]) -> None:
    if any(" " in value for value in values):
        raise ValueError(f"a scope has no spaces, so no token would pass `{key}`; several go in a list, as in [a, b]")


ANY_ISSUER = "any"
_NOT_ONLY_FOR_TOKENS = frozenset({"api_keys", "login", "roles", "roles_claim", "claims", "optional"})


Names = Annotated[Many[Text], BeforeValidator(_not_joined), checked(_not_blank)]

Values = Annotated[Many[Text], Field(min_length=1), BeforeValidator(_not_joined), checked(_not_blank)]


class IssuerConfig(Section):
    """One of several issuers: its keys, and what its tokens must say."""

    secret: Secret | None = None
    """The shared secret of an HS algorithm: 32 bytes or more."""
    public_key: File | None = None
    """The issuer's public key or X.509 certificate, in PEM."""
    jwks_url: Annotated[str, checked(_http_url)] | None = Field(default=None, repr=False)
    """Where the issuer publishes its keys. It needs `issuer`."""
    allow_http: bool = False
    """Accepts an `http://` `jwks_url` that is not loopback. Whoever can alter that traffic can forge tokens."""
    ca: File | None = None
    """Certificates to trust for `jwks_url`, in PEM, in place of the system's."""
    algorithms: Annotated[Many[Algorithm], Field(min_length=1)] | None = None
    """The algorithms to accept. By default HS256 with a secret, and otherwise RS256."""
    issuer: Values | None = None
    """`iss` must be one of these. `any` accepts every token that the keys signed."""
    audience: Values | None = None
    """`aud` must name one of these. Without it, a token that names any audience is refused."""
    claims: dict[str, Values] = default({})
    """Each of these claims must have one of its values, as in `{client_id: app1}`, or the response is 403."""
    roles_claim: Annotated[Selector, checked(_only_claims)] = "roles"
    """Where the roles are, as a JMESPath expression over the claims, such as `realm_access.roles` or `scope`."""
    leeway: Wait = default("5s")
    """How far the issuer's clock may differ."""

    @property
    def accepted(self) -> tuple[str, ...]:
        return self.algorithms or (("HS256",) if self.secret else ("RS256",))

    @property
    def names(self) -> tuple[str, ...] | None:
        """What `iss` may be, or None for anything."""
        return None if self.issuer == (ANY_ISSUER,) else self.issuer

    @property
    def implied(self) -> dict[str, Any]:
        public_url = {"jwks_url": re.sub(r"//[^/]*@", "//", self.jwks_url)} if self.jwks_url else {}
        return {"algorithms": self.accepted} | public_url

    def tls(self) -> ssl.SSLContext | None:
        return ClientTlsConfig.model_construct(ca=self.ca).context() if self.ca else None

    def key(self) -> Any:
        """The one key, when it does not come from a key set."""
        from gateway.features.auth.keys import load_key  # cryptography takes 9 MiB, so only a file with auth loads it

        secret = self.secret.get_secret_value() if self.secret else ""
        return load_key(self.public_key.read_bytes() if self.public_key else secret, self.accepted)

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        self._check_keys()
        self._check_claims()
        return self

    def _check_claims(self) -> None:
        if {ANY_ISSUER, "*"}.intersection(self.names or ()):
            raise ValueError("list each issuer by name, or write `issuer: any` alone to accept all")
        for name, values in self.claims.items():
            if is_scope(name):
                _one_scope_each(f"claims.{name}", values)

    def _check_keys(self) -> None:
        if sum(source is not None for source in (self.secret, self.public_key, self.jwks_url)) != 1:
            raise ValueError("auth needs exactly one of secret, public_key or jwks_url")
        if any(name.startswith("HS") != (self.secret is not None) for name in self.accepted):
            raise ValueError("a secret goes with the HS algorithms, and a public key with the others")
        if self.secret is not None and len(self.secret.get_secret_value().encode()) < 32:
            raise ValueError("a secret needs 32 bytes or more")  # RFC 7518, section 3.2
        if self.ca and not (self.jwks_url or "").startswith("https:"):
            raise ValueError("`ca` needs an https `jwks_url`; the certificate that signs tokens goes in `public_key`")
        require_tls(self.tls)
        if self.jwks_url is None:
            self.key()
        else:
            self._check_key_set(self.jwks_url)

    def _check_key_set(self, url: str) -> None:
        if url.startswith("http:") and not (self.allow_http or is_loopback(urlsplit(url).hostname or "")):
            raise ValueError(
                "whoever can alter an http `jwks_url`'s traffic can forge tokens; "
                "use https, or add `allow_http: true` if that network is trusted"
            )
        if self.issuer is None:
            raise ValueError(
                "`jwks_url` needs `issuer`, since a provider may sign for all of its tenants with the same keys; "
                "give the `iss` of your tokens, or write `issuer: any`"
            )


class AuthConfig(IssuerConfig):
    """Requires a JWT as a bearer token, an API key or a login, and gives templates its `claims`."""

    issuers: Annotated[tuple[IssuerConfig, ...], Field(min_length=1)] | None = None
    """Issuers with keys of their own, in place of the settings above. Only `claims` may also be set for all."""
    api_keys: ApiKeysConfig | None = None
    login: bool = False
    """Accepts a browser that has logged in, as the top-level `login` sets up. A bearer token comes before it."""
    roles: Names = ()
    """The token, key or login must grant all of these, or the response is 403."""
    optional: bool = False
    """Lets a request with no credential pass, with null `claims`. It cannot stand beside `roles` or `claims`."""
    query: Annotated[str, checked(_name)] | None = None
    """A query parameter that may carry the token. It is not passed on."""
    cookie: Annotated[str, checked(_name)] | None = None
    """A cookie that may carry the token. It is not passed on."""

    @property
    def compared(self) -> dict[str, object]:
        by_name = {", ".join(sorted(each.issuer or ())): each for each in self.issuers or ()}
        return {"issuers": by_name or None}

    @property
    def takes_tokens(self) -> bool:
        has_keys = any((self.secret, self.public_key, self.jwks_url, self.issuers))
        return has_keys or not (self.api_keys or self.login)

    @property
    def has_several_sources(self) -> bool:
        """Whether two callers could have the same `sub`."""
        return bool(self.issuers) or sum((self.takes_tokens, self.api_keys is not None, self.login)) > 1

    def _check_claims(self) -> None:
        super()._check_claims()
        issuers = (self, *(self.issuers or ()))
        if self.optional and (self.roles or any(each.claims for each in issuers)):
            key = "roles" if self.roles else "claims"
            raise ValueError(
                f"with `optional` a request with no token passes, so `{key}` keeps nobody out; "
                f"remove `optional` to guard the route, or `{key}` to leave it open"
            )
        if all(
            re.fullmatch(r"[\w.]+", each.roles_claim) and is_scope(each.roles_claim) for each in self.issuers or [self]
        ):
            _one_scope_each("roles", self.roles)

    def _check_keys(self) -> None:
        if not self.takes_tokens:
            if stray := sorted(self.model_fields_set - _NOT_ONLY_FOR_TOKENS):
                raise ValueError(f"{', '.join(stray)} can only be used for tokens; set secret, public_key or jwks_url")
            return
        if self.api_keys and self.api_keys.header.lower() == "authorization":
            raise ValueError("tokens come in Authorization, so `api_keys` needs another `header`")
        if self.issuers is None:
            super()._check_keys()
            if self.api_keys and self.issuer is None:
                raise ValueError(
                    "a token with no `iss` would pass for the API key that has its `sub`; "
                    "give the `issuer` of your tokens, or write `issuer: any` if no `sub` is used by both"
                )
            return
        for_all = {"claims", "roles_claim"} if self.login else {"claims"}  # a login's roles have no other place
        if stray := sorted(self.model_fields_set & IssuerConfig.model_fields.keys() - for_all):
            raise ValueError(f"with `issuers`, {', '.join(stray)} must be set in each of them")
        names = [name for each in self.issuers for name in each.issuer or ()]
        if not all(each.names for each in self.issuers) or len(set(names)) < len(names):
            raise ValueError("each of `issuers` needs an `issuer` of its own, since a token's `iss` picks its keys")
