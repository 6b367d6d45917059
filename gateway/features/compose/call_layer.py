"""A step's call to its upstream, and what its response means for other callers."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import DRILL, Node, Problem
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call import Answered, RequestTemplate, Tolerated, ValueOf, own_headers, upstream_call
from gateway.features.compose.layer import composition_needs
from gateway.features.compose.parts import PartReader, Shape
from gateway.features.credentials.layer import fixed_among, written_in
from gateway.features.credentials.screening import OwnCredentials, without_echoes
from gateway.features.each.lists import Index
from gateway.features.errors.failure import reading_failures
from gateway.features.pages.following import NEXT_IN_BODY, body_has_next
from gateway.features.pages.unfollowed import is_cut_short, lists_taken_as_whole, needs_to_judge
from gateway.http.messages import Request, Response
from gateway.model.plan import Place, StepLayer
from gateway.model.step import StepConfig
from gateway.model.styles import clashes, styles_of
from gateway.openapi.styles import Styles
from gateway.templates.bodies import BodyTemplate, form_body
from gateway.templates.expression import BadValue, Expression, expression
from gateway.templates.multipart import multipart_body
from gateway.templates.scope import SOURCES, full_scope
from gateway.templates.template import HeaderTemplates, expressions_in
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


def part_reader(layer: StepLayer[Any]) -> PartReader:
    step = layer.step
    keeps_text = isinstance(step.into, str) and step.pick is None and step.batch is None and step.join is not True
    decoder = ResponseDecoder(lambda: layer.plan.once(composition_needs, layer.route).steps[layer.place.name].response)
    return PartReader(layer.config.limits.part, decoder, keeps_text and step.pages is None, step.format)


def request_template(layer: StepLayer[Any]) -> RequestTemplate:
    step, path = layer.step, layer.step.path or "/"
    styles = styles_of(layer, step.method, path)
    return RequestTemplate(
        method=step.method,
        url=UrlTemplate(path, step.query, styles=styles) if step.query or styles.get("path") else path_template(path),
        headers=HeaderTemplates(step.headers, styles) if step.headers else None,
        body=_body_template(step, styles),
        keys_parameter=step.batch.param if step.batch else None,
        timeout=step.timeout,
        reader=part_reader(layer),
        only_reads=step.only_reads,
        own_headers=own_headers(layer.route.forward_headers, step.format),
        first_cursor=step.pages.first if step.pages else None,
    )


def _body_template(step: StepConfig, styles: Styles) -> BodyTemplate | None:
    if step.multipart and styles.get("multipart"):
        return multipart_body(step.multipart, styles["multipart"])
    return form_body(step.form, styles) if step.form and styles.get("form") else step.body_template


class CallLayer(StepLayer[str]):
    key = "upstream"
    is_innermost = True

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        upstream, own = build.handler(self.settings), _own_credentials(self)
        if own.echoes and self.plan.mode not in DRILL:  # a drill names its variables itself
            upstream = partial(without_echoes, own.echoes, upstream)
        if not self.step.optional and (self.route.reads_error("body") or self.route.reads_error("headers")):
            upstream = reading_failures(upstream, own)
        return upstream_call(request_template(self), upstream, self.step.tolerate, self._value_of())

    def problems(self) -> Iterator[Problem]:
        return clashes(self)

    @property
    def _minds_next_page(self) -> bool:
        """`pages: false` says that one page is what is wanted."""
        return not self.step.writes and "pages" not in self.step.model_fields_set

    def _value_of(self) -> ValueOf:
        step, shape = self.step, shape_of(self).apply
        if step.pages:  # they are shaped together
            return lambda call, response, has_more: response.value
        if not self._minds_next_page:
            return lambda call, response, has_more: shape(response.value, call.scope)
        batch, has_envelope = step.batch, bool(step.batch and step.batch.records)
        whole_lists = cache(lambda: self.plan.once(composition_needs, self.route).steps[self.place.name].whole_lists)

        def value_of(call: StepCall, response: Response, has_more: bool) -> Any:
            value, call.is_truncated = shape(response.value, call.scope), False
            if has_more or (has_envelope and body_has_next(response.value)):
                if batch is None or batch.many:
                    call.truncate()
                elif not value.keys() >= (call.keys or {}).keys():  # each record that came is whole, and may be stored
                    call.incomplete("truncated")
            elif (lists := whole_lists()) and call.request and is_cut_short(response.value, lists, call.request.path):
                call.truncate()
            return value

        return value_of

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        step = self.step
        sent = UrlTemplate(step.path or "/", step.query), HeaderTemplates(step.headers), step.body_template
        scope = union(*(template.needs() for template in sent if template))
        if step.pages:
            return StepNeeds(scope, wanted)
        shape = shape_of(self)
        scope, response = scope | shape.scope_needs(wanted), shape.needs(wanted)
        if self._minds_next_page and not step.batch:
            path, asked = step.path or "/", (step.query, step.body, step.form, step.multipart)
            if lists := lists_taken_as_whole(path, asked, response, list(self._readers())):
                return StepNeeds(scope, response | needs_to_judge(lists, path), whole_lists=lists)
        return StepNeeds(scope, response | NEXT_IN_BODY if step.batch and step.batch.records else response)

    def _readers(self) -> Iterator[Expression]:
        """The expressions that read its response or its value."""
        route, own = self.route, (("steps",), ("steps", self.place.name))
        yield from self.step.expressions.get("pick", ())
        of_steps = (
            each for step in (route.compose or {}).values() for key in step.expressions.values() for each in key
        )
        for each in (*of_steps, *expressions_in([route.response, route.headers, route.status])):
            if any(read[:2] in own for read in each.reads):
                yield each

    def describe(self, parent: Node, request: Request) -> None:
        step = self.step
        call = Request(
            step.method, self._target(request).encode(), b"", [], None, request.context, timeout=step.timeout
        )
        self.plan.upstream(self.settings).describe(parent.add(f"upstream {self.settings}"), call)

    def _target(self, request: Request) -> str:
        """The path and query as they would be sent, or as they are written if they need another step's value."""
        step = self.step
        url, pairs = request_template(self).url, []
        first = step.pages.first if step.pages else None
        known = {*SOURCES, *(["cursor"] if step.pages else [])}
        try:
            if not all(read and read[0] in known for read in url.reads):
                raise LookupError
            target = b"?".join(filter(None, url.render({**full_scope(request), "cursor": first}))).decode()
        except (BadValue, LookupError):
            target = step.path or "/"
            pairs = (
                [step.query] if isinstance(step.query, str) else [f"{k}={as_text(v)}" for k, v in step.query.items()]
            )
        if step.pages and first is not None and (name := step.pages.parameter(step.sends("cursor"))):
            path, _, query = target.partition("?")
            others = [each for each in (*query.split("&"), *pairs) if each.partition("=")[0] != name]
            target, pairs = path, [f"{name}={first}", *filter(None, others)]
        if step.batch and step.batch.param:
            pairs.append(f"{step.batch.param}={{{{ keys }}}}")
        return ("&" if "?" in target else "?").join(filter(None, (target, "&".join(pairs))))

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        worst = self.plan.upstream(self.settings).worst_case(case)
        return worst._replace(may_degrade=True) if self._minds_next_page or self.step.tolerate else worst


class PartLayer(StepLayer[str]):
    """Screens a 4xx for the gateway's credentials. It is next to the call, so it sees each page, item and batch."""

    key = "part"

    @classmethod
    def read(cls, place: Place) -> str | None:
        upstream: str | None = place.section.upstream
        return upstream

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        own = _own_credentials(self)
        return _screened(inner, own) if own else inner


def _own_credentials(layer: StepLayer[Any]) -> OwnCredentials:
    step, query = layer.step, layer.step.query
    assert step.upstream is not None
    target = "&".join(
        [step.path or "", *([query] if isinstance(query, str) else (f"{k}={v}" for k, v in query.items()))]
    )
    parts = step.headers, step.body, step.form, step.multipart
    return OwnCredentials(fixed_among(step.headers), written_in(layer.config, step.upstream, target, *parts))


def _screened(inner: StepHandler, own: OwnCredentials) -> StepHandler:
    async def screened(call: StepCall) -> Any:
        try:
            return await inner(call)
        except (Answered, Tolerated) as refusal:
            assert call.request is not None
            call.response = None  # no template reads it unless it passes
            await own.screen(refusal.response, call.request.headers, call.request.context)
            call.response = refusal.response
            raise

    return screened
