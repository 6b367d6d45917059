"""Reads schemas into the normal form. What is not understood is listed with its place."""

import re
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from gateway.openapi.circles import untangle
from gateway.openapi.dialects import WELL_FORMED, modern, with_null
from gateway.openapi.normal import (
    CHOICES,
    LISTS_OF_SCHEMAS,
    NULL,
    ONE_SCHEMA,
    PREFIX,
    SCHEMAS_BY_NAME,
    UNREAD,
    Definitions,
    Json,
    Located,
    NotUnderstood,
    name_in,
    tags_of,
)
from gateway.openapi.references import Home, References, Source, draft_of

_Scope: TypeAlias = tuple[tuple[str, Home], ...]
"""For each dynamic anchor, the outermost schema that has it on the way here."""

_REFERRING = ("$ref", "$dynamicRef", "$recursiveRef")
_DROPPED = frozenset(
    {"$id", "id", "$schema", "$defs", "definitions", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}
    | {"nullable", "x-nullable", "xml", "contentSchema", *_REFERRING}
)
_MAX_SCOPES = 256


class Reader:
    """Schemas that one reader reads share their definitions."""

    def __init__(self) -> None:
        self.references = References()
        self.definitions = Definitions()
        self.problems: dict[str, str] = {}
        """The code of each one's finding."""
        self._names: dict[tuple[int, _Scope], str] = {}
        self._scopes: set[_Scope] = set()
        self._pending: list[tuple[str, Source, _Scope]] = []
        self._tagged: list[tuple[Json, dict[str, list[str]]]] = []

    def inline(self, value: Any, folder: Path) -> Located:
        """A schema that is in no file. Raises NotUnderstood if it is too deep."""
        schema = self.schema(self.references.of_value(value, folder / "the configuration", ""))
        self.finish()
        return Located(schema, self.definitions)

    def schema(self, source: Source) -> Any:
        """It is complete after `finish`."""
        return self._schema(source, source.home.draft, self._entered((), source.home))

    def finish(self) -> None:
        names = []
        while self._pending:  # a loop, since a chain of references can be thousands long
            name, source, scope = self._pending.pop()
            self.definitions.schemas[name] = self._schema(source, source.home.draft, scope)
            names.append(name)
        while self._tagged:
            _write_tags(*self._tagged.pop(), self.definitions.schemas)
        for name, problem in untangle(names, self.definitions):
            self.definitions.schemas[name] = self.unread(self.definitions.places[name], problem)

    def unread(self, place: str, problem: object, code: str = "not_understood") -> Json:
        self.problems[text := f"{place}: {problem}"] = code
        return {UNREAD: text}

    def _schema(self, source: Source, draft: int, scope: _Scope) -> Any:
        written = source.value
        if not isinstance(written, dict):
            return written if isinstance(written, bool) else self._malformed(source, "a schema")
        schema: Json = {}
        if home := self.references.homes.get(id(written)):
            source, scope = source._replace(home=home), self._entered(scope, home)
        if "$schema" in written and not (draft := draft_of(written["$schema"]) or 0):
            draft = source.home.draft
            schema |= self.unread(source.place, f"{written['$schema']} is not draft 4, 6, 7, 2019-09 or 2020-12")
        keywords = modern(written, draft)
        for key, value in keywords.items():
            if key in WELL_FORMED and not WELL_FORMED[key](value):
                schema |= self._malformed(source._replace(value=value), f"`{key}`")
            elif key in ONE_SCHEMA:
                schema[key] = self._schema(source.at(key, value), draft, scope)
            elif key in LISTS_OF_SCHEMAS or key in SCHEMAS_BY_NAME:
                parts = {at: self._schema(each, draft, scope) for at, each in source.at(key, value).members().items()}
                schema[key] = parts if key in SCHEMAS_BY_NAME else list(parts.values())
            elif key == "required":
                schema[key] = list(dict.fromkeys(value))
            elif key not in _DROPPED and not (key.startswith("x-") and "$ref" in str(value)):  # it would name nothing
                schema[key] = value
        for key in _REFERRING:
            if key in keywords:
                reference = self._reference(key, source, scope)
                schema |= {"allOf": [*schema.get("allOf", ()), reference]} if "$ref" in schema else reference
        if "discriminator" in schema:
            self._discriminator(schema, source, scope)
        return with_null(schema, written)

    def _malformed(self, source: Source, what: str) -> Json:
        return self.unread(source.place, f"this is not a valid JSON Schema: {what} cannot be {source.value!r:.60}")

    def _entered(self, scope: _Scope, home: Home) -> _Scope:
        if not home.dynamic:
            return scope
        return tuple(sorted((dict.fromkeys(home.dynamic, home) | dict(scope)).items(), key=lambda pair: pair[0]))

    def _reference(self, key: str, source: Source, scope: _Scope) -> Json:
        """A dynamic reference becomes a plain one, since a schema is read once for each scope that it is met in."""
        reference = source.value[key]
        try:
            target = self.references.lookup(reference, source.home)
            anchor = reference.partition("#")[2]
            if key != "$ref" and anchor in target.home.dynamic:
                target = self.references.lookup(f"#{anchor}", dict(scope).get(anchor, target.home))
            return {"$ref": PREFIX + self._name(target, scope)}
        except NotUnderstood as error:
            return self.unread(source.place, error, "broken_reference")

    def _name(self, target: Source, scope: _Scope) -> str:
        key = id(target.value), (scope := self._entered(scope, target.home))
        if key not in self._names:
            if scope not in self._scopes and len(self._scopes) >= _MAX_SCOPES:
                raise NotUnderstood(f"its dynamic anchors combine in over {_MAX_SCOPES} ways")
            self._scopes.add(scope)
            name = re.sub(r"\W+", "_", _title(target), flags=re.ASCII) or "Schema"
            origin = id(target.value), tuple((anchor, id(home.root)) for anchor, home in scope)
            self._names[key] = self.definitions.new(name, origin, target.place)
            self.definitions.sources.append(target.value)
            self._pending.append((self._names[key], target, scope))
        return self._names[key]

    def _discriminator(self, schema: Json, source: Source, scope: _Scope) -> None:
        mapping = source.at("discriminator", schema["discriminator"]).child("mapping").members()
        schema["discriminator"] = {"propertyName": schema["discriminator"]["propertyName"]}
        if not schema.keys() & CHOICES:
            return
        tags: dict[str, list[str]] = {}
        for tag, each in mapping.items():
            is_name = re.fullmatch(r"[\w.-]+(?<!\.json)(?<!\.yaml)(?<!\.yml)", str(each.value))
            try:
                target = self.references.lookup(
                    f"#/components/schemas/{each.value}" if is_name else each.value, each.home
                )
                tags.setdefault(self._name(target, scope), []).append(tag)
            except NotUnderstood as error:
                self.unread(each.place, error, "broken_reference")
                return
        for option in schema.get("oneOf") or schema["anyOf"]:
            name = name_in(option) if isinstance(option, dict) else None
            if name and name not in tags and "/schemas/" in (place := self.definitions.places[name]):
                tags[name] = [place.rpartition("/")[2]]
        self._tagged.append((schema, tags))


def _title(target: Source) -> str:
    label, _, fragment = target.place.partition("#")
    return fragment.rpartition("/")[2] or PurePath(label).stem


def _write_tags(schema: Json, tags: dict[str, list[str]], named: Json) -> None:
    """An option that does not say which tag is its own is given that from the mapping, or else from its name."""
    field, options = schema["discriminator"]["propertyName"], schema.get("oneOf") or schema["anyOf"]
    for at, option in enumerate(options):
        if isinstance(option, dict) and option != NULL and (own := tags.get(name_in(option) or "")):
            listed = tags_of(option, field, named)
            if listed is None or (all(tag in listed for tag in own) and len(listed) > len(own)):
                options[at] = {"allOf": [option, {"properties": {field: {"enum": own}}}]}


def inline(value: Any, folder: Path) -> Located:
    return Reader().inline(value, folder)
