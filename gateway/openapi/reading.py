"""Reads schemas into the normal form. What is not understood is listed with its place."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from gateway.openapi.circles import untangle
from gateway.openapi.dialects import WELL_FORMED, modern, with_null
from gateway.openapi.normal import (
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
    closure,
    name_in,
    tags_of,
)
from gateway.openapi.references import Home, References, Source, draft_of
from gateway.openapi.subtypes import Family, Subtype, own_tag, write_options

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
        self._family = Family(self.references)
        self._bases: list[tuple[Json, list[Subtype], list[Any] | None]] = []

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
        while self._bases:
            write_options(*self._bases.pop(), self.definitions.schemas)
        for of_choices, (schema, tags) in product((False, True), self._tagged):
            _write_tags(schema, tags, self.definitions.schemas, of_choices=of_choices)
        self._tagged.clear()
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
        targets: dict[str, Source] = {}
        tags: dict[str, list[str]] = {}
        schemas = "#/definitions" if "swagger" in (source.home.outer or source.home).root else "#/components/schemas"
        for tag, each in mapping.items():
            is_name = re.fullmatch(r"[\w.-]+(?<!\.json)(?<!\.yaml)(?<!\.yml)", str(each.value))
            try:
                targets[tag] = self.references.lookup(f"{schemas}/{each.value}" if is_name else each.value, each.home)
                tags.setdefault(self._name(targets[tag], scope), []).append(tag)
            except NotUnderstood as error:
                self.unread(each.place, error, "broken_reference")
                return
        if not _options(schema):
            listing = (part for part in schema.get("allOf", ()) if any(map(_is_reference, _options(part))))
            if (part := next(listing, None)) is None:
                self._base(schema, source, targets, scope)
                return
            part["discriminator"], schema = schema.pop("discriminator"), part
        for option in _options(schema):
            name = name_in(option) if isinstance(option, dict) else None
            if name and name not in tags and "/schemas/" in (place := self.definitions.places[name]):
                tags[name] = [place.rpartition("/")[2]]
        self._tagged.append((schema, tags))

    def _base(self, schema: Json, source: Source, mapping: dict[str, Source], scope: _Scope) -> None:
        itself, found = self._family.of(source, list(mapping.values()))
        mapped: dict[int, list[str]] = {}
        for tag, target in mapping.items():
            mapped.setdefault(id(target.value), []).append(tag)
        subtypes = []
        for each in found:
            tags = mapped.pop(id(each.value), None)
            is_exact = bool(tags) and not self._family.has_subtypes(each)
            try:
                subtypes.append(Subtype(self._name(each, scope), tags or [own_tag(each)], is_exact))
            except NotUnderstood as error:
                self.unread(each.place, error, "broken_reference")
                return
        own = mapped.pop(id(itself.value), [own_tag(itself)])
        self._bases.append((schema, subtypes, own if mapping and not mapped else None))


def _title(target: Source) -> str:
    label, _, fragment = target.place.partition("#")
    return fragment.rpartition("/")[2] or PurePath(label).stem


def _write_tags(schema: Json, tags: dict[str, list[str]], named: Json, *, of_choices: bool) -> None:
    """An option that does not say which tag is its own is given that from the mapping, or else from its name.

    One that is itself a choice has the tags of its own options, so those are written first.
    """
    field, options = schema["discriminator"]["propertyName"], _options(schema)
    for at, option in enumerate(options):
        name = name_in(option) if isinstance(option, dict) else None
        if not name or name not in tags or bool(_options(named[name])) != of_choices:
            continue
        ends = (each for each in closure([option], named, _inner_options).values() if not _inner_options(each, named))
        inner = [tags_of(each, field, named) for each in ends if each != NULL] if of_choices else []
        inherited = [tag for each in inner for tag in each or ()] if all(inner) else []
        own = inherited if inherited and not any(tag in inherited for tag in tags[name]) else tags[name]
        listed = tags_of(option, field, named)
        if listed is None or (all(tag in listed for tag in own) and len(listed) > len(own)):
            options[at] = {"allOf": [option, {"properties": {field: {"enum": own}}}]}


def _options(schema: Any) -> list[Any]:
    return schema.get("oneOf") or schema.get("anyOf", []) if isinstance(schema, dict) else []


def _is_reference(schema: Any) -> bool:
    return isinstance(schema, dict) and "$ref" in schema


def _inner_options(schema: Json, named: Mapping[str, Any]) -> list[Any]:
    return _options(schema) or _options(named.get(name_in(schema) or ""))


def inline(value: Any, folder: Path) -> Located:
    return Reader().inline(value, folder)
