"""A step's call to its upstream."""

from collections.abc import Callable
from typing import Any

from gateway.compose.call import RequestTemplate, upstream_call
from gateway.compose.each import Index
from gateway.compose.paging import NEXT_IN_BODY, body_has_next, has_more
from gateway.compose.parts import PartReader
from gateway.compose.shape import Shape
from gateway.compose.state import StepCall, StepHandler
from gateway.http.messages import Request, Response
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, StepLayer
from gateway.layers.needs import StepNeeds
from gateway.layers.worst_case import Case, WorstCase
from gateway.templates.expression import BadValue, expression
from gateway.templates.scope import SOURCES, full_scope
from gateway.templates.template import HeaderTemplates
from gateway.templates.url import UrlTemplate, path_template
from gateway.values import as_text
from gateway.values.needs import Needs, union
from gateway.values.partial import ResponseDecoder


def shape_of(layer: StepLayer[Any]) -> Shape | Index:
    step, batch = layer.step, layer.step.batch
    shape = Shape(step.pick, merged=layer.route.merges and step.into is True)
    if batch is None:
        return shape
    return Index(expression(batch.records) if batch.records else None, expression(batch.match), shape, batch.many)


def part_reader(layer: StepLayer[Any], build: BuildContext) -> PartReader:
    step = layer.step
    keeps_text = isinstance(step.into, str) and step.pick is None and step.batch is None and step.join is not True
    decoder = ResponseDecoder(lambda: layer.plan.needs(layer.route).steps[layer.place.name].response)
    return PartReader(build.config.limits.part, decoder, keeps_text and step.pages is None, step.format)


def request_template(layer: StepLayer[Any], build: BuildContext) -> RequestTemplate:
    step, path = layer.step, layer.step.path or "/"
    return RequestTemplate(
        method=step.method,
        url=UrlTemplate(path, step.query) if step.query else path_template(path),
        headers=HeaderTemplates(step.headers) if step.headers else None,
        body=step.body_template,
        keys_parameter=step.batch.param if step.batch else None,
        timeout=step.timeout,
        reader=part_reader(layer, build),
        only_reads=step.only_reads,
    )


class CallLayer(StepLayer[str]):
    key = "upstream"
    is_innermost = True

    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        upstream = build.handler(self.settings)
        return upstream_call(request_template(self, build), upstream, self.step.tolerate, self._value_of())

    @property
    def _minds_next_page(self) -> bool:
        """`pages: false` says that one page is what is wanted."""
        return not self.step.writes and "pages" not in self.step.model_fields_set

    def _value_of(self) -> Callable[[StepCall, Response], Any]:
        step, shape = self.step, shape_of(self).apply
        if step.pages:  # they are shaped together
            return lambda call, response: response.value
        if not self._minds_next_page:
            return lambda call, response: shape(response.value)
        batch, has_envelope = step.batch, bool(step.batch and step.batch.records)

        def value_of(call: StepCall, response: Response) -> Any:
            value, call.is_truncated = shape(response.value), False
            if has_more(response) or (has_envelope and body_has_next(response.value)):
                if batch is None or batch.many:
                    call.truncate()
                elif not value.keys() >= (call.keys or {}).keys():  # each record that came is whole, and may be stored
                    call.incomplete("truncated")
            return value

        return value_of

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        step = self.step
        sent = UrlTemplate(step.path or "/", step.query), HeaderTemplates(step.headers), step.body_template
        scope = union(*(template.needs() for template in sent if template))
        if step.pages:
            return StepNeeds(scope, wanted)
        response = shape_of(self).needs(wanted)
        return StepNeeds(scope, response | NEXT_IN_BODY if step.batch and step.batch.records else response)

    def describe(self, parent: Node, request: Request) -> None:
        step = self.step
        call = Request(
            step.method, self._target(request).encode(), b"", [], None, request.context, timeout=step.timeout
        )
        self.plan.upstream(self.settings).describe(parent.add(f"upstream {self.settings}"), call)

    def _target(self, request: Request) -> str:
        """The path and query as they would be sent, or as they are written if they need another step's value."""
        step = self.step
        url, pairs = UrlTemplate(step.path or "/", step.query), []
        try:
            if not all(read and read[0] in SOURCES for read in url.reads):
                raise LookupError
            target = b"?".join(filter(None, url.render(full_scope(request)))).decode()
        except (BadValue, LookupError):
            target = step.path or "/"
            pairs = (
                [step.query] if isinstance(step.query, str) else [f"{k}={as_text(v)}" for k, v in step.query.items()]
            )
        if step.batch and step.batch.param:
            pairs.append(f"{step.batch.param}={{{{ keys }}}}")
        return ("&" if "?" in target else "?").join(filter(None, (target, "&".join(pairs))))

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        worst = self.plan.upstream(self.settings).worst_case(case)
        return worst._replace(may_degrade=True) if self._minds_next_page or self.step.tolerate else worst
