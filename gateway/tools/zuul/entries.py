"""Spring configuration entries with their source locations, and the importer's notes about them."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

Key: TypeAlias = tuple[str, ...]

_PART = re.compile(r"\[([^\]]*)\]|([^.\[]+)")
_BEFORE_SERVICE = (("hystrix", "command"), ("hystrix", "threadpool"), ("zuul", "eureka"))


def canonical(key: str) -> Key:
    """Normalize a key so that camelCase, kebab-case and snake_case match. Route and service names keep their dashes."""
    written = [(bracketed or plain).strip().strip("\ufeff") for bracketed, plain in _PART.findall(key)]
    parts = [re.sub("[-_]", "", part.lower()) for part in written]
    if parts[:2] == ["zuul", "routes"]:
        parts[2:3] = written[2:3]
    elif tuple(parts[:2]) in _BEFORE_SERVICE:
        parts[2:3] = [name.lower() for name in written[2:3]]
    elif parts[1:2] == ["ribbon"]:
        parts[0] = written[0].lower()
    return tuple(parts)


def printable(text: str) -> str:
    """Escape unprintable characters, so that the text cannot break out of a comment or control a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class Note(NamedTuple):
    """A message for the user. It names keys but never values, which may be secrets."""

    message: str
    key: str = ""
    file: str = ""
    line: int | None = None
    exposes: bool = False
    """Whether the gateway may allow requests that Zuul blocked."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return printable(": ".join(filter(None, (place, "WARNING" if self.exposes else "", self.key, self.message))))


class CannotImport(Exception):
    """The input cannot be used. Its text is `file:line: key: message`."""

    def __init__(self, note: Note) -> None:
        super().__init__(str(note))


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    value: str
    file: str
    line: int

    @cached_property
    def key(self) -> Key:
        return canonical(self.name)

    def note(self, message: str, *, exposes: bool = False) -> Note:
        return Note(message, self.name, self.file, self.line, exposes)

    def error(self, message: str) -> CannotImport:
        return CannotImport(self.note(message))

    def require_text(self) -> None:
        """Refuse a name or a value that could not be decoded. Call this only for an entry that is used."""
        if re.search("[\udc80-\udcff]", self.name + self.value):
            raise self.error("this is not UTF-8; save the file as UTF-8")
        if re.search("[\ud800-\udfff]", self.name + self.value):
            raise self.error("a \\u escape gives half of a character")


Document: TypeAlias = list[Entry]
