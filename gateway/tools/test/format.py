"""The schema of a file of tests."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, WithJsonSchema, WrapValidator, model_validator

from gateway.core.types import (
    Count,
    FieldName,
    Many,
    Method,
    Section,
    Status,
    Text,
    UpstreamName,
    Wait,
    checked,
    default,
    extensible,
)
from gateway.values.spelling import suggestion


def _target(path: str) -> None:
    if not path.startswith("/"):
        raise ValueError("a path starts with /, and has no scheme or host")
    if "#" in path:
        raise ValueError("no request has a # in its path; write %23 for the character")


def _not_a_pattern(path: str) -> None:
    if re.search(r"[{}]|/\*+(/|$)", path.partition("?")[0]):
        raise ValueError("this is compared as it is, so it can never match; write the value, as in /users/7")


def _one_line(value: str) -> None:
    if re.search(r"[\0\r\n]", value):
        raise ValueError("a header's value cannot have a line break")


def _time(text: str) -> None:
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)", text):
        raise ValueError("expected a time with its zone, such as 2030-01-31T12:00:00Z")
    datetime.fromisoformat(text)


def _not_false(value: object) -> object:
    if value is False:
        raise ValueError('write null for one that is absent, or "false" for the text')
    return value


def _or_present(value: object, validate: Callable[[object], object]) -> object:
    return value if value is True else validate(_not_false(value))


Target = Annotated[str, checked(_target)]
CallPath = Annotated[Target, checked(_not_a_pattern)]
Word = Annotated[Text, WithJsonSchema({"type": ["string", "number"]})]
Line = Annotated[Word, checked(_one_line)]
_present = WrapValidator(_or_present, json_schema_input_type=str | float | Literal[True] | None)
WantedHeaders = dict[FieldName, Annotated[Line | None, _present]]
WantedQuery = dict[str, Annotated[Many[Word] | None, BeforeValidator(_not_false)]]


class _Message(Section):
    body: Any = None
    """Sent as JSON. Text is sent as it is, if `headers` gives another Content-Type."""
    text: str | None = None
    """In place of `body`: sent as it is."""

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if {"body", "text"} <= self.model_fields_set:
            raise ValueError("give `body` or `text`, and not both")
        return self


class ClientRequest(_Message):
    """What the client sends."""

    method: Method = "GET"
    path: Target
    """With its query, if any."""
    headers: dict[FieldName, Line | None] = default({})
    """With null, one that would be added is left out."""
    claims: dict[str, Any] | None = None
    """The caller has a valid token that holds these. Roles and claims are still checked."""


class CallPattern(Section):
    method: Method = "GET"
    path: CallPath
    """Below the upstream's URL. With a `?`, the query must be just this one, and otherwise it may be any."""
    query: WantedQuery = default({})
    """Parameters that the call must have, or with null must lack."""


class Stub(_Message, CallPattern):
    """An upstream's response. A call gets the first stub that fits it."""

    sent: Any = None
    """It fits only a call whose body matches this."""
    times: Count | None = None
    """It fits this many calls, and later ones go on to the next stub."""
    delay: Wait = default("0s")
    """How late it is."""
    fail: Literal["down", "slow", "reset"] | None = None
    """In place of a response: the connection is refused, no response ever comes, or the connection breaks."""
    status: Status = 200
    headers: dict[FieldName, Many[Line]] = default({})
    unchecked: StrictBool = False
    """It is meant not to fit the upstream's OpenAPI document."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        given = self.model_fields_set
        if self.fail and (stray := sorted(given & {"status", "headers", "body", "text"})):
            raise ValueError(f"with `fail` there is no response, so remove `{stray[0]}`")
        if self.status in (204, 304) and given & {"body", "text"}:
            raise ValueError(f"a {self.status} has no body")
        return self


def _stubs_or_outage(value: object, validate: Callable[[object], object]) -> object:
    if isinstance(value, str) and value not in ("down", "slow"):
        raise ValueError(f"expected a list of stubs, `down` or `slow`{suggestion(value, ['down', 'slow'])}")
    return value if isinstance(value, str) else validate(value)


Stubs = Annotated[
    tuple[Stub, ...], WrapValidator(_stubs_or_outage, json_schema_input_type=list[Stub] | Literal["down", "slow"])
]


class ExpectedCall(CallPattern):
    """A call as the upstream gets it."""

    upstream: UpstreamName
    headers: WantedHeaders = default({})
    """Each has this value, or with true any value, or with null is absent."""
    body: Any = None
    """Objects match by the keys given, and lists match whole. A form is an object."""
    exact: StrictBool = False
    """The objects in `body` have no other keys."""


class Expect(Section):
    """What must hold once the response has come, and the work that it set off has ended."""

    status: Status = 200
    headers: WantedHeaders = default({})
    """Each has this value, or with true any value, or with null is absent."""
    body: Any = None
    """Objects match by the keys given, and lists match whole."""
    exact: StrictBool = False
    """The objects in `body` have no other keys."""
    degraded: Many[str] | None = None
    """The names in Gateway-Degraded, in any order."""
    within: Wait | None = None
    """The longest that the response may take."""
    calls: tuple[ExpectedCall, ...] | None = None
    """All the calls that were sent, in any order."""

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        for key in ("degraded", "within", "calls"):
            if key in self.model_fields_set and getattr(self, key) is None:
                raise ValueError(f"`{key}` is empty, so it checks nothing; give it a value, or [] for an empty list")
        has_body = "body" in self.model_fields_set and (self.body != {} or self.exact)
        if not (has_body or self.headers or self.model_fields_set - {"body", "headers", "exact"}):
            raise ValueError("this expects nothing; give `status`, `body`, `headers`, `degraded` or `calls`")
        if self.exact and "body" not in self.model_fields_set:
            raise ValueError("`exact` is about `body`; give one")
        return self


class _Exchange(Section):
    upstreams: dict[UpstreamName, Stubs] = default({})
    """For each, a list of stubs, or `down`, or `slow`. It holds until a later request gives that upstream others."""
    repeat: Annotated[Count, Field(le=10_000)] = 1
    """The request is sent this many times in a row, and `expect` holds for each."""
    expect: Annotated[Expect | None, BeforeValidator(lambda keys: {} if keys is None else keys)] = Field(
        None, validate_default=False
    )


class Later(_Exchange):
    """A further request to the same gateway."""

    after: Wait = default("0s")
    """The time that passes first."""
    request: ClientRequest | None = None
    """By default, the one before."""


class Case(_Exchange):
    """A test. It has a gateway of its own, with empty caches, closed breakers and no recorded writes."""

    name: Annotated[Text, Field(min_length=1)]
    now: Annotated[str, checked(_time)] | None = None
    """The time at which it starts, such as 2030-01-31T12:00:00Z. By default, the real time."""
    request: ClientRequest
    then: tuple[Later, ...] = ()

    @model_validator(mode="after")
    def _ends_by_expecting(self, info: ValidationInfo) -> Self:
        is_judged_by_caller = (info.context or {}).get("is_from_python")
        if (self.then[-1] if self.then else self).expect is None and not is_judged_by_caller:
            raise ValueError("its last request expects nothing; give it `expect`")
        return self


class Suite(Section):
    """A file of tests."""

    model_config = extensible()

    version: Literal[1]
    """The version of this format."""
    tests: Annotated[tuple[Case, ...], Field(min_length=1)]
