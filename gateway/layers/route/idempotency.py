"""`idempotency`: a retried write runs once. It follows the IETF's draft for the Idempotency-Key header.

The layer is also on for a route with `undo` or several writes, so that one which ends half done leaves a trace.
"""

import asyncio
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from gateway.auth.access import claim
from gateway.cache.rules import ANONYMOUS
from gateway.cluster import redis
from gateway.http.bodies import read_body
from gateway.http.errors import ClientError
from gateway.http.messages import SAFE, Handler, Request, Response, digest, header
from gateway.layers.caller import CREDENTIAL, RENEWED_CLAIMS, Caller
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, Place, RouteLayer
from gateway.layers.worst_case import Case, WorstCase
from gateway.schema.types import Duration, FieldName, Many, Section, Size, default
from gateway.writes import stores
from gateway.writes.journal import Journal, Record
from gateway.writes.routes import Scope
from gateway.writes.sequence import BODY_TIMEOUT, SETTLE_WAIT, Sequences

if TYPE_CHECKING:
    from gateway.config.route import RouteConfig

_KEY = re.compile(rb'"([ !#-~]{1,255})"|([!#-~]{1,255})')
_VARIES_BY_ATTEMPT = re.compile(
    rb"^(accept|content|sec|cf|x-forwarded|cloudfront|x-stainless|amz-sdk)(-|$)|^(origin|date|idempotency-key)$"
    rb"|retry|attempt|[cx]srf|trace|timestamp|nonce|signature|request[-_]?id"
)
_UNKEYED_TTL = 60
_RETRY_SOON = [(b"retry-after", b"1")]


class IdempotencyConfig(Section):
    """Runs a write once for each Idempotency-Key, and gives a retry the same response."""

    ttl: Duration = default("24h")
    """How long a key is remembered."""
    required: bool = False
    """Refuses a write that has no key, with 400."""
    max_response: Size = default("1MiB")
    """The largest response to store. A retry of a request with a larger one gets 409, and still does not run."""
    ignore_headers: Many[FieldName] = ()
    """Request headers that may differ in a retry, and do not say who asks."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if any(name.lower() in ("authorization", "cookie") for name in self.ignore_headers):
            raise ValueError("ignoring credentials would give one user's response to another; use `auth`")
        return self


def journal_of(build: BuildContext) -> Journal:
    """It survives a reload. Only a restart changes `store`, since the keys would be left behind in the old file."""
    config, metrics = build.config, build.metrics

    def count(route: str, event: str) -> None:
        if metrics is not None:
            metrics.route(route).tally(event)

    def create() -> Journal:
        if build.redis is None:
            return Journal(stores.SqliteStore(config.store), count)
        return Journal(stores.RedisStore(build.redis, config.store, config.redis_may_evict), count)

    build.journals[:] = [build.state.get("journal", create)]
    return build.journals[0]


class IdempotencyLayer(RouteLayer[bool]):
    key = "idempotency"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return place.section.guards_writes or None

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        route, config, journal = self.route, self.route.idempotency, journal_of(build)
        count: Callable[[str], None] = build.metrics.route(route.name).tally if build.metrics else lambda event: None
        sequences, limit = Sequences(inner, journal, route.proxy is not None, count), build.config.limits.part

        keys = _Keys(route, config, journal) if config else None

        async def once(request: Request) -> Response:
            if request.method in SAFE:
                return await inner(request)
            key = _key_of(request, config) if config else None
            if key is None and not route.has_sequence:
                return await inner(request)
            body = b"" if key is None else await read_body(request, limit)
            try:
                if keys is None or key is None:
                    record = Record(os.urandom(16).hex(), route.name, request.request_id, b"", _UNKEYED_TTL)
                    holder = await journal.claim(record)
                else:
                    record, holder = await keys.claim(request, key, body)
            except OSError:
                count("idempotency unavailable")
                raise ClientError("store_unavailable", headers=_RETRY_SOON) from None
            if holder.owner != record.owner:
                return _duplicate(request, holder, record, count)
            count("idempotency ran")
            return await sequences.run(request, holder, config.max_response if config and key else 0)

        return once

    def describe(self, parent: Node, request: Request) -> None:
        if self.route.idempotency is not None:
            store = "redis" if self.plan.config.redis else str(self.plan.config.store)
            parent.add_section(self.key, self.route.idempotency).values["store"] = store

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.method in SAFE:
            return inner
        claiming = 2 * (redis.TIMEOUT if self.plan.config.redis else stores.TIMEOUT)
        after = SETTLE_WAIT + (BODY_TIMEOUT if self.route.proxy else 0)
        worst = inner.delayed(claiming).failing_with("store_unavailable")
        worst = worst._replace(seconds=worst.seconds + after, overrun_seconds=worst.overrun_seconds + after)
        return worst.failing_with("idempotency_conflict") if self.route.idempotency else worst


def _key_of(request: Request, config: IdempotencyConfig) -> bytes | None:
    written = header(request.headers, b"idempotency-key")
    if written is None and not config.required:
        return None
    if (key := _KEY.fullmatch(written or b"")) is None:
        raise ClientError("bad_request", "This request needs one Idempotency-Key of up to 255 ASCII characters.")
    return key[1] or key[2]


class RunToTheEndLayer(RouteLayer[bool]):
    """A function may make several writes, and a client that leaves must not stop it between them."""

    key = "writes"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        route = place.section
        return (route.uses_python and not route.allowed <= SAFE) or None

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        async def to_the_end(request: Request) -> Response:
            if request.method in SAFE or request.context.writes is not None:
                return await inner(request)
            task = asyncio.ensure_future(inner(request))
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                request.context.outlived_by(task)
                raise

        return to_the_end


class _Keys:
    """One route's keys. A key belongs to the account that `auth` has verified, and all other callers share theirs.

    So a retry with a renewed credential meets its first request, and does not write again. It is given the response
    only if it shows the same proof.
    """

    def __init__(self, route: "RouteConfig", config: IdempotencyConfig, journal: Journal) -> None:
        self._name, self._scope, self._ttl = route.name, Scope(route.host, route.path), config.ttl
        self._journal = journal
        reads = {read[:2] for reads in route.reads.values() for read in reads}
        self._claims = sorted({read[1] for read in reads if read[:-1] == ("claims",)} - RENEWED_CLAIMS)
        ignored = {name.lower().encode() for name in config.ignore_headers}
        self._used = {read[1].encode() for read in reads if read[:-1] == ("headers",)}
        self._used |= {name.lower().encode() for name in route.forward_headers}
        self._uses_all = bool(route.proxy or route.uses_python or reads & {(), ("headers",)})
        self._ignored = ANONYMOUS | ignored

    async def claim(self, request: Request, key: bytes, body: bytes) -> tuple[Record, Record]:
        """The request's record, and the one that holds its key. Raises OSError."""
        caller = Caller.of(request.context)
        scopes = await self._journal.scopes(self._scope, request.path)
        own, *elsewhere = dict.fromkeys(
            digest(*scope, who, key)[:16].hex() for scope in scopes for who in (caller.account, _first_owner(request))
        )
        fingerprint = digest(request.method, request.target, body)
        record = Record(own, self._name, request.request_id, fingerprint, self._ttl, proof=self._proof(request, caller))
        for id in elsewhere:
            earlier = await self._journal.find(id)
            # Another route may use the same key for a request of its own.
            if earlier and (earlier.fingerprint == fingerprint or earlier.route == self._name):
                return record, earlier
        return record, await self._journal.claim(record)

    def _proof(self, request: Request, caller: Caller) -> bytes:
        """Any header that reaches an upstream may say who asks, unless it is known not to."""
        others = sorted(
            (name, value)
            for name, value in request.headers
            if (self._uses_all or name in self._used)
            and name not in (b"authorization", b"cookie")
            and not (name in self._ignored or _VARIES_BY_ATTEMPT.search(name))
        )
        credentials = [pair for pair in caller.credentials if pair[0] not in self._ignored]
        # One route may serve a tenant on each host. Replicas may differ in their ports.
        host = re.sub(rb":\d+$", b"", request.context.origin.authority.lower())
        return digest(host, credentials, others, [claim(request.claims or {}, name) for name in self._claims])


def _first_owner(request: Request) -> Any:
    """Whose key it is in a record that has no `proof`."""
    claims = request.claims or {}
    if claims.get("sub") is not None:
        return claims.get("iss"), claims["sub"]
    credentials = sorted(pair for pair in request.headers if CREDENTIAL.search(pair[0]))
    return claims or credentials or header(request.headers, b"cookie")


def _duplicate(request: Request, first: Record, second: Record, count: Callable[[str], None]) -> Response:
    if first.proof is None:
        is_same_caller = request.claims is not None or first.cookies == digest(header(request.headers, b"cookie"))
    else:
        is_same_caller = first.proof == second.proof
    if not is_same_caller:
        count("idempotency conflict")
        raise ClientError("idempotency_conflict", "This key was used with other credentials or headers.")
    if first.fingerprint == second.fingerprint and (saved := first.response) is not None:
        count("idempotency replayed")
        request.context.degraded = tuple(saved.degraded)
        return Response(saved.status, [*saved.headers, (b"idempotent-replayed", b"true")], saved.body)
    count("idempotency conflict")
    if first.fingerprint != second.fingerprint:
        raise ClientError("idempotency_conflict", "This key was used for a different request.", status=422)
    if first.state == "running":
        raise ClientError("idempotency_conflict", headers=_RETRY_SOON)
    if first.state == "done":
        raise ClientError("idempotency_conflict", "The request was carried out, and its response cannot be replayed.")
    raise ClientError("idempotency_conflict", f"It is not known whether request {first.request_id} was carried out.")
