"""Parses YAML into plain values, records each key's line number, and substitutes variables and files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from yaml import Node

from gateway.sources import Unreadable, depend_on, read_text
from gateway.values import decode, yaml_nodes
from gateway.values.variables import Use, Variables
from gateway.values.yaml_nodes import line_of

Keys: TypeAlias = tuple[str | int, ...]

MAX_VALUES = 1_000_000
MAX_DEPTH = 64
_NAME = r"file:(?!-)(?:(?!:-)[^{}])+|[A-Za-z_]\w*"
_VARIABLE = re.compile(r"\$\$\{|\$\{(" + _NAME + r")(?::-((?:[^{}]|\{[^{}]*\})*))?\}|\$\{", re.ASCII)
_BREAK = re.compile(r"\{\{.*?\}\}|[?&\n\0]", re.DOTALL)
"""Where fixed text ends: at a template, a parameter, a line or another variable."""


class Problem(NamedTuple):
    line: int | None
    keys: Keys
    message: str
    file: Path | None = None
    """The included file that it is in. With None it is in the first file."""
    used_at: str = ""
    """For a default or a named step, the file and line at which it does not fit."""

    @property
    def place(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys).removeprefix(".")

    @property
    def text(self) -> str:
        return f"{self.message} (as used at {self.used_at})" if self.used_at else self.message


class Origin(NamedTuple):
    """Where a part of a merged document is written."""

    source: "Document"
    keys: Keys
    is_shared: bool


_EXPRESSION_ERROR = re.compile(
    r"""(\{\{ .*)( is not a valid JMESPath expression, at (?:character \d+|its end))"""
    r"""(?:, (?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"))?(: .*)""",
    re.DOTALL,
)


def _without_pieces_of(uses: list[Use], error: re.Match[str]) -> str:
    """The error of an expression quotes the text at its place, and its remedy may too. Either can cut a value."""
    source, place, remedy = error.groups()
    names = {use.value: f"${{{use.name}}}" for use in sorted(uses, key=lambda use: -len(use.value))}
    words = {word for value in names for word in re.findall(r"\w{3,}", value)}
    source = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], source)
    return source + place + ("" if any(word in remedy for word in words) else remedy)


class Substituted(NamedTuple):
    """A text that has variables in it."""

    text: str
    fixed: str
    """As it is written, with a NUL for each variable."""
    uses: tuple[Use, ...]


@dataclass(eq=False)
class Document:
    """One file, or all of them merged."""

    data: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    overridden: dict[Keys, str] = field(default_factory=dict)
    """The environment variable that overrode each of these keys."""
    substituted: dict[Keys, Substituted] = field(default_factory=dict, repr=False)
    file: Path | None = None
    """Set if it is an included file."""
    first_file: Path | None = None
    origins: dict[Keys, Origin] = field(default_factory=dict)
    shared: "Document | None" = None
    """The defaults and named steps, set out as upstreams and routes, so that the schema checks unused ones too."""
    route_defaults: dict[str, Any] = field(default_factory=dict, repr=False)
    """Those of the first file."""
    is_whole: bool = True
    """False if an included file could not be read."""

    def problem(self, keys: Keys, message: str) -> Problem:
        """Build a problem at the file and line of `keys`, or of its nearest parent that is written."""
        message = message and self._without_values(keys, message)
        if keys in self.overridden:
            return Problem(None, (self.overridden[keys],), message)
        for end in range(len(keys), 0, -1):
            if origin := self.origins.get(keys[:end]):
                found = origin.source.problem((*origin.keys, *keys[end:]), message)
                used_at = self.where(self.problem(keys[: end - 1], "")) if origin.is_shared else ""
                return found._replace(used_at=used_at)
        known = (self.lines[keys[:end]] for end in range(len(keys), -1, -1) if keys[:end] in self.lines)
        return Problem(next(known, None), keys, message, self.file)

    def _without_values(self, keys: Keys, message: str) -> str:
        uses = [use for at, each in self.substituted.items() if at[: len(keys)] == keys for use in each.uses]
        quoted = [use._replace(before=mark, after=mark) for use in uses for mark in "'\"`"]
        if secrets := [use for use in uses if use.value not in ("", use.default)]:
            message = _EXPRESSION_ERROR.sub(partial(_without_pieces_of, secrets), message)
        hidden: str = Variables((*uses, *quoted)).hide(message)
        return hidden

    def substituted_at(self, keys: Keys) -> Substituted | None:
        for end in range(len(keys), 0, -1):
            if origin := self.origins.get(keys[:end]):
                return origin.source.substituted_at((*origin.keys, *keys[end:]))
        return self.substituted.get(keys)

    def report(self, keys: Keys, message: str) -> None:
        self.problems.append(self.problem(keys, message))

    def origin(self, keys: Keys, *, is_shared: bool = False) -> Origin:
        return Origin(self, keys, is_shared)

    def where(self, problem: Problem) -> str:
        return f"{problem.file or self.first_file}:{problem.line}" if problem.line else problem.place


def parse(text: str, environment: Mapping[str, str], file: Path | None = None, folder: Path = Path()) -> Document:
    """`file` is given for an included one. `folder` is where a `${file:PATH}` starts. Raises Unreadable."""
    root = yaml_nodes.document(text)
    reader = _Reader(environment, file, folder)
    reader.document.data = None if root is None else reader.value(root, ())
    return reader.document


def texts_in(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(each, (*keys, key))


def _content(path: Path, fallback: str | None) -> str:
    """Editors and `echo` end a file with a line break, which is no part of the value. Raises Unreadable."""
    depend_on(path)
    if fallback is not None and not path.exists():
        return fallback
    return read_text(path).removesuffix("\n") or fallback or ""


class _Reader:
    def __init__(self, environment: Mapping[str, str], file: Path | None, folder: Path) -> None:
        self.document = Document(file=file)
        self._environment = environment
        self._folder = folder
        self._count = 0

    def value(self, node: Node, keys: Keys, merged: int = 0) -> Any:
        self._count += 1
        line = self.document.lines.setdefault(keys, line_of(node))
        if self._count > MAX_VALUES or len(keys) + merged > MAX_DEPTH:
            raise Unreadable(line, yaml_nodes.TOO_FAR)
        if node.tag.startswith("!"):
            remedy = "use `include` for a file, ${NAME} for a variable, or quotes for text that starts with !"
            raise Unreadable(line, f"YAML tags such as !include are not supported; {remedy}")
        if node.id == "scalar":
            return self._scalar(node, keys)
        if node.id == "mapping":
            return self._mapping(node, keys, merged)
        return [self.value(item, (*keys, index), merged) for index, item in enumerate(node.value)]

    def _mapping(self, node: Node, keys: Keys, merged: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = line_of(key)
            if key.id != "scalar":
                raise Unreadable(line, 'a value that starts with a template needs quotes: "{{ ... }}"')
            if key.tag.endswith(":merge"):
                for source in reversed(value.value if value.id == "sequence" else [value]):
                    if source.id != "mapping":
                        raise Unreadable(line, "<< takes a mapping, or a list of them")
                    inherited |= self.value(source, keys, merged + 1)
                continue
            inner = (*keys, key.value)
            if key.value in own:
                self.document.problems.append(Problem(line, inner, "this key is given twice", self.document.file))
            if key.value.startswith("\xa0"):
                raise Unreadable(line, "the line is indented with non-breaking spaces")
            self.document.lines[inner] = line
            own[key.value] = self.value(value, inner, merged)
        return inherited | own if inherited else own

    def _scalar(self, node: Node, keys: Keys) -> Any:
        kind, text = node.tag.rpartition(":")[2], node.value
        if kind == "null":
            return None
        if kind == "bool":
            return text.lower() == "true"
        if kind in ("int", "float"):
            try:
                return decode(text.encode())
            except ValueError:  # such as `1.`, which is not a number in JSON
                return text
        return self._substitute(text, keys) if "${" in text else text

    def _substitute(self, written: str, keys: Keys) -> str:
        found = [(each, self._variable(each, keys)) for each in _VARIABLE.finditer(written)]
        values = (value for _, value in found)
        text = _VARIABLE.sub(lambda _: next(values), written)
        fixed = _VARIABLE.sub(lambda each: "\0" if each[1] else "${", written.replace("\0", ""))
        named = [(each, value) for each, value in found if each[1]]
        field = next((key for key in reversed(keys) if isinstance(key, str)), "")
        uses = []
        for (each, value), place in zip(named, re.finditer("\0", fixed), strict=False):
            before, after = fixed[: place.start()], fixed[place.end() :]
            in_template = before.rfind("{{") > before.rfind("}}")
            before, after = _BREAK.split(before)[-1], _BREAK.split(after)[0]
            is_joined = fixed[: place.start()].endswith(("}}", "\0")), fixed[place.end() :].startswith(("{{", "\0"))
            uses.append(Use(each[1], value.strip(), each[2], field, before, after, is_joined, in_template))
        if uses:
            self.document.substituted[keys] = Substituted(text, fixed, tuple(uses))
        return text

    def _variable(self, found: re.Match[str], keys: Keys) -> str:
        name, fallback = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            message = "expected ${NAME} or ${NAME:-default}, or ${file:PATH}; write $${ for a plain ${"
        elif name.startswith("file:"):
            path = self._folder / Path(name.removeprefix("file:")).expanduser()
            try:
                return _content(path, fallback)
            except Unreadable as error:
                message = error.in_file(path)
        elif fallback is not None:
            return self._environment.get(name) or fallback
        elif name in self._environment:
            return self._environment[name]
        else:
            message = f"the variable {name} is not set, in the environment or in .env"
        self.document.report(keys, message)
        return ""
