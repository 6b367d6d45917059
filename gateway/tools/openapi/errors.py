"""What a route's `errors` make of the responses that its upstreams and the gateway would give."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from gateway.core.document import ErrorShape
from gateway.openapi.bundle import Json

Source: TypeAlias = Mapping[str, Json | None]
"""Responses by status, range or `default`. None is for a status within a range that never reaches the client."""

PROBLEM: Json = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/GatewayProblem"}}}
_RULE_FAILED: Json = {"description": "A rule in `errors` failed.", "content": PROBLEM}
_CODE = re.compile(r"[\w.:/#-]+")
_STATUSES = {"4XX": range(400, 500), "5XX": range(500, 600)}


class Shape(NamedTuple):
    rule: ErrorShape
    content: Json | None
    """None if the rule keeps the error's body."""


def reshaped(source: Source, shapes: Sequence[Shape], known: Mapping[str, Any]) -> Iterator[Source]:
    """The sources that take this one's place. `known` has the fields of `error` that all its errors share."""
    listed = dict(source)
    if listed.get("default"):
        listed = dict.fromkeys(_STATUSES, listed["default"]) | listed
    errors = {key: response for key, response in listed.items() if key[0] in "45"}
    yield listed | dict.fromkeys(errors)
    for key, response in errors.items():
        if response is None:
            continue
        statuses = [each for each in _STATUSES[key] if str(each) not in errors] if key in _STATUSES else [int(key)]
        elsewhere: dict[str, Json | None] = dict.fromkeys(errors)
        for rule, content in shapes:
            verdicts = {status: rule.fits(_with_status(known, status)) for status in statuses}
            if fitting := [status for status in statuses if verdicts[status] is not False]:
                shaped = response if content is None else _with_content(response, content)
                places = [key] if len(fitting) > 10 else map(str, fitting)
                yield {str(rule.status): shaped} if rule.status else elsewhere | dict.fromkeys(places, shaped)
                if rule.may_fail:
                    yield elsewhere | {key: _RULE_FAILED}
            statuses = [status for status in statuses if not verdicts[status]]
            elsewhere = elsewhere | {str(status): None for status in fitting if verdicts[status]}
        if statuses:
            yield elsewhere | {key: response}


def _with_status(known: Mapping[str, Any], status: int) -> dict[str, Any]:
    return {"status": status, "reason": "upstream_refused" if status < 500 else "bad_status", **known}


def _with_content(response: Json, content: Json) -> Json:
    description = response["description"].replace(", as its upstream sent it", "")
    return response | {"description": description, "content": content}


def with_constants(schema: Any, written: Any) -> Any:
    """A client tells the shapes apart by a code that a rule writes out. A sentence may be reworded, so is only text."""
    if isinstance(written, dict) and "properties" in schema:
        fields = {name: with_constants(each, written.get(name)) for name, each in schema["properties"].items()}
        return schema | {"properties": fields}
    return schema | {"const": written} if isinstance(written, str) and _CODE.fullmatch(written) else schema
