"""`idempotency`: a retried write runs once. It follows the IETF's draft for the Idempotency-Key header.

The layer is also on for a route whose writes a failure can leave half done, so that it leaves a trace.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator

from gateway.core.build import Build
from gateway.core.document import OperationDocument
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.features.writes.keys import IDEMPOTENCY_CONFLICT, OTHER_REQUEST, KeyedRoute, Keys, key_of, replay
from gateway.features.writes.log import RETRY_SOON, STORE_UNAVAILABLE, WRITES
from gateway.features.writes.record import RETRY_FOR, VERSION, Record
from gateway.features.writes.recovery_layer import journal_of, recovery_of, secrecy_of
from gateway.features.writes.routes import Scope
from gateway.features.writes.secrecy import ShownUrl
from gateway.features.writes.sequence import BODY_TIMEOUT, RECORD_WAIT, SETTLE_WAIT, RecordedRoute, Sequence
from gateway.features.writes.undo_layer import later_resends, undo_settings
from gateway.http.errors import ClientError
from gateway.http.forms import read_or_digest
from gateway.http.messages import SAFE, Handler, Request, Response
from gateway.http.reasons import Reason
from gateway.model.plan import Place, Plan, RouteLayer
from gateway.model.route import RouteConfig
from gateway.store import redis_pool, sqlite_file
from gateway.telemetry.counters import Counter

KEYED = Counter("gateway_idempotency_requests", "Requests whose writes are recorded, by result.", ("route", "result"))
_UNKEYED_TTL = 60
_REMEDY = "set `store_key` to a random secret, with which that is stored sealed"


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
        yield from _without_undo(self.route)
        if not self.config.store_key:
            yield from _without_store_key(self.plan, self.route)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route, config, limit = self.route, self.route.idempotency, self.config.limits.part
        journal, count = journal_of(self.plan, build), build.counter(KEYED, route.name)
        has_python_steps = any(step.python for step in (route.compose or {}).values())
        recorded = RecordedRoute(
            inner, journal, recovery_of(self.plan, build), self._secret_rewrite(), has_python_steps
        )
        keys = Keys(self._keyed_route(), config, journal) if config else None

        async def once(request: Request) -> Response:
            if request.method in SAFE:
                return await inner(request)
            key = key_of(request, config) if config else None
            if key is None and not route.has_sequence:
                return await inner(request)
            body, spooled = (b"", None) if key is None else await read_or_digest(request, limit)
            try:
                if keys is None or key is None:
                    record = Record(os.urandom(16).hex(), route.name, request.request_id, b"", _UNKEYED_TTL)
                    record.version, record.is_proxied = VERSION, route.proxy is not None
                    replay_key, holder = b"", await journal.claim(record)
                else:
                    record, replay_key, holder = await keys.claim(request, key, body, spooled)
            except OSError:
                count("unavailable")
                raise ClientError(STORE_UNAVAILABLE, headers=RETRY_SOON) from None
            if isinstance(holder, Record):
                return replay(request, body, holder, record, replay_key, recorded.recovery.vault, count)
            count("ran")
            return await Sequence(recorded, request, holder, replay_key).response()

        return once

    def _secret_rewrite(self) -> ShownUrl | None:
        rewrite = (self.route.proxy and self.route.proxy.rewrite) or ""
        secret = secrecy_of(self.plan, self.route).among(rewrite)
        return ShownUrl(rewrite, None, secret) if secret else None

    def _keyed_route(self) -> KeyedRoute:
        route = self.route
        return KeyedRoute(
            route.name,
            Scope(route.host, route.path),
            {read[:2] for read in self.plan.facts(route).reads},
            route.forward_headers,
            is_proxied=route.proxy is not None,
            uses_python=route.uses_python,
            has_replicas=self.config.redis is not None,
            sends_new_values=_sends_new_values(route),
        )

    def describe(self, parent: Node, request: Request) -> None:
        if self.route.idempotency is not None:
            store = "redis" if self.plan.config.redis else str(self.plan.config.store)
            parent.add_section(self.key, self.route.idempotency).values["store"] = store

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.method in SAFE:
            return inner
        claiming = 2 * (redis_pool.TIMEOUT if self.plan.config.redis else sqlite_file.TIMEOUT)
        after = SETTLE_WAIT + (BODY_TIMEOUT if self.route.proxy else RECORD_WAIT if self.route.has_undo else 0)
        worst = inner.delayed(claiming)
        if proxy := self.route.proxy:
            worst = worst._replace(calls=worst.calls + later_resends(self.plan, proxy.upstream, case.method, RETRY_FOR))
        return worst._replace(seconds=worst.seconds + after, overrun_seconds=worst.overrun_seconds + after)

    def fails_with(self, case: Case) -> Iterable[Reason]:
        if case.method in SAFE:
            return ()
        return (*self.reasons, OTHER_REQUEST) if self.route.idempotency else (STORE_UNAVAILABLE,)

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


def _without_store_key(plan: Plan, route: RouteConfig) -> Iterator[Finding]:
    def deduplicates(upstream: str | None) -> bool:
        return upstream is not None and any(side.deduplicates for side in plan.config.side_configs(upstream))

    unsent = "so after a restart it is listed in doubt and not sent"
    if route.proxy and route.auth and deduplicates(route.proxy.upstream):
        yield Finding("no_store_key", ("proxy",), f"this write has its caller's credentials, {unsent} again", _REMEDY)
    secrecy, taken = secrecy_of(plan, route), {name.lower() for name in plan.facts(route).secret_headers}
    for name, step in (route.compose or {}).items():
        undo = undo_settings(name, step, secrecy)
        if undo and (needed := [*undo.secret, *(each for each in undo.secret_headers if each not in taken)]):
            message = plan.config.variables.hide(f"this undo needs a credential ({', '.join(needed)}), {unsent}")
            yield Finding("no_store_key", ("compose", name, "undo"), message, _REMEDY, name)
        elif step.writes and deduplicates(step.upstream) and (needed := secrecy.among([step.body, step.form], name)):
            message = plan.config.variables.hide(f"this write sends a credential ({', '.join(needed)}), {unsent} again")
            yield Finding("no_store_key", ("compose", name), message, _REMEDY, name)


def _without_undo(route: RouteConfig) -> Iterator[Finding]:
    """A POST is taken for a read on a route that takes GET."""
    if route.compose is None or SAFE & (route.allowed or SAFE):
        return
    steps = route.compose
    writes = [name for name, step in steps.items() if step.writes]
    for name in writes:
        later = route.steps_not_before(name)
        later = [other for other in later if other in writes] or later
        if steps[name].each and not steps[name].batch:
            later.append("another of its items")
        if later and not (steps[name].undo or steps[name].may_stay):
            message = f"this write is listed in doubt if {' or '.join(later)} then fails"
            remedy = "give it an `undo`, make it the last step with `needs`, or write `undo: false` if it may stay"
            yield Finding("no_undo", ("compose", name), message, remedy, name, is_note=True)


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


def _sends_new_values(route: RouteConfig) -> bool:
    return any(
        each.calls("uuid", "now")
        for step in (route.compose or {}).values()
        for key, expressions in step.expressions.items()
        if key not in ("headers", "when", "fail_when", "require", "undo")
        for each in expressions
    )
