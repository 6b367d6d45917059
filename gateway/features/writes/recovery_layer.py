"""Runs the journal of writes whenever the store may hold a record, even once no route makes any."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl

from gateway.core.build import Build
from gateway.features.credentials.layer import fixed_among
from gateway.features.credentials.screening import is_credential
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import TABLE
from gateway.features.writes.recovery import Recovery
from gateway.features.writes.secrecy import Secrecy, Sources, names_credential
from gateway.features.writes.vault import Vault, pinned
from gateway.http.messages import Handler
from gateway.model.plan import EdgeLayer, Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.step import SELECTOR_KEYS, StepConfig
from gateway.telemetry.counters import Counter, Gauge
from gateway.values.variables import SHORTEST

UNDOS = Counter("gateway_undos", "Writes that the gateway tried to undo, by outcome.", ("route", "step", "outcome"))
DOUBTS = Counter("gateway_doubts", "Requests that were left in doubt, by cause.", ("route", "cause"))
TAKEOVERS = Counter("gateway_takeovers", "Requests that this process took over from one that had died.", ("route",))
RESENDS = Counter("gateway_upstream_resends", "Writes in doubt that were sent again with their key.", ("upstream",))
UNRESOLVED = Gauge(
    "gateway_unresolved_doubts", "Requests in doubt in the store. Processes that share it report the same."
)
WAITING = Gauge(
    "gateway_waiting_undos", "Requests that wait in the store for another attempt. Processes that share it agree."
)


class RecoveryLayer(EdgeLayer[bool]):
    key = "writes"
    metrics = (UNDOS, DOUBTS, TAKEOVERS, UNRESOLVED, WAITING)
    is_always_on = True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        if needs_journal(self.plan, build):
            journal, recovery = journal_of(self.plan, build), recovery_of(self.plan, build)
            build.gauges |= {UNRESOLVED: lambda: journal.in_doubt_count, WAITING: lambda: journal.waiting_count}
            build.on_commit(lambda: setattr(journal, "recovery", recovery))
            build.on_commit(lambda: setattr(journal, "is_needed", self.plan.once(_guards_writes)))
        return inner


def needs_journal(plan: Plan, build: Build) -> bool:
    return plan.once(_may_have_records) or build.kept("journal") is not None


def _may_have_records(plan: Plan) -> bool:
    config = plan.config
    is_stored = plan.mode == "live" and bool(config.redis or config.store.is_file())
    return is_stored or plan.once(_guards_writes)


def _guards_writes(plan: Plan) -> bool:
    return any(route.guards_writes for route in plan.config.routes)


def journal_of(plan: Plan, build: Build) -> Journal:
    """It lasts as long as the process, since a request that began before a reload still uses it."""
    config = plan.config
    store = partial(build.store, TABLE, config.store if plan.mode == "live" else None, may_evict=config.redis_may_evict)
    return build.service(
        "journal", lambda: Journal(store(), build.counter(DOUBTS), build.counter(TAKEOVERS)), lasts=True
    )


def recovery_of(plan: Plan, build: Build) -> Recovery:
    config = plan.config
    deduplicating = plan.once(_deduplicating)
    counters = build.counter(UNDOS), build.counter(RESENDS)
    return Recovery(build.handlers, deduplicating, plan.once(_vault), config.limits.part, *counters)


def secrecy_of(plan: Plan, route: RouteConfig) -> Secrecy:
    steps = {name: _sources(step) for name, step in (route.compose or {}).items()}
    return Secrecy(steps, route.forward_headers, plan.facts(route).secret_headers, plan.once(_vault).has_own_secret)


def _sources(step: StepConfig) -> Sources:
    answer_reads = {read for key in ("fail_when", *SELECTOR_KEYS) for read in step.reads.get(key, ())}
    undo_headers, key = step.undo.headers if step.undo else {}, step.batch.key if step.batch else None
    return Sources(step.headers, undo_headers, step.each, key, step.pick or {}, step.fallback, answer_reads)


def _deduplicating(plan: Plan) -> frozenset[str]:
    return frozenset(name for name, upstream in plan.config.upstreams.items() if upstream.deduplicates)


def _vault(plan: Plan) -> Vault:
    config = plan.config
    return Vault([key.get_secret_value() for key in config.store_key], _own_secrets(config), config.variables.hide)


class _Written(NamedTuple):
    """A call as the configuration writes it."""

    place: str
    upstream: str | None
    headers: dict[str, str | None]
    parameters: list[tuple[str, str]]


def _written_calls(config: Config) -> Iterator[_Written]:
    for route in config.routes:
        if (proxy := route.proxy) is not None:
            headers = proxy.request_headers.set if proxy.request_headers else {}
            parameters = parse_qsl((proxy.rewrite or "").partition("?")[2])
            yield _Written(f"{route.name} proxy", proxy.upstream, dict(headers), parameters)
        for name, step in (route.compose or {}).items():
            for place, call in ((name, step), (f"{name} undo", step.undo)):
                if call:
                    parameters = parse_qsl((call.path or "").partition("?")[2])
                    parameters += [
                        (key, str(value)) for key, value in (call.query if isinstance(call.query, dict) else {}).items()
                    ]
                    yield _Written(f"{route.name} {place}", step.upstream, call.headers, parameters)


def _own_secrets(config: Config) -> dict[str, str]:
    """Those that a route can put into a call, by a name that outlasts a rotation. An upstream adds its own later."""
    calls = list(_written_calls(config))
    variables = _secret_variables(config, calls)
    return variables | _fixed_secrets(calls, set(variables.values()))


def _secret_variables(config: Config, calls: list[_Written]) -> dict[str, str]:
    """Any variable in a query may be a key. But it may say where the write went, so another value will not do."""
    queries = "\0".join(value for call in calls for _, value in call.parameters)
    credentials, others = {}, {}
    for use in config.variables.uses:
        if use.value in ("", use.default):
            continue
        names = (use.field, use.name.rpartition("/")[2], use.before)
        if any(is_credential(name.lower().encode(), use.value.encode()) for name in names):
            credentials[use.name] = use.value
        elif len(use.value) >= SHORTEST and use.value in queries:
            others[pinned(use.name, use.value)] = use.value
    return credentials | others


def _fixed_secrets(calls: list[_Written], variables: set[str]) -> dict[str, str]:
    """One that all routes share is named without a route, so that it outlasts any one of them."""
    by_name: dict[str, dict[str, str]] = {}
    for call in calls:
        for what, value in _fixed_in(call):
            if not variables.intersection(value.split()):
                by_name.setdefault(f"{what} for {call.upstream}", {})[call.place] = value
    secrets = {}
    for name, by_place in by_name.items():
        if len(values := set(by_place.values())) == 1:
            secrets[name] = values.pop()
        secrets |= {f"{name} in {place}": value for place, value in by_place.items()}
    return secrets


def _fixed_in(call: _Written) -> Iterator[tuple[str, str]]:
    for header, value in fixed_among(call.headers):
        yield f"the header {header.decode()}", value.decode()
    for name, text in call.parameters:
        if names_credential(name) and len(text) >= SHORTEST and "{{" not in text:
            yield f"the parameter {name}", text
