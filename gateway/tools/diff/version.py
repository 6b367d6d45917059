"""One of the two configurations, and what is worked out about it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.config.loading import read
from gateway.config.stand_ins import ONLY_FOR_SERVING, validate_without_secrets
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.stack import plan_for
from gateway.tools.diff.python import Code
from gateway.tools.diff.settings import Settings
from gateway.tools.diff.templates import Renames, template
from gateway.tools.diff.written import VARIABLES, Written
from gateway.tools.types.routes import RouteTypes, TypeChecker
from gateway.values.variables import Variables

_ROUTING = ("path", "methods", "host", "match")


class Version:
    def __init__(self, file: Path, python_path: Sequence[Path] = ()) -> None:
        """Raises ConfigError."""
        self.code, self.settings = Code(), Settings(file.parent)
        self._types: dict[int, RouteTypes] = {}
        with self.code.importing([file.parent, *python_path]):
            self._written = written = Written(document := read(file), file.parent, self.settings)
            self.config = config = validate_without_secrets(document, file).config
            self.plan, self.checker = plan_for(config), TypeChecker(config)
            for route in config.routes:
                if route.uses_python:  # its annotations can be read only while its modules are loaded
                    self.types(route)
        self.variables = _as_shown(config.variables)
        self.top = self.settings.of(config, {}, ("routes", "upstreams", *ONLY_FOR_SERVING))
        self.top |= self._derived(config) | written.serving | {VARIABLES: written.variables()}
        self._indexes = {id(route): at for at, route in enumerate(config.routes)}
        self.upstreams = {
            name: self.settings.of(upstream, {}) | self._derived(name) | written.of_upstream(name)
            for name, upstream in config.upstreams.items()
        }

    def _derived(self, section: Config | RouteConfig | str) -> dict[str, Any]:
        layers = self.plan.declaring("compared", section)
        return {key: value for layer in layers for key, value in layer.compared().items()}

    def route(self, route: RouteConfig, renames: Renames) -> dict[str, Any]:
        """Its settings, but for those that choose its requests, with its steps and parameters under new names."""
        found = self.settings.of(route, renames, _ROUTING) | self._derived(route)
        found[VARIABLES] = self._written.variables("routes", self._indexes[id(route)])
        steps = renames.get("steps", {})
        for name, step in (route.compose or {}).items():
            read = {each[1:2] for key in step.reads.keys() - {"needs", "undo"} for each in _of_steps(step.reads[key])}
            needs = frozenset(steps.get(each, each) for each in step.needs if (each,) not in read)
            found["compose"][name]["needs"] = needs or None
        if route.compose:
            found["compose"] = {steps.get(name, name): step for name, step in found["compose"].items()}
        return found

    def types(self, route: RouteConfig) -> RouteTypes:
        if id(route) not in self._types:
            self._types[id(route)] = self.checker.route(route)
        return self._types[id(route)]

    def receivers(self, upstream: str) -> list[str]:
        """The upstreams that get its calls: itself or its sides that have a share, and their mirrors."""
        names = [upstream]
        for name in names:
            idle = set(self.config.upstreams[name].split or ()) - set(self.config.sides(name))
            names += [each for each in self.plan.facts(name).upstreams if each not in idle and each not in names]
        return [name for name in names if not self.config.upstreams[name].split]


def _as_shown(variables: Variables) -> Variables:
    """A value may hold a template, which a report spells in its own way."""
    uses = list(variables.uses)
    for use in variables.uses:
        if "{{" in use.value and use.value != use.default:
            with suppress(ValueError):  # text that is not a template
                uses.append(use._replace(value=template(use.value, {}, True).text or ""))
    return Variables(tuple(uses))


def _of_steps(reads: set[tuple[str, ...]]) -> list[tuple[str, ...]]:
    return [read for read in reads if read[:1] in (("steps",), ("responses",))]


def label(route: RouteConfig) -> str:
    """Its name, with the method that a composition takes by default."""
    return f"GET {route.name}" if route.compose and not route.methods else route.name
