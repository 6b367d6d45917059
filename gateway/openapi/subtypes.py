"""A discriminator on a base that lists no options. They are the schemas that include it with `allOf`."""

from contextlib import suppress
from typing import Any, NamedTuple

from gateway.openapi.normal import PREFIX, Json, NotUnderstood, tags_of
from gateway.openapi.references import Home, References, Source

_OWN_TAG = ("x-discriminator-value", "x-ms-discriminator-value")


class Subtype(NamedTuple):
    name: str
    """Of its definition."""
    tags: list[Any]
    is_exact: bool
    """The mapping gives its tags, and it has no subtypes of its own."""


class Family:
    """Which of the named schemas include which."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._homes: set[Home] = set()
        self._known: set[int] = set()
        self._children: dict[int, list[Source]] = {}
        self._owners: dict[int, Source] = {}

    def of(self, base: Source, mapped: list[Source]) -> tuple[Source, list[Source]]:
        """The named schema that the base is written in, and its subtypes, with the nearest first."""
        if (file := base.home.outer or base.home) not in self._homes:
            self._homes.add(file)
            root = Source(file.root, file, f"{file.label}#")
            lists = root.child("components").child("schemas"), root.child("definitions"), root.child("$defs")
            mapped = [*(each for listed in lists for each in listed.members().values()), *mapped]
        for each in mapped:
            self._add(each)
        found = [self._owners.get(id(base.value), base)]
        seen = {id(found[0].value)}
        for each in found:
            for child in self._children.get(id(each.value), ()):
                if id(child.value) not in seen:
                    seen.add(id(child.value))
                    found.append(child)
        return found[0], found[1:]

    def has_subtypes(self, schema: Source) -> bool:
        return id(schema.value) in self._children

    def _add(self, schema: Source) -> None:
        if id(schema.value) in self._known:
            return
        self._known.add(id(schema.value))
        for part in schema.child("allOf").members().values():
            if (reference := part.child("$ref").value) is None:
                self._owners[id(part.value)] = schema
                continue
            with suppress(NotUnderstood):  # it is reported if the schema is used
                parent = self._references.lookup(reference, part.home)
                self._children.setdefault(id(parent.value), []).append(schema)


def own_tag(schema: Source) -> Any:
    """For a schema that no mapping names."""
    written = (schema.child(key).value for key in _OWN_TAG)
    return next((each for each in written if each is not None), schema.place.rpartition("/")[2])


def write_options(base: Json, subtypes: list[Subtype], own: list[Any] | None, named: Json) -> None:
    """Gives the base an `anyOf`, whose last option is the base alone. That has the tags in `own`, or else any other.

    Without a mapping any tag is allowed, since generators often leave out that the tags are not the schemas' names.
    """
    field = base["discriminator"]["propertyName"]
    allowed, options, taken = tags_of(base, field, named), list[Json](), list[Any]()
    for name, tags, is_exact in subtypes:
        reference = {"$ref": PREFIX + name}
        if (listed := tags_of(reference, field, named)) is not None:
            tags = [tag for tag in tags if tag in listed] or (listed if listed != allowed else [])
        if tags := [tag for tag in tags if tag not in taken]:
            taken += tags
            options.append({"allOf": [reference, _having(field, {"enum": tags})]})
            if is_exact:  # so that it has its tag wherever it is named
                named[name]["allOf"] = [*named[name].get("allOf", ()), _having(field, {"enum": tags})]
    if not options:
        return
    if allowed is None and own is None:
        options.append(other_tags(field, taken))
    elif rest := [tag for tag in allowed or own or () if tag not in taken]:
        is_open = not all(tag in (own or ()) for tag in rest)
        options.append(_having(field, {"enum": rest}) | ({"additionalProperties": True} if is_open else {}))
    base["anyOf"] = options


def other_tags(field: str, taken: list[Any]) -> Json:
    """The option for a subtype that the document does not describe."""
    return _having(field, {"not": {"enum": taken}}) | {"additionalProperties": True}


def _having(field: str, schema: Json) -> Json:
    return {"properties": {field: schema}}
