"""`require`: refuses a request, before any upstream is called, unless some conditions hold."""

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.request.ambiguity import HeaderCheck, QueryCheck, read_guarded_json
from gateway.features.require.config import RequirementConfig
from gateway.http.errors import refusal
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import TOO_LARGE, UNSUPPORTED_MEDIA_TYPE
from gateway.model.plan import Place, RouteLayer
from gateway.templates.conditions import Condition
from gateway.templates.expression import BadValue, Scope
from gateway.templates.scope import reads_name, scope_builder
from gateway.templates.template import Template
from gateway.templates.url import whole_expression
from gateway.values import as_text
from gateway.values.needs import DECODED, union
from gateway.values.partial import LazyDecoder


class RequireLayer(RouteLayer[tuple[RequirementConfig, ...]]):
    key = "require"

    @classmethod
    def read(cls, place: Place) -> tuple[RequirementConfig, ...] | None:
        return super().read(place) or None

    def facts(self) -> Facts:
        reads = {read for requirement in self.settings for read in requirement.reads}
        return Facts({(self.key,): reads}, {self.key: self.settings})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        rules = [(Condition(whole_expression(each.that)), each.status, Template(each.detail)) for each in self.settings]
        conditions = [condition for condition, _, _ in rules]
        reads = {read for each in self.settings for read in each.reads}
        make_scope, reads_body, limit = scope_builder(reads), reads_name(reads, "body"), self.config.limits.part
        decoder = LazyDecoder(
            lambda: union(*(that.expression.needs(DECODED) | detail.needs(DECODED) for that, _, detail in rules)).field(
                "body"
            )
        )
        queries = [QueryCheck(each.names_in("query")) for each in conditions if each.reads("query")]
        headers = [HeaderCheck(each.names_in("headers")) for each in conditions if each.reads("headers")]
        schema = self.route.request.query_schema if self.route.request else None

        async def required(request: Request) -> Response:
            for query in queries:
                query.check_spelling(request.query)
            for fields in headers:
                fields.check(request)
            scope = make_scope(request)
            if reads_body:
                names = (condition.body_names for condition in conditions)
                scope["body"] = await read_guarded_json(request, limit, decoder, names)
            for condition, status, detail in rules:
                if not condition.holds(scope):
                    raise refusal(status, _worded(detail, scope))
            for query in queries:
                query.check_repeats(scope["query"], schema)
            return await inner(request)

        return required

    def describe(self, parent: Node, request: Request) -> None:
        for requirement in self.settings:
            parent.add_section(self.key, requirement)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if any(reads_name(each.reads, "body") for each in self.settings):
            inner = inner.failing_with(TOO_LARGE, UNSUPPORTED_MEDIA_TYPE)
        return inner._replace(refusals=inner.refusals | {each.status for each in self.settings})


def _worded(detail: Template, scope: Scope) -> str:
    try:
        return as_text(detail.render(scope))
    except BadValue:
        return ""
