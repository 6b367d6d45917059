"""`idempotency`: a retried write runs once. It follows the IETF's draft for the Idempotency-Key header.

The layer is also on for a route with `undo` or several writes, so that one which ends half done leaves a trace.
"""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Any

from gateway.core.build import Build
from gateway.core.document import OperationDocument
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.features.writes.calls import names_credential
from gateway.features.writes.config import IdempotencyConfig
from gateway.features.writes.journal import Journal
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RETRY_SOON, STORE_UNAVAILABLE, WRITES
from gateway.features.writes.record import RETRY_FOR, VERSION, Record
from gateway.features.writes.recovery_layer import journal_of, recovery_of
from gateway.features.writes.routes import Scope
from gateway.features.writes.sequence import BODY_TIMEOUT, RECORD_WAIT, SETTLE_WAIT, RecordedRoute, Sequence
from gateway.features.writes.undo_layer import later_resends
from gateway.http.caller import CREDENTIAL, RENEWED_CLAIMS, Caller, claim
from gateway.http.causes import NOTES_CAUSES, drop_cause
from gateway.http.errors import BadStatus, ClientError
from gateway.http.forms import boundary_of, read_or_digest
from gateway.http.messages import ANONYMOUS, SAFE, Handler, Request, Response, digest, header
from gateway.http.reasons import BAD_REQUEST, Reason
from gateway.http.spool import Spooled
from gateway.model.plan import Place, Plan, RouteLayer
from gateway.model.route import RouteConfig
from gateway.store import redis, sqlite_file
from gateway.telemetry.counters import Counter
from gateway.templates.needs import Read

KEYED = Counter("gateway_idempotency_requests", "Requests whose writes are recorded, by result.", ("route", "result"))
IDEMPOTENCY_CONFLICT = Reason("idempotency_conflict", 409, "A request with this key is still being handled.")
_OTHER_REQUEST = IDEMPOTENCY_CONFLICT._replace(status=422, detail="This key was used for a different request.")
_KEY = re.compile(rb'"([ !#-~]{1,255})"|([!#-~]{1,255})')
_VARIES_BY_ATTEMPT = re.compile(
    rb"^(accept|content|sec|cf|x-forwarded|cloudfront|x-stainless|amz-sdk)(-|$)|^(origin|date|idempotency-key)$"
    rb"|retry|attempt|[cx]srf|trace|timestamp|nonce|signature|request[-_]?id"
)
_PORT = re.compile(rb":\d+$")
_is_credential = lru_cache(maxsize=256)(CREDENTIAL.search)
_UNKEYED_TTL = 60
_SMALL_BODY = 4096


def _prepare_store(plan: Plan) -> None:
    sqlite_file.prepare_file(plan.config.store)


class IdempotencyLayer(RouteLayer[bool]):
    key = "idempotency"
    reasons = (IDEMPOTENCY_CONFLICT, STORE_UNAVAILABLE)
    metrics = (KEYED,)

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return place.section.guards_writes or None

    def facts(self) -> Facts:
        keyed = Facts(exposed_headers=["Idempotent-Replayed"], unique_headers=["idempotency-key"])
        return keyed if self.route.idempotency else Facts()

    def prepare(self) -> Iterable[tuple[int, str]]:
        if self.config.redis is None:
            self.plan.once(_prepare_store)
        return ()

    def findings(self) -> Iterator[Finding]:
        yield from self._without_undo()
        if not self.config.store_key:
            yield from self._without_store_key()

    def _without_store_key(self) -> Iterator[Finding]:
        route, taken = self.route, self.plan.facts(self.route).secret_headers
        for name, step in (route.compose or {}).items():
            if not step.undo:
                continue
            replaced = {each.lower() for each in (*step.headers, *step.undo.headers, *taken)}
            needed = {each.lower() for each in route.forward_headers if names_credential(each)} - replaced
            needed |= _credentials_among([*step.undo.reads, *step.reads.get("headers", ())])
            if needed:
                message = (
                    f"this undo needs the caller's credentials ({', '.join(sorted(needed))}), "
                    "so after a restart it is listed in doubt and not sent"
                )
                remedy = "set `store_key` to a random secret, with which they are stored sealed"
                yield Finding("no_store_key", ("compose", name, "undo"), message, remedy, name)

    def _without_undo(self) -> Iterator[Finding]:
        """A POST is taken for a read on a route that takes GET."""
        route = self.route
        if route.compose is None or SAFE & (route.allowed or SAFE):
            return
        steps = route.compose
        writes = [name for name, step in steps.items() if step.writes]
        earlier: dict[str, set[str]] = {}
        for name in TopologicalSorter({name: step.inputs for name, step in steps.items()}).static_order():
            earlier[name] = set(steps[name].inputs).union(*(earlier[each] for each in steps[name].inputs))
        for name in writes:
            later = [other for other in writes if other != name and other not in earlier[name]]
            if steps[name].each and not steps[name].batch:
                later.append("another of its items")
            if later and not (steps[name].undo or steps[name].may_stay):
                message = f"this write is listed in doubt if {' or '.join(later)} then fails"
                remedy = "give it an `undo`, make it the last write with `needs`, or write `undo: false` if it may stay"
                yield Finding("no_undo", ("compose", name), message, remedy, name, is_note=True)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route, config, limit = self.route, self.route.idempotency, self.config.limits.part
        journal, count = journal_of(self.plan, build), build.counter(KEYED, route.name)
        secret_headers = frozenset(name.lower().encode() for name in self.plan.facts(route).secret_headers)
        has_python_steps = any(step.python for step in (route.compose or {}).values())
        recorded = RecordedRoute(inner, journal, recovery_of(self.plan, build), secret_headers, has_python_steps)
        keys = _Keys(self.plan, route, config, journal) if config else None

        async def once(request: Request) -> Response:
            if request.method in SAFE:
                return await inner(request)
            key = _key_of(request, config) if config else None
            if key is None and not route.has_sequence:
                return await inner(request)
            body, spooled = (b"", None) if key is None else await read_or_digest(request, limit)
            try:
                if keys is None or key is None:
                    record = Record(os.urandom(16).hex(), route.name, request.request_id, b"", _UNKEYED_TTL)
                    record.version, record.is_proxied = VERSION, route.proxy is not None
                    holder = await journal.claim(record)
                else:
                    record, holder = await keys.claim(request, key, body, spooled)
            except OSError:
                count("unavailable")
                raise ClientError(STORE_UNAVAILABLE, headers=RETRY_SOON) from None
            if isinstance(holder, Record):
                return _duplicate(request, body, holder, record, count)
            count("ran")
            return await Sequence(recorded, request, holder).response()

        return once

    def describe(self, parent: Node, request: Request) -> None:
        if self.route.idempotency is not None:
            store = "redis" if self.plan.config.redis else str(self.plan.config.store)
            parent.add_section(self.key, self.route.idempotency).values["store"] = store

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.method in SAFE:
            return inner
        claiming = 2 * (redis.TIMEOUT if self.plan.config.redis else sqlite_file.TIMEOUT)
        after = SETTLE_WAIT + (BODY_TIMEOUT if self.route.proxy else RECORD_WAIT if self.route.has_undo else 0)
        worst = inner.delayed(claiming)
        if proxy := self.route.proxy:
            worst = worst._replace(calls=worst.calls + later_resends(self.plan, proxy.upstream, case.method, RETRY_FOR))
        return worst._replace(seconds=worst.seconds + after, overrun_seconds=worst.overrun_seconds + after)

    def fails_with(self, case: Case) -> Iterable[Reason]:
        if case.method in SAFE:
            return ()
        return (*self.reasons, _OTHER_REQUEST) if self.route.idempotency else (STORE_UNAVAILABLE,)

    def document(self, operation: OperationDocument) -> None:
        if (config := self.route.idempotency) is None or operation.method in SAFE:
            return
        operation.set_parameter(
            "header",
            "Idempotency-Key",
            required=bool(config.required or operation.parameter("header", "Idempotency-Key").get("required")),
            description="A new random value for each write, and the same one for each retry of it.",
            schema={"type": "string", "minLength": 1, "maxLength": 255},
        )
        replayed = "Present when this is the stored response to an earlier request with the same Idempotency-Key."
        operation.add_header("Idempotent-Replayed", description=replayed, schema={"const": "true"})


def _credentials_among(reads: Iterable[Read]) -> set[str]:
    fields = [read[:2] for read in reads if len(read) > 1]
    cookies = {"cookie" for source, _ in fields if source == "cookies"}
    return cookies | {name for source, name in fields if source in ("headers", "query") and names_credential(name)}


def _key_of(request: Request, config: IdempotencyConfig) -> bytes | None:
    written = header(request.headers, b"idempotency-key")
    if written is None and not config.required:
        return None
    if (key := _KEY.fullmatch(written or b"")) is None:
        raise ClientError(BAD_REQUEST, "This request needs one Idempotency-Key of up to 255 ASCII characters.")
    return key[1] or key[2]


class RunToTheEndLayer(RouteLayer[bool]):
    """A function may make several writes, and a client that leaves must not stop it between them."""

    key = "writes"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        route = place.section
        return (route.uses_python and not route.allowed <= SAFE) or None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        async def to_the_end(request: Request) -> Response:
            if request.method in SAFE or WRITES.get(request.context) is not None:
                return await inner(request)
            task = asyncio.ensure_future(inner(request))
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                request.context.outlived_by(task)
                task.add_done_callback(lambda _: task.cancelled() or task.exception())  # nobody is left to tell
                raise

        return to_the_end


class _Keys:
    """One route's keys. A key belongs to the account that `auth` has verified, and all other callers share theirs.

    So a retry with a renewed credential meets its first request, and does not write again. It is given the response
    only if it shows the same proof.
    """

    def __init__(self, plan: Plan, route: RouteConfig, config: IdempotencyConfig, journal: Journal) -> None:
        self._name, self._scope, self._ttl = route.name, Scope(route.host, route.path), config.ttl
        self._journal, self._is_proxied, self._max_response = journal, route.proxy is not None, config.max_response
        reads = {read[:2] for read in plan.facts(route).reads}
        self._claims = sorted({read[1] for read in reads if read[:-1] == ("claims",)} - RENEWED_CLAIMS)
        ignored = {name.lower().encode() for name in config.ignore_headers}
        self._used = {read[1].encode() for read in reads if read[:-1] == ("headers",)}
        self._used |= {name.lower().encode() for name in route.forward_headers}
        self._uses_all = bool(route.proxy or route.uses_python or reads & {(), ("headers",)})
        self._ignored, self._has_replicas = ANONYMOUS | ignored, plan.config.redis is not None

    async def claim(
        self, request: Request, key: bytes, body: bytes, spooled: bytes | None
    ) -> tuple[Record, Lease | Record]:
        """The request's record, and its lease or the record that holds its key. Raises OSError."""
        caller = request.context.caller
        scopes = await self._journal.scopes(self._scope, request.path)
        account, first_owner = caller.account, _first_owner(request)
        owners = [account] if account is first_owner else [account, first_owner]
        own, *elsewhere = {digest(*scope, who, key)[:16].hex(): None for scope in scopes for who in owners}
        boundary = boundary_of(request.headers)  # a client picks a new one each time that it sends a form
        content = body.replace(b"--" + boundary, b"--\0") if boundary else body
        fingerprint, proof = _fingerprint(request, content, spooled), self._proof(request, caller)
        record = Record(own, self._name, request.request_id, fingerprint, self._ttl, proof=proof, version=VERSION)
        record.is_proxied, record.max_response = self._is_proxied, self._max_response
        first_id = self._has_replicas and digest(*self._scope, first_owner, key)[:16].hex()
        for id in elsewhere:
            earlier = await (self._journal.bar_version_1(id, record) if id == first_id else self._journal.find(id))
            # Another route may use the same key for a request of its own.
            if earlier and (earlier.route == self._name or _is_same_request(earlier, record, request, body)):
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
        host = _PORT.sub(b"", request.context.origin.authority.lower())
        return digest(host, credentials, others, [claim(request.claims or {}, name) for name in self._claims])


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


def _duplicate(request: Request, body: bytes, first: Record, second: Record, count: Callable[[str], None]) -> Response:
    if first.proof is None:
        is_same_caller = request.claims is not None or first.cookies == digest(header(request.headers, b"cookie"))
    else:
        is_same_caller = first.proof == second.proof
    if not is_same_caller:
        count("conflict")
        raise ClientError(IDEMPOTENCY_CONFLICT, "This key was used with other credentials or headers.")
    if not _is_same_request(first, second, request, body):
        count("conflict")
        raise ClientError(_OTHER_REQUEST)
    if (saved := first.response) is not None:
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
