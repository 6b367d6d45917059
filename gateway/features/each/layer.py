"""`each` and `batch`: makes the step's call for each item of a list, or for each batch of the items' keys."""

import math
from collections.abc import Callable

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call_layer import request_template
from gateway.features.each.lists import Batch, Each
from gateway.features.fallback.layer import recovery_for
from gateway.http.messages import Request
from gateway.http.reasons import BAD_BODY
from gateway.model.plan import StepLayer
from gateway.templates.scope import reads_name
from gateway.templates.url import whole_expression
from gateway.values.needs import DECODED, OPENED, SIZED, UNUSED, Needs, of_items


class EachLayer(StepLayer[str]):
    key = "each"
    reasons = (BAD_BODY,)  # a list that is far too long has no fallback

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        step, batch = self.step, self.step.batch
        parts = (whole_expression(self.settings), request_template(self), inner, recovery_for(self, build))
        when = whole_expression(step.item_condition) if step.item_condition else None
        picks_by_item = reads_name(step.reads.get("pick", ()), "item")
        each = (*parts, step.concurrency, step.max_items, step.join, step.writes, when, picks_by_item)
        if batch is None:
            return Each(*each).run
        return Batch(*each, whole_expression(batch.key), batch.size, batch.many, may_lack=404 in step.tolerate).run

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        step, item = self.step, wanted.item
        value = item | OPENED if step.join is True else item.field(step.join) if step.join else item
        needs = inner(value | value.item if step.batch else value)  # a list of keys gives a list of records
        scope = needs.scope | whole_expression(step.batch.key).needs(DECODED) if step.batch else needs.scope
        if step.item_condition:
            scope |= whole_expression(step.item_condition).needs(SIZED)
        items = of_items(scope.field("item") | (item | OPENED if step.join else UNUSED))
        return needs._replace(scope=scope.without("item") | whole_expression(self.settings).needs(items))

    def describe(self, parent: Node, request: Request) -> None:
        keys = {"each", "concurrency", "max_items", "batch", "join"}
        parent.values |= self.step.model_dump(mode="json", include=keys, exclude_none=True)
        if self.step.item_condition:
            parent.values["for items where"] = self.step.item_condition

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        step = self.step
        count = math.ceil(step.max_items / (step.batch.size if step.batch else 1))
        seconds, may_degrade = (
            inner.seconds * math.ceil(count / step.concurrency),
            inner.may_degrade or bool(step.batch),
        )
        return inner._replace(seconds=seconds, calls=inner.calls * count, may_degrade=may_degrade)
