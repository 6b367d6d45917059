"""Checks that span a route: the names that its templates read, and the order of its steps."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from gateway.config.document import Keys
from gateway.core.types import Section
from gateway.http.messages import SAFE
from gateway.http.routing import pattern
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.model.step import SELECTOR_KEYS, SENT_KEYS, StepConfig
from gateway.templates.functions.times import NOW
from gateway.templates.needs import Read
from gateway.templates.template import expressions_in
from gateway.values.spelling import suggestion

_OF_A_FILE = ("filename", "content_type", "size")


def route_problems(plan: Plan, route: RouteConfig) -> Iterator[tuple[Keys, str]]:
    for keys, reads in plan.facts(route).templates.items():
        for read in sorted(reads):
            if problem := _read_problem(route, keys, read):
                yield keys, problem
    yield from plan.problems(route)
    yield from _write_problems(route)
    steps = route.compose or {}
    for name, step in steps.items():
        for key, problem in _step_problems(route, name, step):
            yield ("compose", name, key), problem
        yield from _expression_problems(route, name, step)
    if not any(step.inputs for step in steps.values()):
        return
    try:
        TopologicalSorter({name: step.inputs for name, step in steps.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield ("compose", cycle[0]), f"steps wait for each other: {' -> '.join(cycle)}"


def _write_problems(route: RouteConfig) -> Iterator[tuple[Keys, str]]:
    reading = sorted(SAFE & (route.allowed or SAFE))
    for name, step in (route.compose or {}).items():
        if reading and step.writes and step.method != "POST":
            message = f"a {reading[0]} of this route would send a {step.method}"
            yield ("compose", name, "method"), f"{message}; give the route `methods: {step.method}`, without GET"


def _names(route: RouteConfig, keys: tuple[str, ...]) -> list[str]:
    """What a template at `keys` may read."""
    names = ["path", "query", "headers", "cookies", "claims"]
    if keys[0] in ("require", "respond"):
        return [*names, "body", "files"]
    if route.compose is None or keys[0] in ("fallback", "cache"):
        return names
    names += ["body", "files", "steps", "responses"]
    if keys[0] != "compose":
        return names
    step, key = route.compose[keys[1]], ".".join(keys[2:])
    if key == "require":
        return names
    if key in ("fail_when", "pages", "undo"):
        names.append("response")
    if step.pages and key in SENT_KEYS:
        names.append("cursor")
    if step.batch is not None:
        return names + (
            ["keys"]
            if key in (*SENT_KEYS, "undo")
            else {"batch": ["item"], "when": ["item"], "cache": ["key"], "fallback": ["item", "key"]}.get(key, [])
        )
    return [*names, "item"] if step.each is not None and key != "each" else names


def _read_problem(route: RouteConfig, keys: tuple[str, ...], read: Read) -> str | None:
    if read in ((), ("steps",), ("responses",)):
        return "a step must name each step that it reads, as in steps.NAME" if keys[0] == "compose" else None
    if read == (NOW,):
        return None
    names = _names(route, keys)
    if read[0] not in names:
        return f"a template here cannot read {read[0]!r}{suggestion(read[0], names)} (text goes in 'single quotes')"
    if read[0] == "claims" and route.auth is None:
        return "claims need `auth` on the route"
    if len(read) == 1:
        return None
    params = [param.name for _, param in pattern(route.path).params]
    if read[0] == "path" and read[1] not in params:
        return f"the route's path has no parameter {read[1]!r}{suggestion(read[1], params)}"
    if read[0] in ("steps", "responses") and read[1] not in (route.compose or {}):
        return f"no step is named {read[1]!r}{suggestion(read[1], route.compose or {})}"
    if read[0] == "files" and read[2:] and read[2] not in _OF_A_FILE:
        return f"a file has no {read[2]!r}{suggestion(read[2], _OF_A_FILE)}"
    return _message_problem({"responses": read[2:], "response": read[1:], "headers": read}.get(read[0], ()), read[0])


def _message_problem(fields: Read, name: str) -> str | None:
    """`fields` is what is read of a request or a response."""
    known = ["status", "headers", *(["body"] if name == "response" else [])]
    if fields and fields[0] not in known:
        return f"{name} has no {fields[0]!r}{suggestion(fields[0], known)}"
    if fields[:1] == ("headers",) and fields[1:] and fields[1] != fields[1].lower():
        return f"header names are in lower case here: {fields[1].lower()!r}"
    return None


def _expression_problems(route: RouteConfig, name: str, step: StepConfig) -> Iterator[tuple[Keys, str]]:
    store = "cache" if step.cache else "stale" if step.stale else None
    stored_by = (*SENT_KEYS, *(SELECTOR_KEYS if step.batch or step.pages else ()))
    for key, expressions in step.expressions.items():
        keys = ("compose", name, *key.split("."))
        for each in expressions:
            try:
                each.refuse_unclear(_names(route, keys))
            except ValueError as error:
                yield keys, str(error)
            if store and key in stored_by and each.calls("uuid"):
                yield keys, f"uuid() is new for each call, so `{store}` could reuse nothing; remove one of the two"
    if step.undo and step.undo.method == "DELETE":  # an upstream may well answer 204, and the write would stay unlisted
        for each in expressions_in(step.undo.path):
            if each.calls("uuid"):
                remedy = f"name the write by its response, as in steps.{name}.id"
                yield ("compose", name, "undo"), f"uuid() is new for each call, so this would delete nothing; {remedy}"


def _step_problems(route: RouteConfig, name: str, step: StepConfig) -> Iterator[tuple[str, str]]:
    for key, what in (("undo", "an undo"), ("require", "`require`")):
        for read in step.reads.get(key, ()):
            if read[:1] in (("steps",), ("responses",)) and read[1:] and read[1] not in (name, *step.inputs):
                yield key, f"{what} can read its own step and that step's inputs; add {read[1]!r} to `needs`"
    if route.merges and step.into is True:
        if step.each is not None or step.pages:
            yield (
                "each" if step.each else "pages",
                "a list cannot be merged into the response; give the step `into`, or the route `response`",
            )
        elif not isinstance(step.fallback, dict | Section | None) and "{{" not in str(step.fallback)[:2]:
            yield "fallback", "only an object can be merged into the response; give the step `into`"
    if step.batch is not None and step.batch.param is None and not step.sends("keys"):
        yield "batch", "the keys are never sent; set `param`, or use {{ keys }} in the query or body"
