"""`compose`: runs the route's steps, each under its own stack."""

from graphlib import TopologicalSorter
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.needs import CompositionNeeds
from gateway.core.worst_case import Case, WorstCase, combined
from gateway.features.compose.composition import Composition
from gateway.features.compose.step import Step
from gateway.features.python.config import PythonConfig
from gateway.features.python.layer import builder_for, builder_needs, written_as
from gateway.http.messages import Handler, Request
from gateway.http.reasons import BAD_BODY
from gateway.model.plan import Plan, RouteLayer
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.templates.needs import Read
from gateway.templates.template import HeaderTemplates, Template
from gateway.values.needs import DECODED, KEPT, OPENED
from gateway.values.partial import LazyDecoder


def composition_needs(plan: Plan, route: RouteConfig) -> CompositionNeeds:
    """Works back from the response, so that each step is visited after all the steps that read it."""
    steps = route.compose or {}
    scope = Template([route.status, route.purge]).needs(DECODED) | HeaderTemplates(route.headers).needs()
    if not route.merges:
        scope |= builder_needs(route.response, steps, KEPT)
    found = {}
    for name in reversed([*TopologicalSorter({name: step.inputs for name, step in steps.items()}).static_order()]):
        step, wanted = steps[name], scope.field("steps").field(name)
        if route.merges and step.into is not False:
            wanted |= KEPT | OPENED if step.into is True else KEPT
        needs = plan.step(route, name, step).needs(wanted)
        scope, found[name] = scope | needs.scope, needs
    return CompositionNeeds(scope.field("body"), found)


class ComposeLayer(RouteLayer[dict[str, StepConfig]]):
    key = "compose"
    is_innermost = True

    def facts(self) -> Facts:
        route, given = self.route, self.route.model_fields_set
        templates: dict[tuple[str, ...], set[Read]] = {
            (key,): Template(getattr(route, key)).reads for key in ("response", "status") if key in given
        }
        if route.headers:
            templates["headers",] = HeaderTemplates(route.headers).reads
        for name, step in self.settings.items():
            templates |= {("compose", name, *key.split(".")): reads for key, reads in step.reads.items()}
        called = [name for step in self.settings.values() for name in (step.upstream, step.secondary) if name]
        return Facts(templates, upstreams=called)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route = self.route
        steps = [
            Step(
                name,
                step.upstream,
                self.plan.step(route, name, step).build(build),
                step.inputs,
                step.into,
                step.optional,
                bool(step.require),
            )
            for name, step in self.settings.items()
        ]
        return Composition(
            steps,
            reads=self.plan.facts(route).reads | ({()} if route.uses_python else set()),
            response=None if route.merges else builder_for(route.response, self.settings, self.config, build),
            status=None if route.status == 200 else Template(route.status),
            headers=HeaderTemplates(route.headers) if route.headers else None,
            forward_headers=route.forward_headers,
            body_decoder=LazyDecoder(lambda: self.plan.once(composition_needs, route).body),
            body_limit=self.config.limits.part,
            response_limit=self.config.limits.response_size,
            runs_python=route.uses_python,
        ).respond

    def describe(self, parent: Node, request: Request) -> None:
        node = parent.add("compose", {"answer": "merged" if self.route.merges else written_as(self.route.response)})
        for name, step in self.settings.items():
            values: dict[str, Any] = {"after": list(step.inputs)} if step.inputs else {}
            values |= step.model_dump(mode="json", include={"into", "pick"} & step.model_fields_set, exclude_none=True)
            self.plan.step(self.route, name, step).describe(node.add(f"step {name}", values), request)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        steps = {
            name: self.plan.step(self.route, name, step).worst_case(
                case._replace(
                    method=step.method,
                    methods=[step.method],
                    only_reads=step.only_reads,
                    timeout=step.timeout,
                    keys=("compose", name),
                )
            )
            for name, step in self.settings.items()
        }
        seconds, path = self._slowest_chain(steps)
        calls = sum(step.calls for step in steps.values())
        worst = combined(steps.values())._replace(seconds=seconds, calls=calls, critical_path=path)
        if isinstance(self.route.response, PythonConfig):
            worst = worst._replace(runs_python=True)
        has_templates = not self.route.merges or self.route.headers  # which an upstream's value may not fit
        return worst.failing_with(BAD_BODY) if has_templates else worst

    def _slowest_chain(self, steps: dict[str, WorstCase]) -> tuple[float, tuple[str, ...]]:
        chains: dict[str, tuple[float, tuple[str, ...]]] = {}

        def chain(name: str) -> tuple[float, tuple[str, ...]]:
            if name not in chains:
                before, path = max(map(chain, self.settings[name].inputs), key=lambda each: each[0], default=(0, ()))
                chains[name] = (before + min(steps[name].seconds, steps[name].step_seconds), (*path, name))
            return chains[name]

        return max(map(chain, steps), key=lambda each: each[0])
