"""How a call writes its lists and objects: as its operation in the upstream's document says."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gateway.core.layer import Problem
from gateway.model.plan import StepLayer
from gateway.model.upstream import UpstreamConfig
from gateway.openapi.document import ANY, PARAMETER, is_certain
from gateway.openapi.normal import NotUnderstood
from gateway.openapi.parameters import styles_in
from gateway.openapi.styles import Style, Styles
from gateway.templates.expression import Expression
from gateway.templates.template import split


def styles_of(layer: StepLayer[Any], method: str, path: str) -> Styles:
    """For the step's call or its undo. A path's are named by the positions of their segments."""
    request = layer.route.request
    objects = request.query_schema.objects if request and request.query_schema else ()
    styles: Styles = {"query": {each: Style("deepObject", True, each, ()) for each in objects}}
    primary = (layer.route.compose or {}).get(layer.place.name, layer.step).upstream
    # A secondary with no document is taken to be like its primary.
    sides = _by_side(layer, layer.step.upstream, method, path) or _by_side(layer, primary, method, path)
    for side in reversed(sides):
        for place, named in side.items():
            styles[place] = styles.get(place, {}) | named
    return styles


def clashes(layer: StepLayer[Any]) -> Iterator[Problem]:
    """A call is written before a split chooses its side, so the sides must read its lists and objects alike."""
    step, upstreams = layer.step, layer.config.upstreams
    calls: list[tuple[tuple[str, ...], Any]] = [(("upstream",), step), *([(("undo",), step.undo)] if step.undo else [])]
    for name in filter(None, (step.upstream, step.secondary)):
        if name not in upstreams or not upstreams[name].split:  # a file with other mistakes has no upstreams yet
            continue
        for keys, call in calls:
            first: dict[tuple[str, str], Style] = {}
            sides = _by_side(layer, name, call.method, call.path or "/")
            for place, key, style in ((p, *pair) for side in sides for p in side for pair in side[p].items()):
                is_alike = first.setdefault((place, key), style)[:2] == style[:2]
                if not is_alike and _may_be_nested(call, place, key):
                    yield (
                        keys,
                        f"the documents of the sides of {name} give {style.parameter!r} different styles; "
                        "write it as text that each side takes, as with join(), or call each side from its own step",
                    )


def _may_be_nested(call: Any, place: str, name: str) -> bool:
    if place == "path":
        return True
    source = getattr(call, "headers" if place == "header" else place, None)
    value = source.get(name) if isinstance(source, dict) else source
    if not isinstance(value, str):
        return isinstance(value, dict | list)
    parts = split(value)
    tree = parts[0].tree if len(parts) == 1 and isinstance(parts[0], Expression) else None
    return tree is not None and not (tree.kind == "call" and tree.value.name in ("join", "to_json", "to_string"))


def _by_side(layer: StepLayer[Any], upstream: str | None, method: str, path: str) -> list[Styles]:
    sides = layer.config.side_configs(upstream) if upstream else ()
    return [styles for side in sides if (styles := _documented(side, method, path))]


def _documented(side: UpstreamConfig, method: str, path: str) -> Styles | None:
    if side.openapi is None:
        return None
    target = "".join(part if isinstance(part, str) else ANY for part in split(path)).partition("?")[0]
    found = (side.openapi.paths[each] for each in side.openapi.find(side.base_path, target) if is_certain(each, target))
    if operation := next((each[method] for each in found if method in each), None):
        with suppress(NotUnderstood):  # `check` reports it
            documented, in_path = styles_in(operation), {}
            segments = zip(range(target.count("/"), 0, -1), reversed(operation.path.split("/")), strict=False)
            for at, segment in segments:
                if re.fullmatch(PARAMETER, segment) and (style := documented["path"].get(segment[1:-1])):
                    in_path[str(at)] = style
            return documented | {"path": in_path}
    return None
