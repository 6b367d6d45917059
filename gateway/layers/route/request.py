"""`request`: validates the body and the query against JSON Schemas, before any upstream is called."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
from pydantic import model_validator

from gateway.http.errors import ClientError, InvalidRequest
from gateway.http.messages import Handler, Request, Response
from gateway.layers.ambiguity import QueryCheck, read_guarded_json
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, RouteLayer
from gateway.layers.worst_case import Case, WorstCase
from gateway.openapi.keywords import has_costly_numbers
from gateway.openapi.names import names_of
from gateway.openapi.query import QuerySchema
from gateway.openapi.validation import MAX_ERRORS, Validator, Violation
from gateway.schema.documents import Schema
from gateway.schema.types import Section
from gateway.templates.scope import parse_query
from gateway.values import encode
from gateway.values.codec import decode_checked
from gateway.values.names import Names

_BODILESS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})


class RequestConfig(Section):
    """JSON Schemas that a request must fit."""

    body: Schema | None = None
    """For the JSON body, which a POST, PUT or PATCH must then have."""
    query: Schema | None = None
    """For the query, as an object. Templates see its values converted to their types, with their defaults."""

    @cached_property
    def query_schema(self) -> QuerySchema | None:
        return QuerySchema(self.query.located) if self.query else None

    @cached_property
    def validators(self) -> tuple[Validator | None, Validator | None]:
        """For the query and for the body."""
        query, body = (Validator(schema.whole) if schema else None for schema in (self.query, self.body))
        return query, body

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.body is None and self.query is None:
            raise ValueError("expected a schema for `body`, for `query`, or for both")
        query, _ = self.validators
        if self.query_schema and query:
            _check_query_schema(self.query_schema, query)
        return self


def _check_query_schema(schema: QuerySchema, validator: Validator) -> None:
    if not (schema.kinds or schema.parameters) or schema.kinds - {"object"}:
        raise ValueError("`query` describes an object; write {type: object, properties: {NAME: SCHEMA}}")
    for name, parameter in schema.parameters.items():
        if "object" in parameter.kinds or parameter.item_kinds & {"object", "array"}:
            raise ValueError(f"the parameter {name!r} can be only text, a number, a boolean or a list of those")
    for violation in validator.violations(schema.defaults):
        if violation.path and violation.path[0] in schema.defaults:
            raise ValueError(f"the default of {violation.path[0]!r} does not fit its schema: {violation.detail}")


def needs_body(method: str, allowed: Collection[str] | None) -> bool:
    """Whether a request must have a body, on a route that has a schema for one and takes the `allowed` methods."""
    if method == "DELETE":  # beside a POST or a PUT, the schema is meant for those
        return allowed is not None and _BODILESS.issuperset(set(allowed) - {"DELETE"})
    return method not in _BODILESS


class _Body(NamedTuple):
    value: Any
    size: int


class _BodyDecoder:
    is_shallow = False

    def decode(self, data: bytes) -> _Body:
        if has_costly_numbers(data):
            raise ClientError("too_large", "The body has too many very large or very small numbers.")
        return _Body(decode_checked(data, msgspec.json.decode), len(data))


class RequestLayer(RouteLayer[RequestConfig]):
    key = "request"
    reasons = ("invalid_request",)

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        config, limit = self.settings, build.config.limits.part
        query, body = config.validators
        query_check = config.query and QueryCheck(names_of(config.query.whole))
        names = [names_of(config.body.whole)] if config.body else []

        async def validated(request: Request) -> Response:
            found = (
                [("query", each) for each in self._check_query(request, query, query_check)]
                if query and query_check
                else []
            )
            if body:
                found += [("body", each) for each in await self._check_body(request, body, names, limit)]
            if found:
                raise InvalidRequest(
                    [{"in": part, "pointer": each.pointer, "detail": each.detail} for part, each in found[:MAX_ERRORS]]
                )
            return await inner(request)

        return validated

    def _convert_query(self, request: Request) -> dict[str, Any]:
        """Returns the parameters that were sent. Templates see the defaults too."""
        schema = self.settings.query_schema
        assert schema is not None
        given = schema.convert(parse_query(request.query))
        request.context.query = schema.defaults | given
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

    def describe(self, parent: Node, request: Request) -> None:
        values: dict[str, Any] = {}
        if self.settings.body is not None:
            values["body"] = "required" if needs_body(request.method, self.route.allowed) else "optional"
        if self.settings.query_schema is not None:
            values["query"] = list(self.settings.query_schema.parameters)
            self._convert_query(request)  # the calls that are shown below use the converted values
        parent.add(self.key, values)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner.failing_with("too_large", "unsupported_media_type") if self.settings.body else inner
