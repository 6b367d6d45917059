"""The settings of request."""

from collections.abc import Collection
from functools import cached_property
from typing import Self

from pydantic import model_validator

from gateway.core.documents import Schema
from gateway.core.types import Section
from gateway.openapi.query import QuerySchema
from gateway.openapi.validation import Validator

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
