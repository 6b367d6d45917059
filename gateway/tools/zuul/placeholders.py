"""Resolves Spring's `${name:default}` to another key's value if that key exists, or else to an environment variable."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from gateway.tools.zuul.entries import Entry, Note

MAX_PLACEHOLDERS = 200


class Variable(NamedTuple):
    name: str
    default: str | None

    def __str__(self) -> str:
        return f"${{{self.name}}}" if self.default is None else f"${{{self.name}:-{self.default}}}"


@dataclass(frozen=True)
class Text:
    """Plain text and variables, kept apart so that no text can turn into a variable."""

    parts: tuple[str | Variable, ...]

    @classmethod
    def of(cls, parts: Iterable[str | Variable]) -> Self:
        joined: list[str | Variable] = []
        for part in filter(None, parts):
            if isinstance(part, str) and joined and isinstance(joined[-1], str):
                joined[-1] += part
            else:
                joined.append(part)
        return cls(tuple(joined))

    @property
    def variables(self) -> list[Variable]:
        return [part for part in self.parts if isinstance(part, Variable)]

    @property
    def default(self) -> str | None:
        """Its value in an empty environment, if it has one."""
        return None if any(variable.default is None for variable in self.variables) else self.filled("")

    def filled(self, unset: str) -> str:
        values = (part if isinstance(part, str) else part.default for part in self.parts)
        return "".join(unset if value is None else value for value in values)

    def split(self) -> list["Text"]:
        """Split on commas, trim each item, and drop the empty ones."""
        items: list[list[str | Variable]] = [[]]
        for part in self.parts:
            first, *rest = re.split(r"\s*,\s*", part) if isinstance(part, str) else [part]
            items[-1].append(first)
            items += [[piece] for piece in rest]
        return [item for item in map(Text.of, items) if item.parts]

    def __str__(self) -> str:
        """The text in the gateway's configuration syntax."""
        return "".join(part.replace("${", "$${") if isinstance(part, str) else str(part) for part in self.parts)


class Resolver:
    """Resolves the value of one key."""

    def __init__(self, entry: Entry, find: Callable[[str], Entry | None], add_note: Callable[[Note], None]) -> None:
        self._entry = entry
        self._find = find
        self._add_note = add_note
        self._count = 0

    def text(self) -> Text:
        return Text.of(self._parts(self._entry.value, (self._entry,)))

    def _parts(self, value: str, within: tuple[Entry, ...]) -> Iterator[str | Variable]:
        within[-1].require_text()
        while (start := value.find("${")) >= 0 and (end := _closing(value, start)):
            self._count += 1
            if self._count > MAX_PLACEHOLDERS:
                raise self._entry.error("its placeholders expand too far")
            yield value[:start]
            yield from self._placeholder(value[start + 2 : end], within)
            value = value[end + 1 :]
        yield value

    def _placeholder(self, inside: str, within: tuple[Entry, ...]) -> Iterator[str | Variable]:
        name, colon, fallback = inside.partition(":")
        if not re.fullmatch(r"[\w.\[\]-]+", name := name.strip()):
            raise self._entry.error("expected a placeholder such as ${NAME} or ${some.key:default}")
        if (other := self._find(name)) is None:
            yield self._variable(name, Text.of(self._parts(fallback.strip(), within)) if colon else None)
        elif other in within:
            raise self._entry.error("its placeholders refer to each other in a circle")
        else:
            yield from self._parts(other.value, (*within, other))

    def _variable(self, name: str, fallback: Text | None) -> Variable:
        variable = re.sub(r"[.\[\]-]+", "_", name).strip("_").upper() if re.search(r"\W", name) else name
        if name.startswith("random.") or not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise self._entry.error("a placeholder names neither a key in these files nor an environment variable")
        if variable != name:
            self._add_note(
                self._entry.note(f"{name} is not in these files, so it is read from the variable {variable}")
            )
        if fallback is None:
            return Variable(variable, None)
        for inner in fallback.variables:
            self._add_note(self._entry.note(f"defaults do not nest, so {variable} is read and {inner.name} is not"))
        if re.search("[{}]", fallback.filled("")):
            raise self._entry.error(f"the default of {variable} cannot hold a brace")
        return Variable(variable, fallback.default)


def _closing(value: str, start: int) -> int | None:
    depth = 0
    for brace in re.compile("[{}]").finditer(value, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return None
