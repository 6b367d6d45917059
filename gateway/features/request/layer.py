"""`request`: validates the body and the query against JSON Schemas, before any upstream is called."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.document import TEXT_SCHEMA, OperationDocument
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.request.ambiguity import QueryCheck, read_guarded_json
from gateway.features.request.changes import request_changes
from gateway.features.request.config import RequestConfig, needs_body
from gateway.features.request.forms import FormRules, request_body
from gateway.http.errors import ClientError
from gateway.http.messages import Handler, Request, Response
from gateway.http.query import parse_query
from gateway.http.reasons import TOO_LARGE, UNSUPPORTED_MEDIA_TYPE, Reason
from gateway.model.plan import RouteLayer
from gateway.openapi.keywords import has_costly_numbers
from gateway.openapi.names import names_of
from gateway.openapi.validation import MAX_ERRORS, Validator, Violation
from gateway.templates.scope import QUERY
from gateway.values import encode
from gateway.values.codec import decode_checked
from gateway.values.names import Names

INVALID_REQUEST = Reason("invalid_request", 422, "The request does not fit the route's schema.")


class _Body(NamedTuple):
    value: Any
    size: int


class _BodyDecoder:
    is_shallow = False

    def decode(self, data: bytes) -> _Body:
        if has_costly_numbers(data):
            raise ClientError(TOO_LARGE, "The body has too many very large or very small numbers.")
        return _Body(decode_checked(data, msgspec.json.decode), len(data))


class RequestLayer(RouteLayer[RequestConfig]):
    key = "request"
    reasons = (INVALID_REQUEST,)
    changes = staticmethod(request_changes)

    def facts(self) -> Facts:
        return Facts(guards={self.key: self.settings})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        config, limit = self.settings, self.config.limits.part
        query, body = config.validators
        query_check = config.query and QueryCheck(names_of(config.query.whole), config.query_schema)
        names = [names_of(config.body.whole)] if config.body else []
        form = FormRules(config, limit) if config.takes_form else None

        async def validated(request: Request) -> Response:
            found = (
                [("query", each) for each in self._check_query(request, query, query_check)]
                if query and query_check
                else []
            )
            if body:
                found += [("body", each) for each in await self._check_body(request, body, names, limit)]
            if form is not None:
                is_required = needs_body(request.method, self.route.allowed)
                found += [("body", each) for each in await form.violations(request, is_required)]
            if found:
                refusal = ClientError(INVALID_REQUEST)
                refusal.fields["errors"] = [
                    {"in": part, "pointer": each.pointer, "detail": each.detail} for part, each in found[:MAX_ERRORS]
                ]
                raise refusal
            return await inner(request)

        return validated

    def _convert_query(self, request: Request) -> dict[str, Any]:
        """Returns the parameters that were sent. Templates see the defaults too."""
        schema = self.settings.query_schema
        assert schema is not None
        given = schema.convert(parse_query(request.query))
        QUERY.set(request.context, schema.defaults | given)
        return given

    def _check_query(self, request: Request, validator: Validator, check: QueryCheck) -> list[Violation]:
        check.check_spelling(request.query)
        given = self._convert_query(request)
        try:
            plain = msgspec.json.decode(encode(given))
        except UnicodeEncodeError:
            return [Violation([], "The query is not UTF-8.")]
        if not (found := validator.violations(plain)):
            check.check_repeats(given, self.settings.query_schema)
        return found

    async def _check_body(
        self, request: Request, validator: Validator, names: list[Names], limit: int
    ) -> list[Violation]:
        body: _Body | None = await read_guarded_json(request, limit, _BodyDecoder(), names)
        if body is None:
            return [Violation([], "A JSON body is required.")] if needs_body(request.method, self.route.allowed) else []
        return validator.violations(body.value, body.size)

    def describe(self, parent: Node, request: Request) -> Request:
        values: dict[str, Any] = {}
        if self.settings.body is not None:
            values["body"] = "required" if needs_body(request.method, self.route.allowed) else "optional"
        if self.settings.takes_form:
            values["form"] = list(self.settings.form_schema.parameters) if self.settings.form_schema else []
            values["files"] = list(self.settings.files)
        if self.settings.query_schema is not None:
            values["query"] = list(self.settings.query_schema.parameters)
            self._convert_query(request := replace(request, context=request.context.fork()))  # for the calls below
        parent.add(self.key, values)
        return request

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        reads_body = self.settings.body or self.settings.takes_form
        return inner.failing_with(TOO_LARGE, UNSUPPORTED_MEDIA_TYPE) if reads_body else inner

    def document(self, operation: OperationDocument) -> None:
        """The declared schemas replace what was inferred from templates or taken from an upstream's document."""
        config, bundle = self.settings, operation.bundle
        for name, parameter in config.query_schema.parameters.items() if config.query_schema else ():
            schemas = [bundle.add(each) for each in parameter.schemas] or [TEXT_SCHEMA]
            for each in schemas if parameter.style else ():
                each.pop("style", None)
                each.pop("explode", None)
            schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
            style = {"style": parameter.style.name, "explode": parameter.style.explode} if parameter.style else {}
            operation.set_parameter("query", name, required=parameter.required, schema=schema, **style)
        if config.takes_form:
            operation.json.pop("requestBody", None)
            if needs_body(operation.method, self.route.allowed):
                operation.json["requestBody"] = request_body(config, bundle)
        if config.body is not None:
            operation.json.pop("requestBody", None)
            if needs_body(operation.method, self.route.allowed):
                content = {"application/json": {"schema": bundle.add(config.body.located)}}
                operation.json["requestBody"] = {"required": True, "content": content}
