"""One operation of the gateway's OpenAPI document, as layers add to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gateway.openapi.bundle import Bundle, Json
from gateway.templates.types import Type

TEXT_SCHEMA = {"type": "string"}


def place_of(parameter: Json) -> tuple[str, str]:
    kind, name = str(parameter.get("in")), str(parameter.get("name"))
    return kind, name.lower() if kind == "header" else name


class ErrorShape(NamedTuple):
    """What a layer makes of some errors. Of a route's shapes, the first that fits applies."""

    fits: Callable[[Mapping[str, Any]], bool | None]
    """Given the status, and maybe the reason and the step. None if it depends on more."""
    status: int | None
    body: Type | None
    """None keeps the error's own, as it does for `status`."""
    template: Any
    media_type: str | None
    may_fail: bool
    """Whether it may give the plain problem document instead."""


@dataclass
class OperationDocument:
    method: str
    json: Json
    bundle: Bundle
    security_schemes: Json

    def parameter(self, kind: str, name: str) -> Json:
        """The one that is listed already, or an empty one."""
        place = place_of({"in": kind, "name": name})
        return next((each for each in self.json["parameters"] if place_of(each) == place), {})

    def set_parameter(self, kind: str, name: str, **fields: object) -> None:
        """It replaces one that a template reads, or that the upstream's document lists."""
        old = self.parameter(kind, name)
        others = [each for each in self.json["parameters"] if each is not old]
        self.json["parameters"] = [*others, {"name": name, "in": kind, "schema": TEXT_SCHEMA, **fields}]

    def add_header(self, name: str, on: Callable[[str], bool] = lambda status: True, **fields: object) -> None:
        """Add a header to the responses with these statuses."""
        for status, response in self.json["responses"].items():
            if on(status):
                response["headers"] = response.get("headers", {}) | {name: {"schema": TEXT_SCHEMA, **fields}}
