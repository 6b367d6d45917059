"""`auth`: requires a JWT, an API key or a login, and gives the layers inside it the caller's claims."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.document import OperationDocument
from gateway.core.layer import DRILL, GIVEN_CLAIMS, Branch, Facts, Node, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.auth.access import Access
from gateway.features.auth.changes import auth_changes
from gateway.features.auth.config import ApiKeysConfig, AuthConfig, IssuerConfig
from gateway.features.auth.credentials import KEYS_UNAVAILABLE, TokenSources
from gateway.features.auth.revocation import Admission, InForce, Trust, Trusts
from gateway.features.auth.sharing import Sharing
from gateway.features.login.document import SCHEME
from gateway.features.login.layer import guard_of
from gateway.features.login.reasons import LOGIN_UNAVAILABLE
from gateway.features.login.storage import MAX_WAIT
from gateway.http.errors import BadStatus, ClientError
from gateway.http.messages import Handler, Request, Response, without
from gateway.http.query import without_parameter
from gateway.http.reasons import FORBIDDEN, UNAUTHORIZED, Reason
from gateway.http.watch import end_when
from gateway.model.plan import RouteLayer
from gateway.templates.expression import expression
from gateway.upstream.fetch import FETCH_TIMEOUT

if TYPE_CHECKING:
    from gateway.features.auth.tokens import Issuer


class AuthLayer(RouteLayer[AuthConfig]):
    key = "auth"
    reasons = (UNAUTHORIZED, FORBIDDEN, KEYS_UNAVAILABLE)
    off_in = DRILL  # tokens expire and keys are secret, so a drill takes the saved claims
    changes = staticmethod(auth_changes)

    def facts(self) -> Facts:
        """The roles are a guard of their own, so that a route which asks for more is as well guarded."""
        auth = self.settings
        guards: dict[str, object] = {"auth": auth.model_copy(update={"roles": ()})}
        guards |= {"auth.roles": frozenset(auth.roles)} if auth.roles else {}
        taken = [auth.api_keys.header] if auth.api_keys else []
        return Facts(
            requires_caller=[] if auth.optional else [self.key],
            guards=guards,
            secret_headers=taken,
            supplied=[("header", name) for name in taken],
        )

    def branches(self) -> Iterator[Branch]:
        auth = self.settings
        yield Branch("guard", "auth", lambda refusal: getattr(refusal, "kind", None) is UNAUTHORIZED)
        if auth.roles or any(each.claims for each in (auth, *(auth.issuers or ()))):
            name = "auth.roles" if auth.roles else "auth.claims"
            yield Branch("guard", name, lambda refusal: getattr(refusal, "kind", None) is FORBIDDEN)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        auth = self.settings
        check_key = self._key_checker(auth.api_keys) if auth.api_keys else None
        issuers = [self._issuer(each, build) for each in auth.issuers or [auth]] if auth.takes_tokens else []
        check_token, watch = self._token_checker(issuers) if issuers else None, self._watcher(issuers, build)
        challenges = ["Bearer"] * auth.takes_tokens + ([auth.api_keys.challenge] if auth.api_keys else [])
        login, access = guard_of(self.plan, build) if auth.login else None, self._access()
        sharing = Sharing(auth, self._written_headers())

        async def authenticated(request: Request) -> Response:
            key = check_key(request) if check_key else None
            may_pass = key is not None or auth.optional
            checked: Request | Response
            token, checked = await check_token(request, may_pass or auth.login) if check_token else (None, request)
            is_logged_in = False
            if login and isinstance(checked, Request) and not request.context.caller.has_token:
                checked = await login.check(access, challenges, checked, may_pass)
                is_logged_in = request.context.caller.has_token
            try:
                response = await inner(checked) if isinstance(checked, Request) else checked
            except BadStatus as error:  # a proxy's client still gets this response
                error.response.headers = sharing.headers(request, error.response.headers)
                raise
            if login and is_logged_in:
                login.watch(request, response)
            if not isinstance(response.body, bytes) and (key or token):
                watch(response, key, token)
            response.headers = sharing.headers(request, response.headers)
            return response

        def unless_given(request: Request) -> Awaitable[Response]:
            return authenticated(request) if request.claims is None else inner(request)

        return unless_given if self.plan.mode == "trace" else authenticated  # a trace may be given claims

    def _written_headers(self) -> Mapping[str, object] | None:
        route = self.route
        if route.proxy:
            return route.proxy.response_headers.set if route.proxy.response_headers else {}
        return route.headers if route.compose else None

    def _watcher(self, issuers: list["Issuer"], build: Build) -> Callable[[Response, bytes | None, bytes | None], None]:
        """The function ends a socket or an event stream once its key or its token would be refused."""
        if self.plan.mode == "stubbed":  # a test's claims have neither
            return lambda response, key, token: None
        keys, trusts = self.settings.api_keys, self.plan.once(Trusts)
        trust, in_force = Trust(keys.keys if keys else None, self._access(), issuers), build.service("auth", InForce)
        place = trusts.add(self.route.name, trust)
        build.on_commit(lambda: in_force.use(trusts))
        return lambda response, key, token: end_when(response, Admission(in_force, place, trust, key, token).has_ended)

    def _access(self) -> Access:
        """What the route requires of a key or a login."""
        auth = self.settings
        return Access(auth.roles, expression(auth.roles_claim), [*auth.claims.items()])

    def _key_checker(self, keys: ApiKeysConfig) -> Callable[[Request], bytes | None]:
        """The function sets the request's claims, and gives the key that they are from."""
        auth, access = self.settings, self._access()
        takes_only_keys = not (auth.takes_tokens or auth.login)
        takes_given = self.plan.mode == "stubbed" and takes_only_keys

        def check(request: Request) -> bytes | None:
            key, claims = keys.take(request), GIVEN_CLAIMS.get(request.context) if takes_given else None
            if claims is not None:  # this caller has a key in place of the token that a test sends
                request.headers = without(request.headers, {b"authorization"})
            elif key:
                claims = keys.claims_of(key)
            if claims is not None:
                if not access.allows(claims):
                    raise ClientError(FORBIDDEN, "The API key does not grant access to this route.")
                request.context.caller.claims = claims
            elif takes_only_keys and not auth.optional:
                raise keys.unauthorized(f"An API key is required, in the {keys.header} header.")
            return None if claims is None else key

        return check

    def _token_checker(
        self, issuers: list["Issuer"]
    ) -> Callable[[Request, bool], Awaitable[tuple[bytes | None, Request]]]:
        """The function sets the request's claims, in place of a key's, and gives the token and what to pass on."""
        from gateway.features.auth.tokens import as_if_signed, verify  # only a file with tokens loads cryptography

        auth, cors = self.settings, self.config.cors
        trusted_origins = cors.origin_pattern() if cors and cors.credentials else None
        sources = TokenSources(
            auth.query, auth.cookie, trusted_origins, auth.api_keys.header if auth.api_keys else None
        )
        is_stubbed = self.plan.mode == "stubbed"

        async def check(request: Request, optional: bool) -> tuple[bytes | None, Request]:
            token, passed_on = sources.find(request, optional)
            if token is not None:
                given = GIVEN_CLAIMS.get(request.context) if is_stubbed else None
                claims, issuer = await verify(token, issuers) if given is None else as_if_signed(given, issuers)
                issuer.access.check(claims)
                request.context.caller.claims, request.context.caller.has_token = claims, True
            return token, passed_on

        return check

    def _issuer(self, config: IssuerConfig, build: Build) -> "Issuer":
        from gateway.features.auth.keys import KeySet
        from gateway.features.auth.tokens import Issuer, no_keys, one_key, token_cache

        auth, url = self.settings, config.jwks_url
        if url is None:
            keys = one_key(config.key())
        elif self.plan.mode == "stubbed":
            keys = no_keys
        else:
            trusted = config.ca and config.ca.read_bytes()
            keys = build.keep(("keys", url, trusted), lambda: KeySet(url, config.tls(), build.tasks)).find
        claims = [*config.claims.items(), *(auth.claims.items() if auth.issuers else ())]
        access = Access(auth.roles, expression(config.roles_claim), claims)
        verified = build.keep("verified tokens", token_cache)
        return Issuer(config.names, keys, config.accepted, config.audience, config.leeway, access, verified)

    def describe(self, parent: Node, request: Request) -> Request:
        auth = self.settings
        if auth.issuers is None and auth.takes_tokens:
            node = parent.add_section(self.key, auth)
        else:
            node = parent.add(self.key, auth.model_dump(mode="json", exclude_unset=True, exclude={"issuers"}))
            for each in auth.issuers or ():
                node.add_section("issuer", each)
        if auth.api_keys:
            del node.values["api_keys"]
            node.add_section("api_keys", auth.api_keys).values["keys"] = len(auth.api_keys.keys)
            request = replace(request, headers=without(request.headers, auth.api_keys.fields))
        return replace(request, query=without_parameter(request.query, auth.query)) if auth.query else request

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        auth = self.settings
        if KEYS_UNAVAILABLE in self.fails_with(case):
            inner = inner.delayed(FETCH_TIMEOUT)
        if auth.login:
            inner = inner.delayed(min(MAX_WAIT, self.route.deadline or MAX_WAIT))
        if auth.api_keys and not auth.api_keys.keys:
            message = f"{auth.api_keys.file} lists no keys, so every key is refused"
            inner = inner.warning("no_api_keys", ("auth", "api_keys"), message, "add an entry from `gateway key NAME`")
        return inner

    def fails_with(self, case: Case) -> list[Reason]:
        auth, issuers = self.settings, self.settings.issuers or (self.settings,)
        may_forbid = bool(auth.roles or auth.cookie or auth.login or any(each.claims for each in (auth, *issuers)))
        unavailable = [KEYS_UNAVAILABLE] * any(each.jwks_url for each in issuers) + [LOGIN_UNAVAILABLE] * auth.login
        return [UNAUTHORIZED] + [FORBIDDEN] * may_forbid + unavailable

    def document(self, operation: OperationDocument) -> None:
        auth = self.settings
        schemes = {"bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}} if auth.takes_tokens else {}
        key_header = auth.api_keys and auth.api_keys.header
        for place, name in (("query", auth.query), ("cookie", auth.cookie), ("header", key_header)):
            if name:
                schemes[re.sub(r"[^\w.-]", "_", f"{place}.{name}")] = {"type": "apiKey", "in": place, "name": name}
        operation.security_schemes |= schemes
        names = [*schemes, *[SCHEME] * auth.login]
        operation.json["security"] = [*({name: []} for name in names), *([{}] if auth.optional else [])]

    def before_drill(self, request: Request) -> None:
        if keys := self.settings.api_keys:
            key, caller = keys.take(request), request.context.caller
            claims = keys.keys.claims_of(key) if key else None
            if key and claims is None:
                raise keys.unauthorized(f"the key in {keys.header} is not in {keys.file}")
            caller.claims = (caller.claims if self.settings.takes_tokens or self.settings.login else None) or claims

    def problems(self) -> Iterator[Problem]:
        if self.settings.login and self.config.login is None and not self.config.is_partial:
            yield ("auth", "login"), "this needs `login` at the top level, with the provider and the gateway's client"
        if (keys := self.settings.api_keys) is None:
            return
        route, templates = self.route, self.plan.facts(self.route).templates
        used: list[tuple[tuple[str, ...], str]] = [(("forward_headers",), name) for name in route.forward_headers]
        used += [(("rate_limit",), each.key[7:]) for each in route.rate_limits if each.key.startswith("header:")]
        used += [(at, read[1]) for at, reads in templates.items() for read in reads if read[:-1] == ("headers",)]
        for at, name in used:
            if name.lower().encode() in keys.fields:
                yield at, f"`auth` removes {keys.header} from the request; use the key's claims, such as `sub`"
