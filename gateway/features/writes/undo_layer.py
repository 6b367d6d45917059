"""`undo`: the call that takes a step's write back, if the request then fails.

On a route that records its writes the layer is on for every step that writes. It lets the write run to its own
timeout when the step is cancelled, by the deadline or another step's failure, so that its outcome is known.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Branch, Node
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.writes.changes import write_changes
from gateway.features.writes.log import RECOVERY, STEP, WRITES, StepWrite, WriteLog, WritingStep
from gateway.features.writes.record import RETRY_FOR
from gateway.features.writes.recovery import FIRST_WAIT, LONGEST_WAIT
from gateway.features.writes.recovery_layer import secrecy_of
from gateway.features.writes.resend_layer import RESEND_WAITS
from gateway.features.writes.secrecy import Secrecy, ShownUrl
from gateway.features.writes.undo import FAILED, StepSettings, undo_template
from gateway.http.messages import Request
from gateway.model.plan import Place, Plan, StepLayer
from gateway.model.step import StepConfig
from gateway.model.styles import styles_of
from gateway.openapi.styles import Styles
from gateway.resilience.deadline import ignore_deadline
from gateway.templates.expression import Scope
from gateway.templates.template import Template
from gateway.values import encode
from gateway.values.needs import DECODED, Needs, union


class UndoLayer(StepLayer[bool]):
    key = "undo"
    changes = staticmethod(write_changes)

    @classmethod
    def read(cls, place: Place) -> bool | None:
        step = place.section
        return bool(place.route and place.route.guards_writes and step.writes) or None

    def branches(self) -> list[Branch]:
        def is_undo(call: Request) -> bool:
            attempts = RECOVERY.get(call.context)
            return attempts is not None and attempts.is_undo and call.step == self.place.name

        return [Branch("undo", self.key, is_undo)] if self.step.undo else []

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        styles = styles_of(self, undo.method, undo.path) if (undo := self.step.undo) else {}
        writing = writing_step(self.place.name, self.step, secrecy_of(self.plan, self.route), styles)

        @ignore_deadline
        async def write(call: StepCall, step: StepWrite, writes: WriteLog, result: asyncio.Future[Any]) -> None:
            """Cancelling `result` leaves it running."""
            STEP.set(step)
            try:
                value = await inner(call)
                writes.add_undos(step, call.request, (call.response, value))
                if not result.done():
                    result.set_result(value)
            except Exception as error:
                is_answered = call.response is not None and call.response.status < 300
                writes.add_undos(step, call.request, (call.response, FAILED) if is_answered else error)
                if not result.done():
                    result.set_exception(error)
            finally:
                result.cancel()

        async def shielded(call: StepCall) -> Any:
            if (writes := WRITES.get(call.state.request.context)) is None:
                return await inner(call)
            loop = asyncio.get_running_loop()
            result, step = loop.create_future(), StepWrite(writing, _scope_of(call))
            call.on_give_up = step.give_up
            writes.tasks.append(loop.create_task(write(call, step, writes, result)))  # type: ignore[arg-type]
            try:
                return await result
            except BaseException:
                step.give_up()
                raise

        return shielded

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        templates = self.step.undo.templates() if self.step.undo else ()
        scope = union(*(template.needs() for template in templates if template))
        own = scope.field("steps").field(self.place.name)
        needs = inner(wanted | (own.item if self.step.batch else own)).reading(scope)
        condition = Template(self.step.undo and self.step.undo.fail_when).needs(DECODED)
        return needs._replace(scope=needs.scope | condition.without("response"))

    def describe(self, parent: Node, request: Request) -> None:
        if undo := self.step.undo:
            shown = {"method", "path", "timeout", "attempts", "retry_for"}
            parent.add(self.key, undo.model_dump(mode="json", include=shown, exclude_none=True))

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        undo, upstream = self.step.undo, self.step.upstream
        if upstream is None:
            return inner
        calls = later_resends(self.plan, upstream, self.step.method, undo.retry_for if undo else RETRY_FOR)
        if undo:
            most = most_attempts(undo.retry_for)
            calls += min(undo.attempts or most, most) * _calls_of_an_attempt(self.plan, upstream, undo.method)
        return inner._replace(calls=inner.calls + calls)


def writing_step(name: str, step: StepConfig, secrecy: Secrecy, styles: Styles) -> WritingStep:
    if settings := undo_settings(name, step, secrecy):
        settings.styles = {place: each for place, each in styles.items() if each}
    url = ShownUrl(step.path or "", step.query, secrecy.among([step.path, step.query], name))
    reads_secret = settings is not None and (bool(settings.secret) or secrecy.is_read_for_answer(name))
    reads_secret |= bool(secrecy.among([step.body, step.form], name))
    template = undo_template(encode(settings)) if settings else None
    sent_reads = sorted(read for key in ("headers", "body", "form") for read in step.reads.get(key, ()))
    return WritingStep(name, step.may_stay, template, url, secrecy.headers_of(name), sent_reads, reads_secret)


def undo_settings(name: str, step: StepConfig, secrecy: Secrecy) -> StepSettings | None:
    if (undo := step.undo) is None:
        return None
    keys = undo.model_dump(mode="json", exclude_unset=True, exclude={"fail_when"})
    condition = undo.fail_when if "fail_when" in undo.model_fields_set else step.fail_when
    batch = step.batch.model_dump(mode="json") if step.batch else None
    settings = StepSettings(name, keys, condition, step.format, step.fail_when, step.pick, batch)
    replaced = {each.lower() for each in undo.headers}
    inherited = [value for each, value in step.headers.items() if each.lower() not in replaced]
    own = [value for each, value in undo.headers.items() if each.lower() != "idempotency-key"]
    settings.secret = secrecy.among([undo.path, undo.query, own, undo.body, undo.form, condition], name)
    settings.secret_headers = secrecy.headers_of(name, of_undo=True)
    settings.header_reads = sorted(Template(inherited).reads - {("headers", "idempotency-key")})
    return settings


def most_attempts(retry_for: float) -> int:
    """Of an undo or a resend whose every attempt fails at once."""
    doublings = math.ceil(math.log2(LONGEST_WAIT / FIRST_WAIT))
    ends = [FIRST_WAIT * (2**waits - 1) for waits in range(doublings + 1)]
    return 1 + sum(end < retry_for for end in ends[:-1]) + max(0, math.ceil((retry_for - ends[-1]) / LONGEST_WAIT))


def later_resends(plan: Plan, upstream: str, method: str, retry_for: float) -> int:
    """The most calls that are made, once its request has ended, to learn what became of one write."""
    if not any(side.deduplicates for side in plan.config.side_configs(upstream)):
        return 0
    return most_attempts(retry_for) * _calls_of_an_attempt(plan, upstream, method)


def _calls_of_an_attempt(plan: Plan, upstream: str, method: str) -> int:
    """It is made for no request, so it has none of a request's quick resends."""
    calls = plan.upstream(upstream).worst_case(Case(method, [method])).calls
    has_resends = all(side.deduplicates for side in plan.config.side_configs(upstream))
    return math.ceil(calls / (1 + len(RESEND_WAITS))) if has_resends else calls


def _scope_of(call: StepCall) -> Scope:
    return call.scope if call.keys is None else {**call.scope, "keys": list(call.keys.values())}
