"""Reads a configuration's files: the first one, and those that `include` names."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gateway.config.document import Document, Keys, Origin, Problem, parse
from gateway.config.errors import unknown_key
from gateway.config.finding import find, near_misses
from gateway.config.json_schema import NEVER_DEFAULT
from gateway.config.paths import rebase
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig
from gateway.sources import Unreadable, read_text
from gateway.values.yaml_nodes import NBSP_HINT

MAX_FILES = 10_000

_SHAPES = {"upstreams": dict, "steps": dict, "routes": list, "defaults": dict, "include": list}

Defaults = dict[str, dict[str, tuple[Any, Origin]]]
"""For `upstream` and for `route`, each key's value and where it is written."""


class Part(NamedTuple):
    """One file, with the defaults that apply in it."""

    document: Document
    defaults: Defaults


class Includes:
    """`parts` are in the order in which they are named, each file before those that it includes."""

    def __init__(self, first: Document, path: Path, variables: Mapping[str, str]) -> None:
        self.parts: list[Part] = []
        self.is_whole = True
        """Whether every file could be read. If not, errors about missing names would mislead."""
        self._variables = variables
        self._folder = path.parent
        self._seen: dict[Path, tuple[Document, Defaults]] = {}
        """By real path, each file and the defaults that it inherited."""
        self._near_misses: list[tuple[Document, Keys, Path]] = []
        self._add(first, [path], {"upstream": {}, "route": {}})
        for document, keys, missed in self._near_misses:
            if missed.resolve() not in self._seen and self.is_whole:
                message = f"this leaves out {missed}; rename or move that file, or end the glob with .y*ml"
                self._refuse(document, keys, message)

    def _add(self, document: Document, chain: list[Path], inherited: Defaults) -> None:
        """`chain` is the files that lead to this one, from the first to itself."""
        _check_shapes(document)
        position = len(self.parts)
        own = _own_defaults(document)
        defaults = {kind: inherited[kind] | own[kind] for kind in inherited}
        self.parts.append(Part(document, defaults))
        self._seen[chain[-1].resolve()] = (document, inherited)
        for keys, path in self._named(document, chain[-1]):
            self._include(document, keys, [*chain, path], defaults)
        if document.file and self.is_whole:
            _check_reach(document, own, self.parts[position:])

    def _named(self, document: Document, path: Path) -> Iterator[tuple[Keys, Path]]:
        if any(problem.keys[:1] == ("include",) for problem in document.problems):  # such as an unset variable
            self.is_whole = False
            return
        for index, name in enumerate(document.data.get("include", ())):
            keys = ("include", index)
            try:
                found = find(name, path.parent)
            except ValueError as error:
                self._refuse(document, keys, str(error))
                continue
            self._near_misses += [(document, keys, missed) for missed in near_misses(name, path.parent)]
            yield from ((keys, each) for each in found if each != path)  # a glob may match its own file

    def _include(self, parent: Document, keys: Keys, chain: list[Path], defaults: Defaults) -> None:
        path = chain[-1]
        real = path.resolve()
        if real in self._seen and real in (each.resolve() for each in chain[:-1]):
            self._refuse(parent, keys, f"files include each other: {' -> '.join(map(str, chain))}")
        elif real in self._seen:
            earlier, inherited = self._seen[real]
            if any(earlier.data.get(f"{kind}s") and inherited[kind] != defaults[kind] for kind in defaults):
                parent.report(keys, f"{path} is already included with other defaults; include it in one place")
        elif len(self.parts) >= MAX_FILES:
            self._refuse(parent, keys, f"a configuration can have at most {MAX_FILES} files")
        else:
            try:
                document = self._read(path)
            except Unreadable as error:
                self.is_whole = False
                parent.problems.append(Problem(error.line, (), str(error), path))
            else:
                self._add(document, chain, defaults)

    def _read(self, path: Path) -> Document:
        document = parse(read_text(path), self._variables, path, path.parent)
        if not isinstance(document.data, dict | None):
            hint = NBSP_HINT * ("\xa0" in str(document.data))
            raise Unreadable(document.lines[()], f"expected keys such as `upstreams` and `routes`{hint}")
        document.data = document.data or {}
        _check_keys(document)
        rebase(document.data, path.parent, self._folder)
        return document

    def _refuse(self, document: Document, keys: Keys, message: str) -> None:
        self.is_whole = False
        document.report(keys, message)

    @property
    def problems(self) -> list[Problem]:
        return [problem for part in self.parts for problem in part.document.problems]


def _check_reach(document: Document, own: Defaults, reached: list[Part]) -> None:
    """A file that holds only defaults looks as if it set them for the file that includes it."""
    for kind, values in own.items():
        if values and not any(f"{kind}s" in part.document.data for part in reached):
            message = f"these reach no {kind}: defaults apply to their own file and those that it includes"
            document.report(("defaults", kind), message)


def _check_keys(document: Document) -> None:
    for key, value in document.data.items():
        if key == "version":
            if value != 1:
                document.report((key,), "expected 1, as a number without quotes")
        elif key in Config.model_fields and key not in _SHAPES:
            document.report((key,), "only the first file can set this; to vary it by stage, use a ${VARIABLE}")
        elif key not in _SHAPES and not key.startswith("x-"):
            document.report((key,), unknown_key(key, list(_SHAPES)))


def _check_shapes(document: Document) -> None:
    """Makes each key that is merged a list or a mapping, or reports and removes it."""
    data = document.data
    if isinstance(data.get("include"), str | Path):
        data["include"] = [data["include"]]
    for key, shape in _SHAPES.items():
        if key not in data:
            continue
        value = data[key]
        is_list = isinstance(value, Iterable) and not isinstance(value, Mapping | str | bytes)
        if value is None and (document.file or key not in ("upstreams", "routes")):  # all of it is commented out
            data[key] = shape()
        elif is_list if shape is list else isinstance(value, Mapping):
            data[key] = shape(value)
        else:
            del data[key]
            document.report((key,), "expected a list" if shape is list else "expected keys and values")


def _own_defaults(document: Document) -> Defaults:
    found: Defaults = {"upstream": {}, "route": {}}
    for kind, section in document.data.get("defaults", {}).items():
        if kind not in found:
            document.report(("defaults", kind), unknown_key(kind, list(found)))
            continue
        if not isinstance(section, Mapping | None):
            document.report(("defaults", kind), "expected keys and values")
            continue
        known = list((RouteConfig if kind == "route" else UpstreamConfig).model_fields)
        for key, value in (section or {}).items():
            keys = ("defaults", kind, key)
            if key in NEVER_DEFAULT[kind]:
                document.report(keys, f"this belongs to one {kind}, so it has no default")
            elif key not in known:
                document.report(keys, unknown_key(key, known))
            else:
                found[kind][key] = (value, document.origin(keys, is_shared=True))
    return found
