"""What a route's clients meet because an upstream's document, a schema or a sample changed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gateway.core.changes import Change
from gateway.model.route import RouteConfig
from gateway.openapi.bundle import standalone
from gateway.openapi.comparing import differences
from gateway.openapi.directions import directed
from gateway.openapi.document import Operation, json_content
from gateway.openapi.normal import Located, NotUnderstood
from gateway.openapi.query import kinds_in
from gateway.openapi.styles import Style
from gateway.templates.types import Type, union
from gateway.tools.diff.shapes import shape_changes
from gateway.tools.diff.templates import Renames
from gateway.tools.diff.version import Version
from gateway.tools.openapi.paths import proxied


def new_findings(old: Version, was: RouteConfig, new: Version, now: RouteConfig, renames: Renames) -> Iterator[Change]:
    steps = renames.get("steps", {})
    known = {(each.name, *(steps.get(str(key), key) for key in each.keys[:2])) for each in old.types(was).findings}
    for each in new.types(now).findings:
        if not (each.is_note or (each.name, *each.keys[:2]) in known or {each.code, each.name} & set(now.accept)):
            yield Change("breaking", "new_finding", f"has a new warning: {each.message} [{each.name}]")


def _operations(version: Version, route: RouteConfig) -> dict[str, tuple[str, Operation]]:
    sides = version.config.side_configs(route.proxy.upstream) if route.proxy else []
    return {
        re.sub(r"\{[^}]*\}", "{}", name := f"{each.method} {each.path}"): (name, each.operation)
        for side in reversed(sides)
        for each in proxied(route, side)
        if each.operation
    }


def proxied_changes(old: Version, was: RouteConfig, new: Version, now: RouteConfig) -> Iterator[Change]:
    """A proxy's clients call the upstream's operations themselves."""
    before, after = _operations(old, was), _operations(new, now)
    sides = new.config.side_configs(now.proxy.upstream) if now.proxy else []
    if not before or not any(side.openapi for side in sides):
        return
    for key, (name, operation) in (before | after).items():
        if key not in after:
            yield Change("breaking", "operation_removed", f"no longer leads to {name}")
        elif key not in before:
            yield Change("security", "operation_added", f"now leads to {name} too")
        else:
            with suppress(NotUnderstood):  # `check` reports it
                earlier = before[key][1]
                yield from shape_changes(_answer(old, earlier), _answer(new, operation), f"the response to {name}")
                if gained := operation.successes().keys() - earlier.successes().keys():
                    yield Change("breaking", "status_changed", f"may now answer {name} with {min(gained)}")
                for each in differences(_request(earlier), _request(operation)):
                    if each.is_narrower:
                        detail = f"may refuse {name}: {each.place.removeprefix('.')} {each.text}"
                        yield Change("breaking", "request_narrowed", detail)


def _answer(version: Version, operation: Operation) -> Type:
    contents = filter(None, map(json_content, operation.successes().values()))
    return union(*(version.checker.schemas.of(each.child("schema")) for each in contents))


def _request(operation: Operation) -> Any:
    """Its parameters and its body, as the fields of one schema."""
    parts = {
        f"{each.child('in').value}.{each.child('name').value}": (each, each.child("schema"))
        for each in operation.parameters()
        if each.child("in").value != "path"
    }
    if content := json_content(body := operation.request_body()):
        parts["body"] = body, content.child("schema")
    properties = {name: _with_style(*each) for name, each in parts.items() if isinstance(each[1].value, dict)}
    required = [name for name, (part, _) in parts.items() if part.child("required").value is True]
    return directed(
        standalone(operation.spec._replace(value={"properties": properties, "required": required})), "request"
    )


def _with_style(part: Located, schema: Located) -> Any:
    """A client that joins a list in the old way is refused, or misread."""
    is_joined = "in" in part.value and kinds_in(schema) & {"array", "object"}
    return schema.value | {"style": list(Style.of(part.value, part.value["in"])[:2])} if is_joined else schema.value
