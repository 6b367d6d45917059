"""The upstream's side of `idempotency` and `undo`. It sees every write, from a proxy, a step or a Python function."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.features.credentials.layer import has_credentials
from gateway.features.writes.log import RECOVERY, WRITES
from gateway.features.writes.recovery_layer import needs_journal
from gateway.http.caller import Caller, credentials_in
from gateway.http.cookies import cookie_texts, without_cookies
from gateway.http.messages import SAFE, Handler, Request, Response, digest, header, without
from gateway.model.plan import Plan, UpstreamLayer

_CHURNING_COOKIE = re.compile(r"_ga(_\w+)?|_gid|_gat\w*|_dd_s|__cf_bm|AWSALB\w*")
"""Analytics and balancers rewrite these between a request and its retry, and no upstream knows a user by them."""


class WriteKeyLayer(UpstreamLayer[bool]):
    """Chooses the Idempotency-Key of each write. It is outside the retry, so attempts share it.

    On a route that records its writes, each gets a key of its own. And an upstream that cannot see who asks would
    answer one caller's key with another's response, so there the client's key is replaced by one for that caller.
    """

    key = "writes"
    is_always_on = True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        name, upstream = self.place.name, self.upstream
        identifies_itself = bool(has_credentials(upstream) or upstream.tls.cert or upstream.policies)
        built_on_the_clients = self.plan.once(_steps_that_read_the_key)

        def key_for(request: Request) -> bytes | None:
            """None keeps what the request has."""
            context, key = request.context, header(request.headers, b"idempotency-key")
            if RECOVERY.get(context) is not None:
                return None
            if key is not None:
                is_clients = key == header(context.caller.headers, b"idempotency-key")
                if not (is_clients or (context.route, request.step) in built_on_the_clients):
                    return None
                if not identifies_itself and _shows_caller(request):
                    return None
            if (writes := WRITES.get(context)) is not None:
                return writes.key_for(name, request)
            return key and _for_caller(key, context.caller)

        def keyed(request: Request) -> Awaitable[Response]:
            if request.method not in SAFE and not request.only_reads and (key := key_for(request)):
                others = without(request.headers, {b"idempotency-key"})
                request = replace(request, headers=[*others, (b"idempotency-key", key)])
            return inner(request)

        return keyed


def _steps_that_read_the_key(plan: Plan) -> set[tuple[str, str]]:
    """Each route and step whose headers are made from the client's Idempotency-Key."""
    steps = ((route, name, step) for route in plan.config.routes for name, step in (route.compose or {}).items())
    key = ("headers", "idempotency-key")
    return {(route.name, name) for route, name, step in steps if key in step.reads.get("headers", ())}


def _shows_caller(call: Request) -> bool:
    """Whether the call carries all that tells its client from others."""
    context, sent = call.context, credentials_in(call.headers)
    if context.caller.has_token:  # a step or a proxy may have put the gateway's own in its place
        token = (header(call.headers, b"authorization") or b"").rpartition(b" ")[2]
        return bool(token) and any(token in value for _, value in credentials_in(context.caller.headers))
    return context.caller.claims is None and all(pair in sent for pair in credentials_in(context.caller.headers))


def _for_caller(key: bytes, caller: Caller) -> bytes:
    """Cookies count beside Authorization, which may be one for a whole site."""
    credentials = caller.credentials
    if header(credentials, b"authorization") is not None:
        churning = filter(_CHURNING_COOKIE.fullmatch, cookie_texts(credentials))
        credentials = without_cookies(credentials, {name.encode() for name in churning})
    return digest(caller.account, credentials, key)[:16].hex().encode()


class WriteLogLayer(UpstreamLayer[bool]):
    """Records each attempt. It is inside the retry, since any one attempt can leave a doubt."""

    key = "writes"
    is_always_on = True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        name, deduplicates, has_policies = self.place.name, self.upstream.deduplicates, bool(self.upstream.policies)

        async def recorded(request: Request) -> Response:
            if (writes := WRITES.get(request.context)) is not None:
                call = await writes.begin(name, request, deduplicates=deduplicates, has_policies=has_policies)
                note: Callable[..., None] = partial(writes.end, call)
            elif (attempts := RECOVERY.get(request.context)) is not None:
                note = attempts.end
            else:
                return await inner(request)
            try:
                response = await inner(replace(request, is_recorded=True))
            except BaseException as error:
                note(error, was_sent=bool(request.tried))
                raise
            note(response, was_sent=bool(request.tried))
            return response

        if not needs_journal(self.plan, build):
            return inner
        return lambda request: inner(request) if request.is_safe else recorded(request)
