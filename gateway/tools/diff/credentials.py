"""Where a route sends what identifies its caller: headers, cookies and claims."""

import re
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from gateway.core.changes import WITHHELD, Change, listed
from gateway.model.route import RouteConfig
from gateway.model.step import SENT_KEYS
from gateway.templates.needs import Read
from gateway.tools.diff.settings import leaves
from gateway.tools.diff.version import Version

CLIENT, PYTHON = "the client", "whatever its Python calls"
_HARMLESS = re.compile(
    r"(accept|content|if)(-.*)?|x-(request|correlation)-id|idempotency-key|user-agent|cache-control|range|prefer|host"
)
IDENTIFYING = re.compile(r"auth|key|token|secret|passw|signature|session|cookie|user|role|admin|tenant|account|scope")
"""In the name of a header whose fixed value says who is calling."""
_PASSED_ON = ("authorization", "cookie")
_WHOLE = {"headers": "every header", "cookies": "Cookie", "claims": "every claim"}


class Flow(NamedTuple):
    what: str
    to: str


def _named(reads: Iterable[Read]) -> Iterator[str]:
    for read in reads:
        if not read:
            yield from _WHOLE.values()
        elif read[0] in _WHOLE and len(read) == 1:
            yield _WHOLE[read[0]]
        elif read[0] in ("claims", "cookies"):
            yield f"the {read[0][:-1]} {'.'.join(read[1:])}"
        elif read[0] == "headers" and not _HARMLESS.fullmatch(read[1].lower()):
            yield read[1].title()


def _fixed(headers: dict[str, Any]) -> set[str]:
    names = (name for name, value in headers.items() if value.value and value.reads is None)
    return {f"a fixed {name.title()}" for name in names if IDENTIFYING.search(name)}


def _reads(*settings: Any) -> set[Read]:
    return {read for leaf in leaves(list(settings)) for read in leaf.reads or ()}


def flows(version: Version, route: RouteConfig) -> set[Flow]:
    settings = version.route(route, {})
    withheld = settings.get(WITHHELD) or frozenset()
    found = set(_of_proxy(version, route, settings, withheld) if route.proxy else ())
    held: dict[str, set[str]] = {}
    """What each step's value may hold of the caller's."""

    def carried(*parts: Any) -> set[str]:
        reads = _reads(*parts)
        steps = {name for name in held if reads & {("steps",), ()} or any(r[:2] == ("steps", name) for r in reads)}
        return set(_named(reads)).union(*(held[name] for name in steps))

    steps = route.compose or {}
    for name in TopologicalSorter({name: step.inputs for name, step in steps.items()}).static_order():
        step, own = steps[name], settings["compose"][name]
        held[name] = carried(*map(own.get, ("pick", "fallback", "each")))
        sent = carried(*map(own.get, (*SENT_KEYS, "undo", "each", "batch", "pages"))) | _fixed(own["headers"])
        forwarded = (settings.get("forward_headers") or frozenset()) - withheld - own["headers"].keys()
        if step.python:
            found |= {Flow(what, PYTHON) for what in _named(("headers", each) for each in forwarded)}
        for to in (each for called in (step.upstream, step.secondary) if called for each in version.receivers(called)):
            passed = _named(("headers", each) for each in forwarded - _replaced(version, to))
            found |= {Flow(what, to) for what in (*sent, *passed)}
    shown = [*map(settings.get, ("response", "headers", "respond", "fallback"))]
    shown += [settings["proxy"]["response_headers"]] if route.proxy else []
    merged = (held[name] for name, step in steps.items() if route.merges and step.into is not False)
    return found | {Flow(what, CLIENT) for what in carried(*shown).union(*merged)}


def _replaced(version: Version, upstream: str) -> set[str]:
    return {name.lower() for place, name in version.plan.facts(upstream).supplied if place == "header"}


def _of_proxy(version: Version, route: RouteConfig, settings: Any, withheld: frozenset[str]) -> Iterator[Flow]:
    proxy, rules = settings["proxy"], settings["proxy"]["request_headers"]
    sent = set(_named(_reads(proxy.get("rewrite"), rules["set"]))) | _fixed(rules["set"])
    passed = set(_PASSED_ON) - withheld - rules["set"].keys() - (rules.get("remove") or frozenset())
    for to in (each for called in version.plan.facts(route).upstreams for each in version.receivers(called)):
        own = passed - _replaced(version, to) - (version.upstreams[to].get(WITHHELD) or frozenset())
        yield from (Flow(what, to) for what in (*sent, *map(str.title, own)))


def _grouped(found: set[Flow]) -> Iterator[tuple[str, str]]:
    for to in sorted({flow.to for flow in found}):
        yield listed(flow.what for flow in found if flow.to == to), to


def flow_changes(before: set[Flow], after: set[Flow]) -> Iterator[Change]:
    for what, to in _grouped(after - before):
        yield Change("security", "credential_sent", f"now sends {what} to {to}")
    for what, to in _grouped({flow for flow in before - after if flow.to != CLIENT}):
        yield Change("resilience", "credential_dropped", f"no longer sends {what} to {to}")
