"""`require`: refuses a request, before any upstream is called, unless some conditions hold."""

from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Any
from urllib.parse import unquote

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.request.ambiguity import HeaderCheck, QueryCheck, read_guarded_json
from gateway.features.require.changes import require_changes
from gateway.features.require.config import RequirementConfig
from gateway.features.require.forms import CookieCheck, FormCheck, check_framing
from gateway.http.errors import ClientError, refusal
from gateway.http.forms import read_form
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import TOO_LARGE, UNSUPPORTED_MEDIA_TYPE
from gateway.model.plan import Place, RouteLayer
from gateway.resilience.deadline import enforce_deadline
from gateway.templates.conditions import Condition
from gateway.templates.expression import BadValue, Scope
from gateway.templates.needs import Read
from gateway.templates.scope import reads_content, scope_builder
from gateway.templates.template import Template
from gateway.templates.url import whole_expression
from gateway.values import as_text
from gateway.values.needs import DECODED, Needs, union
from gateway.values.partial import Decoder, LazyDecoder


class Requirements:
    def __init__(self, configs: tuple[RequirementConfig, ...]) -> None:
        self.conditions = [Condition(whole_expression(each.that)) for each in configs]
        self._statuses, self._details = [each.status for each in configs], [Template(each.detail) for each in configs]
        self._reads_cookies = [each.reads("cookies") for each in self.conditions]

    def needs(self) -> Needs:
        of_conditions = (each.expression.needs(DECODED) for each in self.conditions)
        return union(*of_conditions, *(each.needs(DECODED) for each in self._details))

    def holds(self, index: int, scope: Scope) -> bool:
        condition, decoded = self.conditions[index], self._reads_cookies[index] and _with_decoded_cookies(scope)
        return condition.holds(scope) and (not decoded or condition.holds(decoded))

    def refusal(self, index: int, scope: Scope) -> ClientError:
        try:
            return refusal(self._statuses[index], as_text(self._details[index].render(scope)))
        except BadValue:
            return refusal(self._statuses[index])


class RequireLayer(RouteLayer[tuple[RequirementConfig, ...]]):
    key = "require"
    changes = staticmethod(require_changes)

    @classmethod
    def read(cls, place: Place) -> tuple[RequirementConfig, ...] | None:
        return super().read(place) or None

    def facts(self) -> Facts:
        reads = {read for requirement in self.settings for read in requirement.reads}
        return Facts({(self.key,): reads}, {self.key: self.settings})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return self.checking(inner, judges=True)

    def checking(self, inner: Handler, *, judges: bool) -> Handler:
        """Refuses a request that could be read in two ways. If it `judges`, also one that fails a condition."""
        requirements = Requirements(self.settings)
        conditions = requirements.conditions
        reads = {read for each in self.settings for read in each.reads}
        make_scope, reads_body, limit = scope_builder(reads), reads_content(reads), self.config.limits.part
        decoder = LazyDecoder(lambda: requirements.needs().field("body"))
        schema = self.route.request.query_schema if self.route.request else None
        queries = [QueryCheck(each.names_in("query"), schema) for each in conditions if each.reads("query")]
        headers = [HeaderCheck(each.names_in("headers")) for each in conditions if each.reads("headers")]
        cookies = [CookieCheck(each.names_in("cookies")) for each in conditions if each.reads("cookies")]
        read_content = _content_reader(conditions, limit, decoder, self._takes_forms(reads))
        judged = range(len(conditions) if judges else 0)

        async def required(request: Request) -> Response:
            for query in queries:
                query.check_spelling(request.query)
            for fields in headers:
                fields.check(request)
            for jar in cookies:
                jar.check(request)
            scope = make_scope(request)
            if reads_body:
                scope |= await read_content(request)
            for index in judged:
                if not requirements.holds(index, scope):
                    raise requirements.refusal(index, scope)
            for query in queries:
                query.check_repeats(scope["query"], schema)
            return await inner(request)

        return required

    def _takes_forms(self, reads: Iterable[Read]) -> bool:
        """A proxy's upstream may ignore a form, and so never see the fields that met a condition."""
        is_declared = self.route.request is not None and self.route.request.takes_form
        return self.route.proxy is None or is_declared or any(read[:1] == ("files",) for read in reads)

    def describe(self, parent: Node, request: Request) -> None:
        for requirement in self.settings:
            parent.add_section(self.key, requirement)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if any(reads_content(each.reads) for each in self.settings):
            inner = inner.failing_with(TOO_LARGE, UNSUPPORTED_MEDIA_TYPE)
        return inner._replace(refusals=inner.refusals | {each.status for each in self.settings})


def _content_reader(
    conditions: list[Condition], limit: int, decoder: Decoder, takes_forms: bool
) -> Callable[[Request], Awaitable[dict[str, Any]]]:
    @cache
    def form_checks() -> list[FormCheck]:
        read = [(each, part) for each in conditions for part in ("body", "files") if each.reads(part)]
        return [FormCheck(each.names_in(part), of_files=part == "files") for each, part in read]

    @enforce_deadline
    async def read(request: Request) -> dict[str, Any]:
        if not takes_forms or (form := await read_form(request, limit)) is None:
            names = (condition.body_names for condition in conditions)
            return {"body": await read_guarded_json(request, limit, decoder, names), "files": {}}
        check_framing(request, form)
        for each in form_checks():
            each.check(request, form)
        return form.values(request.context)

    return read


def _with_decoded_cookies(scope: Scope) -> Scope | None:
    """Some servers undo a cookie's % escapes and some do not, so a condition must hold for both."""
    decoded = {name: unquote(value) for name, value in scope["cookies"].items()}
    return None if decoded == scope["cookies"] else {**scope, "cookies": decoded}
