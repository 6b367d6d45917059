"""Reads a document's operations as OpenAPI 3 writes them, with every reference followed and every schema normal."""

from collections.abc import Callable, Iterator
from typing import Any

from gateway.openapi import swagger
from gateway.openapi.normal import UNREAD, Json, NotUnderstood
from gateway.openapi.reading import Reader
from gateway.openapi.references import Source
from gateway.openapi.styles import STYLES

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_OF_PATH = frozenset({*METHODS, "$ref", "summary", "description", "servers", "parameters"})
_OF_OPERATION = ("summary", "description", "tags", "deprecated", "security")
_PLAIN = frozenset(
    {"name", "in", "summary", "description", "required", "deprecated", "example", "value"}
    | {"style", "explode", "contentType"}
)
_PARTS_BY_NAME = frozenset({"content", "headers", "examples", "encoding"})
_DEEPEST = 4
"""A response, a header, a media type, an example."""


class Operations:
    def __init__(self, root: Source, reader: Reader) -> None:
        self._root, self._reader = root, reader
        self._is_swagger = "swagger" in root.value
        self._parts: dict[int, Json] = {}

    def paths(self) -> dict[str, dict[str, Json]]:
        items = self._members(self._followed(self._root.child("paths")))
        for path in items:
            if not path.startswith(("/", "x-")):
                self._reader.unread(items[path].place, "a path starts with /")
        return {path: dict(self._path(item)) for path, item in items.items() if path.startswith("/")}

    def schemes(self) -> Json:
        components = self._followed(self._root.child("components"))
        listed = self._root.child("securityDefinitions") if self._is_swagger else components.child("securitySchemes")
        found = {name: self._followed(each).value for name, each in self._members(self._followed(listed)).items()}
        convert: Callable[[Json], Json] = swagger.scheme if self._is_swagger else dict
        return {name: convert(each) for name, each in found.items() if each and UNREAD not in each}

    def _followed(self, part: Source) -> Source:
        """Its value is an object, or None if it is absent."""
        try:
            found = self._reader.references.followed(part)
        except NotUnderstood as error:
            return part._replace(value=self._reader.unread(part.place, error, "broken_reference"))
        if isinstance(found.value, dict | None):
            return found
        return part._replace(value=self._reader.unread(found.place, "expected an object"))

    def _members(self, part: Source) -> dict[str, Source]:
        return {name: each for name, each in part.members().items() if name != UNREAD}

    def _path(self, written: Source) -> Iterator[tuple[str, Json]]:
        item = self._followed(written)
        members = item.members() | (written.members() if isinstance(written.value, dict) else {})
        for key, member in members.items():
            if key in METHODS:
                yield key, self._operation(self._followed(member), members.get("parameters"))
            elif key not in _OF_PATH and not key.startswith("x-"):
                self._reader.unread(member.place, f"expected one of {', '.join(METHODS)}")

    def _operation(self, spec: Source, shared: Source | None) -> Json:
        written = spec.value or {}
        if UNREAD in written:
            return {"parameters": [written], "requestBody": written, "responses": {"default": written}}
        listed = [self._parameter(each) for owner in (shared, spec.child("parameters")) for each in self._list(owner)]
        responses = self._followed(spec.child("responses"))
        operation = {key: written[key] for key in _OF_OPERATION if key in written} | {
            "parameters": list({(each.get("in"), each.get("name")): each for each in listed}.values()),
            "responses": {
                status: self._part(each) for status, each in responses.members().items() if status[:2] != "x-"
            },
        }
        if UNREAD in (responses.value or ()):
            operation["responses"] = {"default": responses.value}
        if self._is_swagger:
            return swagger.operation(operation, self._root.value | written)
        body = spec.child("requestBody")
        return operation | ({} if body.value is None else {"requestBody": self._part(body)})

    def _list(self, part: Source | None) -> list[Source]:
        """What is not a list is given as its only item, to be reported as that."""
        if part is None or part.value is None:
            return []
        try:
            found = self._reader.references.followed(part)
        except NotUnderstood:
            return [part]
        return list(found.members().values()) if isinstance(found.value, list) else [part]

    def _parameter(self, written: Source) -> Json:
        found = self._part(written)
        name, place = found.get("name"), found.get("in")
        if UNREAD in found:
            return {UNREAD: found[UNREAD]}
        if self._is_swagger and place in ("body", "formData") and isinstance(name, str | None):
            return found
        if not isinstance(name, str) or not isinstance(place, str) or place not in STYLES:
            return self._reader.unread(written.place, f"a parameter needs a `name`, and `in`: {', '.join(STYLES)}")
        if found.get("style", STYLES[place][0]) not in STYLES[place]:
            self._reader.unread(written.place, f"in a {place}, `style` is one of {', '.join(STYLES[place])}")
            return {key: each for key, each in found.items() if key != "style"}
        return found

    def _part(self, written: Source, depth: int = 0) -> Json:
        """A parameter, a request body or a response, without its links and extensions."""
        source = self._followed(written)
        value: Json = source.value or {}
        if UNREAD in value or not value:
            return value
        if id(value) not in self._parts:
            part = self._parts[id(value)] = {key: each for key, each in value.items() if key in _PLAIN}
            if value.get("schema") is not None:
                part["schema"] = self._reader.schema(source.child("schema"))
            elif self._is_swagger and "type" in value:
                part["schema"] = self._reader.schema(source._replace(value=swagger.own_schema(value)))
            for key in sorted(value.keys() & _PARTS_BY_NAME) if depth < _DEEPEST else ():
                members = self._members(self._followed(source.child(key)))
                part[key] = {name: self._member(key, each, depth + 1) for name, each in members.items()}
            if self._is_swagger:
                part |= swagger.more_of(value)
        return self._parts[id(value)]

    def _member(self, key: str, member: Source, depth: int) -> Any:
        if key != "examples":
            return self._part(member, depth)
        if self._is_swagger:
            return member.value
        example = self._followed(member).value or {}
        return {key: each for key, each in example.items() if key in ("summary", "description", "value")}
