"""How a call writes its lists and objects: as its operation in the upstream's document says."""

import re
from contextlib import suppress
from typing import Any

from gateway.model.plan import StepLayer
from gateway.openapi.document import ANY, PARAMETER, is_certain
from gateway.openapi.normal import NotUnderstood
from gateway.openapi.parameters import styles_in
from gateway.openapi.styles import Style, Styles
from gateway.templates.template import split


def styles_of(layer: StepLayer[Any], method: str, path: str) -> Styles:
    """For the step's call or its undo. A path's are named by the positions of their segments."""
    request, name = layer.route.request, layer.step.upstream
    objects = request.query_schema.objects if request and request.query_schema else ()
    styles: Styles = {"query": {each: Style("deepObject", True, each, ()) for each in objects}}
    side = next((side for side in layer.config.side_configs(name) if side.openapi), None) if name else None
    if side is None or side.openapi is None:
        return styles
    target = "".join(part if isinstance(part, str) else ANY for part in split(path)).partition("?")[0]
    found = (side.openapi.paths[each] for each in side.openapi.find(side.base_path, target) if is_certain(each, target))
    if operation := next((each[method] for each in found if method in each), None):
        with suppress(NotUnderstood):  # `check` reports it
            documented, in_path = styles_in(operation), {}
            segments = zip(range(target.count("/"), 0, -1), reversed(operation.path.split("/")), strict=False)
            for at, segment in segments:
                if re.fullmatch(PARAMETER, segment) and (style := documented["path"].get(segment[1:-1])):
                    in_path[str(at)] = style
            return documented | {"path": in_path, "query": styles["query"] | documented["query"]}
    return styles
