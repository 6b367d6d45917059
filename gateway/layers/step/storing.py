"""What a step's `cache` and `stale` have in common."""

import json
from collections.abc import Callable, Hashable

from gateway.compose.stored import StoredResults
from gateway.layers.context import BuildContext
from gateway.layers.layer import S, StepLayer
from gateway.layers.needs import StepNeeds
from gateway.layers.sides import sticky_sides
from gateway.layers.step.call import request_template, shape_of
from gateway.templates.expression import expression
from gateway.values.needs import Needs
from gateway.values.partial import LazyDecoder


class StoringLayer(StepLayer[S]):
    def stored_results(self, build: BuildContext, store: str, max_age: float) -> StoredResults:
        step = self.step
        assert step.upstream is not None
        data_version, keeps_headers = build.data_version(step.upstream), self.route.reads_responses
        stores_values = bool(step.batch or step.pages)

        def value_needs() -> Needs:
            return self.plan.needs(self.route).steps[self.place.name].value

        def version() -> Hashable:
            shape = (step.pick, step.batch, step.pages, value_needs()) if stores_values else None
            return repr(
                (data_version, keeps_headers, step.format, step.fail_when, "pages" in step.model_fields_set, shape)
            )

        has_policies = any(side.policies for side in build.config.side_configs(step.upstream))
        reads = {read for key in ("pages", "fail_when") for read in step.reads.get(key, ()) if read[0] != "response"}
        return StoredResults(
            build.store(store),
            request_template(self, build),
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
