"""Runs the journal of writes whenever the store may hold a record, even once no route makes any."""

from functools import partial

from gateway.core.build import Build
from gateway.features.credentials.layer import fixed_among
from gateway.features.credentials.screening import is_credential
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import TABLE
from gateway.features.writes.recovery import Recovery
from gateway.features.writes.vault import Vault
from gateway.http.messages import Handler
from gateway.model.plan import EdgeLayer, Place, Plan
from gateway.model.root import Config
from gateway.telemetry.counters import Counter, Gauge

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

    @classmethod
    def read(cls, place: Place) -> bool:
        return True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        if needs_journal(self.plan, build):
            journal, recovery = journal_of(self.plan, build), recovery_of(self.plan, build)
            build.gauges |= {UNRESOLVED: lambda: journal.in_doubt_count, WAITING: lambda: journal.waiting_count}
            build.on_commit(lambda: setattr(journal, "recovery", recovery))
        return inner


def needs_journal(plan: Plan, build: Build) -> bool:
    return plan.once(_may_have_records) or build.kept("journal") is not None


def _may_have_records(plan: Plan) -> bool:
    config = plan.config
    is_stored = plan.mode == "live" and bool(config.redis or config.store.is_file())
    return is_stored or any(route.guards_writes for route in config.routes)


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


def _deduplicating(plan: Plan) -> frozenset[str]:
    return frozenset(name for name, upstream in plan.config.upstreams.items() if upstream.deduplicates)


def _vault(plan: Plan) -> Vault:
    config = plan.config
    return Vault([key.get_secret_value() for key in config.store_key], _own_secrets(config), config.variables.hide)


def _own_secrets(config: Config) -> dict[str, str]:
    """Those that a route can put into a call, by a name that outlasts a rotation. An upstream adds its own later."""
    secrets = {
        use.name: use.value
        for use in config.variables.uses
        if use.value not in ("", use.default)
        and any(is_credential(name.lower().encode(), use.value.encode()) for name in (use.field, use.name))
    }
    written: dict[str, dict[str, str]] = {}
    for route in config.routes:
        calls = [(name, step.upstream, step.headers) for name, step in (route.compose or {}).items()]
        calls += [
            (f"{name} undo", step.upstream, step.undo.headers)
            for name, step in (route.compose or {}).items()
            if step.undo
        ]
        if route.proxy and route.proxy.request_headers:
            calls.append(("proxy", route.proxy.upstream, dict(route.proxy.request_headers.set)))
        for place, upstream, headers in calls:
            for header, value in fixed_among(headers):
                if not any(secret in value.decode() for secret in secrets.values()):
                    written.setdefault(f"the header {header.decode()} for {upstream}", {})[f"{route.name} {place}"] = (
                        value.decode()
                    )
    for name, values in written.items():
        if len(set(values.values())) == 1:
            secrets[name] = next(iter(values.values()))
        secrets |= {f"{name} in {place}": value for place, value in values.items()}
    return secrets
