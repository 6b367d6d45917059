"""Works out what of its caller a composition depends on."""

from collections.abc import Collection

from gateway.core.inputs import Inputs
from gateway.http.messages import ALWAYS_FORWARDED
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.templates.needs import Read
from gateway.templates.scope import reads_content, scope_builder
from gateway.templates.template import expressions_in

_OUTSIDE_THE_CACHE = ("require", "fallback", "purge")
"""Their templates run for every request, whatever is stored."""


def inputs_of(plan: Plan, route: RouteConfig) -> Inputs | None:
    """None where anything may count, so that the key must hold the whole caller."""
    facts = plan.facts(route)
    reads = {read for keys, reads in facts.templates.items() if keys[0] not in _OUTSIDE_THE_CACHE for read in reads}
    if not _is_analysable(plan, route, reads):
        return None
    named = {read[1] for read in reads if read[0] == "headers"} | {name.lower() for name in route.forward_headers}
    fields = sorted(read for read in reads if read[0] in ("cookies", "claims"))
    return Inputs(ALWAYS_FORWARDED | {name.encode() for name in named}, fields, scope_builder(fields))


def _is_analysable(plan: Plan, route: RouteConfig, reads: Collection[Read]) -> bool:
    """A hit runs no step, so one caller's entry must not spare another a step's `require`, or a write."""
    if not route.only_reads or any(step.require for step in (route.compose or {}).values()):
        return False
    reached = plan.reached(plan.facts(route).upstreams)
    has_policies = route.policies or any(plan.config.upstreams[name].policies for name in reached)
    return not (has_policies or ("headers",) in reads or reads_content(reads) or _makes_ids(route))


def _makes_ids(route: RouteConfig) -> bool:
    """What `uuid()` gives may become its caller's own, as a cart's id does."""
    of_steps = (each for step in (route.compose or {}).values() for key in step.expressions.values() for each in key)
    expressions = [*of_steps, *expressions_in([route.response, route.headers])]
    return any(each.calls("uuid") for each in expressions)
