"""Running a request through the real handlers while each upstream fails in turn. Healthy answers take no time."""

import asyncio
import gc
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import UNSET, structs

from gateway.core.layer import FAILING_STEP, FAILING_UPSTREAMS
from gateway.http.charsets import declared_bytes
from gateway.http.context import Context
from gateway.http.errors import ClientError, ConnectFailed, detail_of
from gateway.http.freshness import directives, max_age
from gateway.http.messages import Headers, Request, Response
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.templates.functions.texts import FIXED_UUID
from gateway.templates.functions.times import NOW
from gateway.templates.scope import SOURCES, TIME
from gateway.tools.drill.fields import compare
from gateway.tools.drill.file import DIES, Asked, DrillError, Outcome, Recording
from gateway.tools.drill.redact import Redactor, query_without_secrets
from gateway.tools.drill.writes import is_undo, settled_writes, stored_during, taken_over
from gateway.tools.forms import LABEL, encode_form
from gateway.tools.simulation import FOREVER, ClientResponse, Simulated, StandIn, exchange, routed, unconnected
from gateway.values import decode, encode
from gateway.values.variables import Variables

_UUID = "00000000-0000-4000-8000-000000000000"


_plans: list[Plan] = []


def plan_of(config: Config) -> Plan:
    """The latest is kept, so that a drill's requests share one router."""
    if not _plans or _plans[0].config is not config:
        _plans[:] = [plan_for(config, "record")]
    return _plans[0]


def rehearsal(plan: Plan, respond: Callable[[str, Request], Awaitable[Response]]) -> Gateway:
    """A gateway whose upstreams are this function. Each layer decides what it does in the plan's mode."""
    return Simulated(plan, lambda name: StandIn(partial(respond, name)))


class Result(NamedTuple):
    response: ClientResponse | None
    """None if it never comes."""
    writes: dict[str, list[str]] | None


async def ask(
    gateway: Gateway, asked: Asked, failing_step: str | None = None, failing_upstreams: Container[str] = ()
) -> Result:
    contexts = list[Context]()
    route, _ = routed(gateway, asked.method, asked.target, asked.headers)

    def prepare(context: Context) -> None:
        context.caller.claims = asked.claims
        FAILING_STEP.set(context, failing_step)
        FAILING_UPSTREAMS.set(context, failing_upstreams)
        FIXED_UUID.set(_UUID)
        if asked.time is not UNSET:
            TIME.set(context, asked.time)
        contexts.append(context)

    headers = {"x-request-id": "drill"} | ({} if asked.body is None else {"content-type": "application/json"})
    body = b"" if asked.body is None else encode(asked.body)
    headers |= dict.fromkeys(gateway.compiled.plan.facts(route).unique_headers, "drill")
    headers |= asked.headers
    if headers.get("content-type") == LABEL and isinstance(asked.body, dict):
        headers["content-type"], body = encode_form(asked.body)
    response = await exchange(gateway, asked.method, asked.target, headers, body, prepare)
    is_virtual = gateway.compiled.plan.mode == "replay"  # undos may take an hour
    return Result(response, await settled_writes(gateway, contexts[0]) if contexts and is_virtual else None)


def route_for(plan: Plan, asked: Asked) -> tuple[RouteConfig, Request]:
    try:
        return routed(plan.once(unconnected), asked.method, asked.target, asked.headers)
    except ClientError as refusal:
        raise DrillError(f"{asked.line}: {detail_of(refusal)}") from None


def with_time(plan: Plan, asked: Asked) -> Asked:
    route, request = route_for(plan, asked)
    if asked.time is not UNSET or (NOW,) not in plan.facts(route).reads:
        return asked
    return structs.replace(asked, time=SOURCES[NOW](request))


def sent_by(request: Request) -> Any:
    if not (isinstance(request.body, bytes) and request.body):
        return None
    sent = _value(request.body)
    is_form = "urlencoded" in (request.header("content-type") or "") and isinstance(sent, str)
    return query_without_secrets(sent) if is_form else Redactor().clean(sent)


def find(recordings: Sequence[Recording], upstream: str, request: Request, variables: Variables) -> Recording | None:
    neutral = variables.neutral
    call = (upstream, request.method, neutral(request.path.decode()))
    query, sent = neutral(query_without_secrets(request.query.decode())), neutral(sent_by(request))
    fitting = (each for each in recordings if (each.upstream, each.method, neutral(each.path)) == call)
    asking = (each for each in fitting if neutral(each.query) in (None, query))
    return next((each for each in asking if neutral(each.sent) in (None, sent)), None)


def headers_of(recording: Recording) -> Headers:
    return [(name.lower().encode(), value.encode()) for name, value in recording.headers.items()]


def response_of(recording: Recording) -> Response:
    headers = headers_of(recording)
    return Response(recording.status, headers, declared_bytes(recording.content().decode(), headers))


def _value(body: bytes) -> Any:
    try:
        return decode(body)
    except ValueError:
        return body.decode(errors="backslashreplace")


@dataclass
class _Upstreams:
    """The upstreams of one scenario, which respond from the recordings unless they are failing."""

    recordings: Sequence[Recording]
    variables: Variables
    alike: Mapping[str, Sequence[str]]
    """A secondary, or a split's smaller side, is not called while all is well, so it responds as these others did."""
    failing: Mapping[str, str] = field(default_factory=dict)
    called: dict[str, None] = field(default_factory=dict)
    unrecorded: set[str] = field(default_factory=set)
    stored: dict[str, bytes] = field(default_factory=dict)
    """For each step that writes, the request's record as its last write arrived."""

    async def respond(self, name: str, request: Request) -> Response:
        self.called[name] = None
        if stored := stored_during(request):
            self.stored[request.step or name] = stored
        failure = self.failing.get(name)
        if failure == "slow":
            await asyncio.sleep(2 * FOREVER)
        if failure == "500":
            return Response(500, [])
        if failure is not None:
            raise ConnectFailed
        names = (name, *self.alike.get(name, ()))
        for each in names:
            if found := find(self.recordings, each, request, self.variables):
                return response_of(found)
        if is_undo(request):
            return Response(204, [])
        self.unrecorded.add(f"{name} {request.method} {query_without_secrets(request.target.decode())}")
        others = [each for each in self.recordings if each.upstream in names and each.method == request.method]
        if not others:
            raise ConnectFailed
        segments = set(enumerate(request.path.decode().split("/")))
        return response_of(max(others, key=lambda each: len(segments & set(enumerate(each.path.split("/"))))))


class _Scenario(NamedTuple):
    name: str
    upstreams: Mapping[str, str] = {}
    """How each failing upstream fails."""
    step: str | None = None


def _scenarios(route: RouteConfig, upstreams: Sequence[str]) -> Iterator[_Scenario]:
    for name in upstreams:
        for failure in ("down", "slow", "500"):
            yield _Scenario(f"{name} {failure}", {name: failure})
    steps = route.compose or {}
    callers = Counter(step.upstream for step in steps.values())
    for name, step in steps.items():
        if step.upstream is None or callers[step.upstream] > 1:  # otherwise it is the same as its upstream's outage
            yield _Scenario(f"step {name} fails", step=name)
    for one, other in combinations(upstreams, 2) if len(upstreams) > 2 else ():
        yield _Scenario(f"{one} and {other} down", {one: "down", other: "down"})
    if upstreams:
        yield _Scenario("all down", dict.fromkeys(upstreams, "down"))


async def replay(plan: Plan, asked: Asked, recordings: Sequence[Recording]) -> list[Outcome]:
    """Each scenario starts from a new gateway. A "warm" one has responded once before, and is shown if that helps."""
    route, _ = route_for(plan, asked)
    worst = plan.worst_case(route)
    config = plan.config
    alone = plan_for(config.model_copy(update={"routes": (route,)}), "replay")
    called: dict[str, None] = {}
    stored: dict[str, bytes] = {}
    alike = {side: [name, *spec.split] for name, spec in config.upstreams.items() if spec.split for side in spec.split}
    for secondary, primary in worst.secondaries:
        for side in (secondary, *alike.get(secondary, ())):
            alike[side] = [*alike.get(side, ()), primary, *alike.get(primary, ())]

    async def run(scenario: _Scenario, healthy: Outcome | None, warm: bool = False) -> Outcome:
        upstreams = _Upstreams(recordings, config.variables, alike, called=called, stored={} if healthy else stored)
        gateway = rehearsal(alone, upstreams.respond)
        if warm:
            others = dict.fromkeys(gateway.compiled.plan.facts(route).unique_headers, "warm")
            first, _ = await ask(gateway, structs.replace(asked, headers=asked.headers | others))
            await asyncio.sleep((worst.stale_after or max_age(directives(first.headers if first else [])) or 0) + 0.001)
        upstreams.failing = scenario.upstreams
        result = await ask(gateway, asked, scenario.step, scenario.upstreams)
        return _outcome(scenario.name + ", warm" * warm, result, healthy, sorted(upstreams.unrecorded))

    outcomes = [healthy := await run(_Scenario("healthy"), None)]
    for scenario in _scenarios(route, list(dict.fromkeys([*worst.upstreams, *called]))):
        outcomes.append(cold := await run(scenario, healthy))
        warm = cold if worst.stale_after is None else await run(scenario, healthy, warm=True)
        if (warm.status, warm.degraded) != (cold.status, cold.degraded):
            outcomes.append(warm)
    for step, record in stored.items():
        outcomes.append(await _after_death(alone, _Upstreams(recordings, config.variables, alike), step, record))
    gc.collect(0)  # the command postpones this, and each scenario's gateway has cycles
    return outcomes


async def _after_death(plan: Plan, upstreams: _Upstreams, step: str, stored: bytes) -> Outcome:
    """At the worst moment: the upstream has made the write, and its answer is not recorded."""
    writes = await taken_over(rehearsal(plan, upstreams.respond), stored)
    return _outcome(DIES + step, Result(None, writes), None, sorted(upstreams.unrecorded))


def _outcome(scenario: str, result: Result, healthy: Outcome | None, unrecorded: list[str]) -> Outcome:
    got = result.response
    body: Any = Redactor().clean(_value(got.body)) if got else None
    has_failed = healthy is not None and (got is None or (got.status >= 400 and got.status != healthy.status))
    lost, changed, added = compare(healthy.body if healthy else body, body, has_failed)
    if got and has_failed and got.header("content-type") == "application/problem+json":
        body = {key: body[key] for key in ("reason", "upstream", "step") if key in body}  # the rest is wording
    return Outcome(
        scenario=scenario,
        status=got.status if got else None,
        seconds=round(got.seconds, 3) if got else None,
        degraded=got.header("gateway-degraded") if got else None,
        lost=lost,
        changed=changed,
        added=added,
        unrecorded=unrecorded,
        body=body,
        writes=UNSET if result.writes is None else result.writes,
    )


async def outcomes(config: Config, asked: Asked, recordings: Sequence[Recording]) -> list[Outcome]:
    """A drill has `${NAME}` for each variable's value. An upstream's echo stays so, unless the gateway compares it."""
    plan, variables = plan_of(config), config.variables
    restore, compared = variables.restore, variables.compared.restore
    asked = structs.replace(
        asked,
        target=restore(asked.target, escape=quote),
        headers=restore(asked.headers),
        body=restore(asked.body),
        claims=restore(asked.claims),
    )
    recordings = [
        structs.replace(each, headers=compared(each.headers), body=compared(each.body), text=compared(each.text))
        for each in recordings
    ]
    return [_changed(outcome, variables.hide) for outcome in await replay(plan, asked, recordings)]


def comparable(outcome: Outcome, variables: Variables) -> Outcome:
    return _changed(outcome, lambda part: variables.neutral(variables.compared.restore(part)))


def _changed(outcome: Outcome, change: Callable[[Any], Any]) -> Outcome:
    """With `change` applied to each part that can hold a variable's value."""
    parts = ("body", "unrecorded", "writes", "lost", "changed", "added")
    return structs.replace(outcome, **{name: change(getattr(outcome, name)) for name in parts})
