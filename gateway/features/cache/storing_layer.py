"""What the route's `cache`, and a step's `cache` and `stale`, have in common."""

import json
from collections.abc import Callable, Hashable

from gateway.core.build import Build
from gateway.core.layer import S
from gateway.core.needs import StepNeeds
from gateway.features.cache.stored import StoredResults
from gateway.features.compose.call_layer import request_template, shape_of
from gateway.features.compose.layer import composition_needs
from gateway.features.releases.split_layer import sticky_sides
from gateway.model.plan import Plan, StepLayer
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.resilience.cache import Store
from gateway.templates.expression import expression
from gateway.templates.scope import reads_name
from gateway.values.needs import Needs
from gateway.values.partial import LazyDecoder


def kept_store(config: Config, build: Build, limit: str) -> Store:
    """The process's store whose size is the key of that name under `limits`."""
    size = getattr(config.limits, limit)
    return build.keep(("store", limit, size), lambda: Store(size))


def data_version(config: Config, build: Build, upstream: str) -> int:
    """Changes when a reload points the upstream at another service, so that the old one's data is not served."""
    return build.version(
        ("data", upstream), {side: config.upstreams[side].data_source for side in config.sides(upstream)}
    )


def reads_responses(plan: Plan, route: RouteConfig) -> bool:
    """Whether anything looks at a step's status or headers."""
    return route.uses_python or reads_name(plan.facts(route).reads, "responses")


class StoringLayer(StepLayer[S]):
    def stored_results(self, build: Build, store: str, max_age: float) -> StoredResults:
        step = self.step
        assert step.upstream is not None
        source, keeps_headers = data_version(self.config, build, step.upstream), reads_responses(self.plan, self.route)
        stores_values = bool(step.batch or step.pages)

        def value_needs() -> Needs:
            return self.plan.once(composition_needs, self.route).steps[self.place.name].value

        def version() -> Hashable:
            shape = (step.pick, step.batch, step.pages, value_needs()) if stores_values else None
            return repr((source, keeps_headers, step.format, step.fail_when, "pages" in step.model_fields_set, shape))

        has_policies = any(side.policies for side in self.config.side_configs(step.upstream))
        reads = {read for key in ("pages", "fail_when") for read in step.reads.get(key, ()) if read[0] != "response"}
        return StoredResults(
            kept_store(self.config, build, store),
            request_template(self),
            max_age,
            is_for_failures=store == "stale",
            find_version=version,
            keyed_by_claims=has_policies,
            sides=sticky_sides(self.plan, [step.upstream]),
            also_keyed_by=[expression(".".join(map(json.dumps, read))) for read in sorted(reads)],
            keeps_headers=keeps_headers,
            shape=shape_of(self).apply,
            value_decoder=LazyDecoder(value_needs) if stores_values else None,
        )

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        return inner(wanted)._replace(value=wanted)
