"""The settings of request."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from gateway.core.documents import Schema
from gateway.core.types import Count, Many, Section, Size, default
from gateway.openapi.query import QuerySchema
from gateway.openapi.validation import Validator

_BODILESS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})


def _media_type(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+/([\w.+-]+|\*)", text, re.ASCII):
        raise ValueError("expected a media type, such as image/png or image/*")
    return text.lower()


class FileConfig(Section):
    """What a form's file must be."""

    required: bool = True
    """Whether the form must have it."""
    types: Many[Annotated[str, AfterValidator(_media_type)]] = ()
    """The types that the client may label it with, such as `image/png` or `image/*`. By default it may have any."""
    max_size: Size | None = None
    """Replaces `limits.file`. Past it the response is 413."""
    max_count: Count = 1
    """How many files the field takes. Above 1, templates always see a list."""


class RequestConfig(Section):
    """JSON Schemas that a request must fit."""

    body: Schema | None = None
    """For the JSON body, which a POST, PUT or PATCH must then have."""
    query: Schema | None = None
    """For the query, as an object. Templates see its values converted to their types, with their defaults."""
    form: Schema | None = None
    """For a form's fields, in place of `body`. They are converted as the query's values are."""
    files: dict[str, FileConfig] = default({})
    """A form's files, by field. With this or `form`, any other file is refused."""

    @property
    def takes_form(self) -> bool:
        return bool(self.form or self.files)

    @cached_property
    def form_schema(self) -> QuerySchema | None:
        return QuerySchema(self.form.located) if self.form else None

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
        if self.body is None and self.query is None and not self.takes_form:
            raise ValueError("expected a schema for `body`, for `query`, or for both; for a form, `form` or `files`")
        if self.body and self.takes_form:
            raise ValueError("`body` is for JSON, so it cannot go with `form` or `files`; put the fields in `form`")
        if self.form and self.form_schema:
            _check_text_schema("form", self.form_schema, Validator(self.form.whole))
            if both := sorted(self.files.keys() & self.form_schema.parameters):
                raise ValueError(f"{both[0]!r} is in both `form` and `files`; list a file only in `files`")
        query, _ = self.validators
        if self.query_schema and query:
            _check_text_schema("query", self.query_schema, query)
        return self


def _check_text_schema(key: str, schema: QuerySchema, validator: Validator) -> None:
    if not (schema.kinds or schema.parameters) or schema.kinds - {"object"}:
        raise ValueError(f"`{key}` describes an object; write {{type: object, properties: {{NAME: SCHEMA}}}}")
    objects = schema.objects if key == "query" else {}
    plain = [pair for pair in schema.parameters.items() if pair[0] not in objects]
    for name, parameter in (*plain, *(pair for each in objects.values() for pair in each.parameters.items())):
        if "object" in parameter.kinds or parameter.item_kinds & {"object", "array"}:
            hint = "; an object of those needs `style: deepObject`" if key == "query" else ""
            raise ValueError(f"the parameter {name!r} can be only text, a number, a boolean or a list of those{hint}")
    for violation in validator.violations(schema.defaults):
        if violation.path and violation.path[0] in schema.defaults:
            raise ValueError(f"the default of {violation.path[0]!r} does not fit its schema: {violation.detail}")


def needs_body(method: str, allowed: Collection[str] | None) -> bool:
    """Whether a request must have a body, on a route that has a schema for one and takes the `allowed` methods."""
    if method == "DELETE":  # beside a POST or a PUT, the schema is meant for those
        return allowed is not None and _BODILESS.issuperset(set(allowed) - {"DELETE"})
    return method not in _BODILESS
