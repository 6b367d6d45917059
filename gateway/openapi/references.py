"""Follows `$ref`s through local files, with the `referencing` library. Nothing is ever fetched from the network."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from gateway.openapi.files import read_file
from gateway.openapi.normal import NotUnderstood

if TYPE_CHECKING:
    from referencing import Registry, Resource

MAX_DEPTH = 128
MAX_REPEATED = 500_000
"""The values that a file's YAML aliases may add."""
LATEST = 2020
_DRAFT = re.compile(
    r"https?://(?:json-schema\.org/(?:draft-0([4-7])/|draft/(2019|2020)-\d\d/)?(?:hyper-)?schema#?"
    r"|spec\.openapis\.org/oas/3\.\d/dialect/.*)"
)
_IDENTIFYING = frozenset({"$id", "id", "$schema", "$anchor", "$dynamicAnchor", "$recursiveAnchor"})


def draft_of(name: object) -> int | None:
    """4 to 7, 2019 or 2020, if a `$schema` names one of those."""
    found = _DRAFT.fullmatch(name) if isinstance(name, str) else None
    return int(found[1] or found[2] or LATEST) if found else None


@dataclass(eq=False)
class Home:
    """A file, or a schema with an `$id`: what references are relative to."""

    root: Any
    uri: str
    label: str
    draft: int
    outer: "Home | None" = None
    """That of the whole file."""
    inner: "list[Home]" = field(default_factory=list)
    anchors: dict[str, Any] = field(default_factory=dict)
    dynamic: set[str] = field(default_factory=set)
    """The anchors that are dynamic. A `$recursiveAnchor` has the empty name."""


class Source(NamedTuple):
    """A part of a file, as it is written."""

    value: Any
    home: Home
    place: str

    def child(self, key: str) -> "Source":
        return self.at(key, self.value.get(key) if isinstance(self.value, dict) else None)

    def at(self, key: str | int, value: Any) -> "Source":
        return Source(value, self.home, f"{self.place}/{str(key).replace('~', '~0').replace('/', '~1')}")

    def members(self) -> dict[str, "Source"]:
        value = self.value
        pairs = value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
        return {str(key): self.at(key, each) for key, each in pairs}


class References:
    def __init__(self) -> None:
        self.files: dict[Path, Any] = {}
        """The content of each file that was needed, or None if it could not be read."""
        self.homes: dict[int, Home] = {}
        self._registries: dict[Home, Registry[Any]] = {}
        self._found: dict[tuple[Home, str], Source] = {}

    def of_value(self, root: Any, path: Path, label: str) -> Source:
        """Raises NotUnderstood."""
        home = Home(root, path.absolute().as_uri(), label, LATEST)
        self._survey(home)
        return Source(root, self.homes[id(root)], f"{label}#")

    def of_file(self, path: Path) -> Source:
        """Raises ValueError."""
        if self.files.setdefault(path) is None:
            file = read_file(path)
            self.files[path] = file.root
            if id(file.root) not in self.homes:
                try:
                    self.of_value(file.root, file.path, file.path.name)
                except NotUnderstood:
                    self.files[path] = None
                    raise
        home = self.homes[id(self.files[path])]
        return Source(home.root, home, f"{home.label}#")

    def lookup(self, reference: Any, home: Home) -> Source:
        """Raises NotUnderstood."""
        if not isinstance(reference, str):
            raise NotUnderstood("a reference must be text")
        if (home, reference) not in self._found:
            try:
                found = self._lookup(reference, home)
            except NotUnderstood:
                if home.outer is None:
                    raise
                found = self._lookup(reference, home.outer)  # an `$id` is often the URL of a file that was saved here
            self._found[home, reference] = found
        return self._found[home, reference]

    def followed(self, part: Source) -> Source:
        """A part that is not a schema, or the end of its chain of references. Raises NotUnderstood."""
        for _ in range(MAX_DEPTH):
            if not (isinstance(part.value, dict) and "$ref" in part.value):
                return part
            part = self.lookup(part.value["$ref"], part.home)
        raise NotUnderstood("it refers to itself")

    def _lookup(self, reference: str, home: Home) -> Source:
        from referencing.exceptions import Unresolvable  # only a file with a reference loads it

        try:
            found = self._resolver(home).lookup(reference)
            home = self.homes[id(found.resolver.lookup("#").contents)]
        except (Unresolvable, TypeError, ValueError) as error:
            cause = error.__cause__ and error.__cause__.__cause__
            raise NotUnderstood(str(cause or f"{reference} names nothing")) from None
        return Source(found.contents, home, f"{home.label}#{reference.partition('#')[2]}")

    def _resolver(self, home: Home) -> Any:
        """Each file has a registry of its own, since two may use the same `$id`."""
        from referencing import Registry

        file = home.outer or home
        if file not in self._registries:
            resources = [(each.uri, self._resource(each)) for each in reversed([file, *file.inner])]
            resources += [(file.uri, self._resource(self.homes[id(file.root)]))]
            self._registries[file] = Registry(retrieve=self._retrieve).with_resources(resources).crawl()  # type: ignore[call-arg]
        return self._registries[file].resolver(home.uri)

    def _retrieve(self, uri: str) -> "Resource[Any]":
        url = urlsplit(uri)
        if url.scheme != "file" or url.netloc:
            raise ValueError(f"{uri} is not a local file; save a copy beside the configuration")
        return self._resource(self.of_file(Path(url2pathname(url.path))).home)

    def _resource(self, home: Home) -> "Resource[Any]":
        from referencing import Anchor, Specification

        anchor: Any = Anchor

        def entered(segments: object, resolver: Any, subresource: "Resource[Any]") -> Any:
            inner = isinstance(subresource.contents, dict) and self.homes.get(id(subresource.contents))
            return self._resolver(inner) if inner else resolver

        specification: Specification[Any] = Specification(  # type: ignore[call-arg]
            name="surveyed",
            id_of=lambda contents: None,
            subresources_of=lambda contents: (),
            anchors_in=lambda own, _: [anchor(name, own.create_resource(each)) for name, each in home.anchors.items()],
            maybe_in_subresource=entered,
        )
        return specification.create_resource(home.root)

    def _survey(self, file: Home) -> None:
        """Bounds the file, and finds its identifiers. The library would not look for them in an OpenAPI document."""
        homes, seen, repeated = {id(file.root): file}, set(), 0
        pending = [(file.root, file, 0)] if isinstance(file.root, dict | list) else []
        while pending:
            value, home, depth = pending.pop()
            if id(value) in seen:
                repeated += len(value) + 1
            elif type(value) is dict and not _IDENTIFYING.isdisjoint(value):
                home = _identified(value, home, file)
                homes[id(home.root)] = home
            seen.add(id(value))
            if depth > MAX_DEPTH or repeated > MAX_REPEATED:
                problem = f"is over {MAX_DEPTH} levels deep" if depth > MAX_DEPTH else "has aliases that expand too far"
                raise NotUnderstood(f"{file.label or 'it'} {problem}; write its parts once, and name them with $ref")
            for each in value.values() if isinstance(value, dict) else value:
                if type(each) is dict or type(each) is list:
                    pending.append((each, home, depth + 1))
        self.homes |= homes


def _identified(schema: dict[str, Any], home: Home, file: Home) -> Home:
    """The home of a schema, which is told of its anchors."""
    draft = draft_of(schema.get("$schema")) or home.draft
    if schema is file.root:
        file.draft = draft
    written = schema.get("id" if draft == 4 else "$id")
    uri, _, anchor = written.partition("#") if isinstance(written, str) else ("", "", "")
    if uri and "[" not in uri:  # with a bracket it may not be a URL at all
        home = Home(schema, urljoin(home.uri, uri), file.label if schema is file.root else uri, draft, file)
        file.inner.append(home)
    for name in (anchor, schema.get("$anchor"), dynamic := schema.get("$dynamicAnchor")):
        if name and isinstance(name, str):
            home.anchors.setdefault(name, schema)
    if isinstance(dynamic, str):
        home.dynamic.add(dynamic)
    if schema.get("$recursiveAnchor") is True and schema is home.root:
        home.dynamic.add("")
    return home
