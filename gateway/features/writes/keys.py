"""Whose key a request has, and what a request is told if its key is taken."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from hashlib import blake2b, sha256
from typing import Any, NamedTuple

from gateway.features.writes.config import IdempotencyConfig
from gateway.features.writes.journal import Journal
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RETRY_SOON
from gateway.features.writes.record import VERSION, Record
from gateway.features.writes.routes import Scope
from gateway.features.writes.vault import Vault
from gateway.http.caller import CREDENTIAL, RENEWED_CLAIMS, Caller, claim
from gateway.http.causes import NOTES_CAUSES, drop_cause
from gateway.http.cookies import cookie_texts
from gateway.http.errors import BadStatus, ClientError
from gateway.http.forms import boundary_of
from gateway.http.messages import ANONYMOUS, Request, Response, digest, header
from gateway.http.reasons import BAD_REQUEST, Reason
from gateway.http.spool import Spooled
from gateway.templates.needs import Read

IDEMPOTENCY_CONFLICT = Reason("idempotency_conflict", 409, "A request with this key is still being handled.")
OTHER_REQUEST = IDEMPOTENCY_CONFLICT._replace(status=422, detail="This key was used for a different request.")
_KEY = re.compile(rb'"([ !#-~]{1,255})"|([!#-~]{1,255})')
_VARIES_BY_ATTEMPT = re.compile(
    rb"^(accept|content|sec|cf|x-forwarded|cloudfront|x-stainless|amz-sdk)(-|$)|^(origin|date|idempotency-key)$"
    rb"|retry|attempt|[cx]srf|trace|timestamp|nonce|signature|request[-_]?id"
)
_PORT = re.compile(rb":\d+$")
_is_credential = lru_cache(maxsize=256)(CREDENTIAL.search)
_SMALL_BODY = 4096
_UNGUESSABLE = 20
"""Characters. A counter, a word or a time in milliseconds has fewer, and a UUID more."""
_OTHER_CALLER = "This key was used with other credentials or headers."
_OTHER_STRANGER = (
    "This key was used from another address, or with other headers. Send a random key, such as a UUID, for each write."
)


def key_of(request: Request, config: IdempotencyConfig) -> bytes | None:
    written = header(request.headers, b"idempotency-key")
    if written is None and not config.required:
        return None
    if (key := _KEY.fullmatch(written or b"")) is None:
        raise ClientError(BAD_REQUEST, "This request needs one Idempotency-Key of up to 255 ASCII characters.")
    return key[1] or key[2]


class KeyedRoute(NamedTuple):
    name: str
    scope: Scope
    reads: set[Read]
    forward_headers: Collection[str]
    is_proxied: bool
    uses_python: bool
    has_replicas: bool
    sends_new_values: bool
    """Whether a retry's writes may differ by `uuid()` or `now()`. An upstream refuses one key with two bodies."""


class Keys:
    """One route's keys. A key belongs to the account that `auth` has verified, and all other callers share theirs.

    So a retry with a renewed credential meets its first request, and does not write again. It is given the response
    only if it shows the same proof.
    """

    def __init__(self, route: KeyedRoute, config: IdempotencyConfig, journal: Journal) -> None:
        self._name, self._scope, self._ttl = route.name, route.scope, config.ttl
        self._journal, self._is_proxied, self._max_response = journal, route.is_proxied, config.max_response
        reads, self._renews_keys = route.reads, route.sends_new_values
        self._claims = sorted({read[1] for read in reads if read[:-1] == ("claims",)} - RENEWED_CLAIMS)
        ignored = {name.lower().encode() for name in config.ignore_headers}
        self._used = {read[1].encode() for read in reads if read[:-1] == ("headers",)}
        self._used |= {name.lower().encode() for name in route.forward_headers}
        self._uses_all = bool(route.is_proxied or route.uses_python or reads & {(), ("headers",)})
        self._ignored, self._has_replicas = ANONYMOUS | ignored, route.has_replicas

    async def claim(
        self, request: Request, key: bytes, body: bytes, spooled: bytes | None
    ) -> tuple[Record, bytes, Lease | Record]:
        """Its record, the key to its response, and its lease or the record that has its key. Raises OSError."""
        caller = request.context.caller
        scopes = await self._journal.scopes(self._scope, request.path)
        account, first_owner = caller.account, _first_owner(request)
        owners = [account] if account is first_owner else [account, first_owner]
        own, *elsewhere = {digest(*scope, who, key)[:16].hex(): None for scope in scopes for who in owners}
        boundary = boundary_of(request.headers)  # a client picks a new one each time that it sends a form
        content = body.replace(b"--" + boundary, b"--\0") if boundary else body
        fingerprint, shown = _fingerprint(request, content, spooled), repr(self._shown_by(request, caller)).encode()
        if _is_guessable(key, caller):
            shown += caller.address.encode()
        proof, replay_key = _hash(shown), _hash(b"%r %r %b" % (key, account, shown))
        record = Record(own, self._name, request.request_id, fingerprint, self._ttl, proof=proof, version=VERSION)
        record.is_proxied, record.max_response = self._is_proxied, self._max_response
        first_id = self._has_replicas and digest(*self._scope, first_owner, key)[:16].hex()
        for id in elsewhere:
            earlier = await (self._journal.bar_version_1(id, record) if id == first_id else self._journal.find(id))
            # Another route may use the same key for a request of its own.
            if earlier and (earlier.route == self._name or _is_same_request(earlier, record, request, body)):
                return record, replay_key, earlier
        return record, replay_key, await self._journal.claim(record, renews_keys=self._renews_keys)

    def _shown_by(self, request: Request, caller: Caller) -> object:
        """What says who asks. Any header that reaches an upstream may, unless it is known not to."""
        others = sorted(
            (name, value)
            for name, value in request.headers
            if (self._uses_all or name in self._used)
            and name not in (b"authorization", b"cookie")
            and not (name in self._ignored or _VARIES_BY_ATTEMPT.search(name))
        )
        credentials = [pair for pair in caller.credentials if pair[0] not in self._ignored]
        # One route may serve a tenant on each host. Replicas may differ in their ports.
        host = _PORT.sub(b"", request.context.origin.authority.lower())
        return host, credentials, others, [claim(request.claims or {}, name) for name in self._claims]


def _is_guessable(key: bytes, caller: Caller) -> bool:
    """Whether a stranger could send the same key and credentials. Then only its address tells the caller apart."""
    if len(key) >= _UNGUESSABLE or caller.claims is not None:
        return False
    credentials = caller.credentials
    if any(name != b"cookie" for name, _ in credentials):
        return False
    return all(len(value) < _UNGUESSABLE for value in cookie_texts(credentials).values())


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=32).digest()


def _fingerprint(request: Request, body: bytes, spooled: bytes | None) -> bytes:
    """`digest` works on a `repr`, which is slow for a large body. A small one is the same to a replica of version 1."""
    content = [body] if len(body) <= _SMALL_BODY and not spooled else ["sha256", spooled or sha256(body).digest()]
    return digest(request.method, request.target, *content)


def _first_owner(request: Request) -> Any:
    """Whose key it is in a record that has no `proof`."""
    claims = request.claims or {}
    if claims.get("sub") is not None:
        return claims.get("iss"), claims["sub"]
    credentials = sorted([pair for pair in request.headers if _is_credential(pair[0])])
    return claims or credentials or header(request.headers, b"cookie")


def _is_same_request(first: Record, second: Record, request: Request, body: bytes) -> bool:
    if first.fingerprint == second.fingerprint:
        return True
    is_held = not isinstance(request.body, Spooled)
    return is_held and first.version == 1 and first.fingerprint == digest(request.method, request.target, body)


def replay(
    request: Request, body: bytes, first: Record, second: Record, key: bytes, vault: Vault, count: Callable[[str], None]
) -> Response:
    if first.proof is None:
        is_same_caller = request.claims is not None or first.cookies == digest(header(request.headers, b"cookie"))
    else:
        is_same_caller = first.proof == second.proof
    if not is_same_caller:
        count("conflict")
        is_guessable = _is_guessable(header(request.headers, b"idempotency-key") or b"", request.context.caller)
        raise ClientError(IDEMPOTENCY_CONFLICT, _OTHER_STRANGER if is_guessable else _OTHER_CALLER)
    if not _is_same_request(first, second, request, body):
        count("conflict")
        raise ClientError(OTHER_REQUEST)
    if first.response and (saved := first.response.open(key, vault)):
        count("replayed")
        request.context.outcome.degraded = tuple(saved.degraded)
        response = Response(saved.status, [*saved.headers, (b"idempotent-replayed", b"true")], saved.body)
        if not NOTES_CAUSES.get(request.context):  # the route may have had `errors` when this was stored
            drop_cause(response)
        if saved.is_failure:
            raise BadStatus(response, relayed=True)
        return response
    count("conflict")
    if first.state == "running":
        raise ClientError(IDEMPOTENCY_CONFLICT, headers=RETRY_SOON)
    if first.state == "done" and first.is_interrupted and not first.is_proxied:
        raise ClientError(IDEMPOTENCY_CONFLICT, "The request was interrupted, and undone but for writes that may stay.")
    if first.state == "done":
        raise ClientError(IDEMPOTENCY_CONFLICT, "The request was carried out, and its response cannot be replayed.")
    raise ClientError(IDEMPOTENCY_CONFLICT, f"It is not known whether request {first.request_id} was carried out.")
