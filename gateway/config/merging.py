"""Merges a configuration's files into one document, with `defaults` and `use` written out and `x-` keys removed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gateway.config.document import Document, Keys, Origin, texts_in
from gateway.config.errors import unknown_key
from gateway.config.includes import Includes, Part
from gateway.core.types import Many, Method
from gateway.model.route import COMPOSE_KEYS
from gateway.model.step import StepConfig
from gateway.values.spelling import suggestion

_METHODS: TypeAdapter[tuple[str, ...]] = TypeAdapter(Many[Method])
_STEP_KEYS = [field.alias or name for name, field in StepConfig.model_fields.items() if name != "use"]

Shared = Mapping[str, tuple[Any, Origin]]
"""Keys that are written once and apply in several places: each one's value, and where it is written."""


def merge(first: Document, path: Path, variables: Mapping[str, str]) -> Document:
    """`first` is the file at `path`. `variables` are for the files that it includes."""
    if not isinstance(first.data, dict):
        return first
    includes = Includes(first, path, variables)
    merger = _Merger(first, path)
    for part in includes.parts:
        merger.add_steps(part.document)
    for part in includes.parts:
        merger.add(part)
    merged = merger.merged
    if any(part.document.substituted for part in includes.parts):
        merged.substituted = first.substituted
        found = ((keys, text, merged.substituted_at(keys)) for keys, text in texts_in(merged.data))
        merged.substituted = {keys: each for keys, text, each in found if each and each.text == text}
    merged.shared = _set_out(includes.parts, merger.steps)
    merged.route_defaults = {key: value for key, (value, _) in includes.parts[0].defaults["route"].items()}
    merged.problems += [problem for problem in includes.problems if not _is_in_extension(problem.keys)]
    merged.is_whole = includes.is_whole
    if not includes.is_whole:
        merged.problems = [problem for problem in merged.problems if problem.keys[-1:] != ("use",)]
    return merged


def _set_out(parts: list[Part], steps: Mapping[str, Shared]) -> Document:
    """Each shared key stands alone in an upstream, a route or a step, and has an origin. Other keys are missing."""
    document = Document({"upstreams": {}, "routes": []})
    upstreams, routes = document.data["upstreams"], document.data["routes"]

    def section(shared: Shared, *keys: str | int) -> dict[str, Any]:
        document.origins |= {(*keys, key): origin._replace(is_shared=False) for key, (_, origin) in shared.items()}
        return {key: value for key, (value, _) in shared.items()}

    for index, part in enumerate(part for part in parts if part.document.data.get("defaults")):
        upstreams[f"u{index}"] = section(part.defaults["upstream"], "upstreams", f"u{index}")
        routes.append(section(part.defaults["route"], "routes", len(routes)))
    for step in steps.values():
        routes.append({"compose": {"step": section(step, "routes", len(routes), "compose", "step")}})
    return document


def _is_in_extension(keys: Keys) -> bool:
    match keys:
        case ("routes", _, "compose", _, key, *_) | ("upstreams" | "routes" | "steps", _, key, *_) | (key, *_):
            return str(key).startswith("x-")
    return False


def _without_extensions(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if not str(key).startswith("x-")}


def _takes_etag(route: Mapping[str, Any]) -> bool:
    """Whether the gateway builds its response to a GET."""
    try:
        methods = _METHODS.validate_python(route.get("methods") or "GET")
    except ValidationError:  # reported with the route's other errors
        return False
    return not route.get("proxy") and not {"GET", "HEAD"}.isdisjoint(methods)


class _Merger:
    def __init__(self, first: Document, path: Path) -> None:
        data: dict[str, Any] = _without_extensions(first.data) | {"upstreams": {}, "routes": []}
        for key in ("include", "defaults", "steps"):
            data.pop(key, None)
        self.merged = Document(data, first.lines, first_file=path)
        self.steps: dict[str, Shared] = {}
        self._declared: dict[Keys, Document] = {}

    def _is_new(self, document: Document, keys: Keys) -> bool:
        earlier = self._declared.setdefault(keys, document)
        if earlier is not document:
            where = self.merged.where(earlier.problem(keys, ""))
            document.report(keys, f"this name is already declared at {where}")
        return earlier is document

    def add_steps(self, document: Document) -> None:
        for name, step in document.data.get("steps", {}).items():
            if not self._is_new(document, ("steps", name)):
                continue
            if not isinstance(step, Mapping):
                document.report(("steps", name), "expected keys and values, such as upstream and path")
                step = {}
            self.steps[name] = shared = {}
            for key, value in _without_extensions(step).items():
                keys = ("steps", name, key)
                if key in _STEP_KEYS:
                    shared[key] = (value, document.origin(keys, is_shared=True))
                else:
                    is_use = key == "use"
                    document.report(keys, "a named step cannot use another" if is_use else unknown_key(key, _STEP_KEYS))

    def add(self, part: Part) -> None:
        document, data, origins = part.document, self.merged.data, self.merged.origins
        for name, upstream in document.data.get("upstreams", {}).items():
            keys: Keys = ("upstreams", name)
            if self._is_new(document, keys):
                origins[keys] = document.origin(keys)
                is_split = isinstance(upstream, Mapping) and "split" in upstream  # its sides have the policies
                data["upstreams"][name] = self._filled(upstream, keys, {} if is_split else part.defaults["upstream"])
        for index, route in enumerate(document.data.get("routes", ())):
            keys = ("routes", len(data["routes"]))
            origins[keys] = document.origin(("routes", index))
            data["routes"].append(self._route(route, keys, part.defaults["route"]))

    def _route(self, route: Any, keys: Keys, defaults: Shared) -> Any:
        if isinstance(route, Mapping) and not _takes_etag(route):
            defaults = {key: each for key, each in defaults.items() if key != "etag"}
        if not isinstance(route, Mapping) or not isinstance(route.get("compose"), Mapping):
            return self._filled(route, keys, {key: each for key, each in defaults.items() if key not in COMPOSE_KEYS})
        steps = {name: self._step(step, (*keys, "compose", name)) for name, step in route["compose"].items()}
        return self._filled(route, keys, defaults) | {"compose": steps}

    def _step(self, step: Any, keys: Keys) -> Any:
        if not isinstance(step, Mapping) or "use" not in step:
            return self._filled(step, keys, {})
        name = str(step["use"] or "")
        if name not in self.steps:
            self.merged.report((*keys, "use"), f"no step under `steps` is named {name!r}{suggestion(name, self.steps)}")
        own = {key: value for key, value in step.items() if key != "use"}
        return self._filled(own, keys, self.steps.get(name, {}))

    def _filled(self, section: Any, keys: Keys, shared: Shared) -> Any:
        """The section's own key wins whole."""
        if not isinstance(section, Mapping):
            return section
        filled = _without_extensions(section)
        for key, (value, origin) in shared.items():
            if key not in filled:
                filled[key], self.merged.origins[*keys, key] = value, origin
        return filled
