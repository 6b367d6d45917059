"""The merged Spring settings. Each key is marked when it is read, so that unused keys can be reported."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.tools.zuul.entries import Document, Entry, Key, Note, canonical
from gateway.tools.zuul.placeholders import Resolver, Text

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class IntegerSetting:
    """An integer setting, which may come from an environment variable."""

    value: int | None
    """None for a variable with no default."""
    text: Text | None = None

    def written(self) -> int | Text | None:
        return self.text or self.value


class Settings:
    """Looks up settings and collects notes. When a method takes several names, the first that is set wins."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.notes: dict[Note, None] = {}
        self.sample_values: dict[str, str] = {}
        """A sample value for each variable that has no default, used to validate the output."""
        self._read: set[Entry] = set()
        self._entries: dict[Key, Entry] = {}
        # Spring binds from the winning document down, so its routes come first, and it never mixes two lists.
        for document in reversed(documents):
            taken = {_without_index(key) for key in self._entries}
            self._entries |= {entry.key: entry for entry in document if _without_index(entry.key) not in taken}

    def add_note(self, note: Note) -> None:
        self.notes[note] = None

    def peek(self, name: str) -> Entry | None:
        return self._entries.get(canonical(name))

    def under(self, name: str) -> list[Entry]:
        start = canonical(name)
        return [entry for key, entry in self._entries.items() if key[: len(start)] == start]

    def unread(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry not in self._read]

    def mark_read(self, *entries: Entry) -> None:
        self._read.update(entries)

    def find(self, *names: str) -> Entry | None:
        found = [entry for entry in map(self.peek, names) if entry and entry.value]
        self.mark_read(*filter(None, map(self.peek, names)))
        return found[0] if found else None

    def listed(self, *names: str) -> list[Entry]:
        """The entries of a list, written with commas or by index. Empty if the list is not set."""
        lists = [[e for e in self.under(name) if _without_index(e.key) == canonical(name)] for name in names]
        for entries in lists:
            self.mark_read(*entries)
        return next(filter(None, lists), [])

    def text(self, entry: Entry) -> Text:
        return Resolver(entry, self.peek, self.add_note).text()

    def resolve_defaults(self, entry: Entry, text: Text) -> str:
        """Replace variables with their defaults. Use this for a value that decides the output's structure."""
        for variable in text.variables:
            if variable.default is None:
                raise entry.error(f"this cannot depend on the environment; give {variable.name} a default")
            self.add_note(
                entry.note(f"this cannot depend on the environment, so the default of {variable.name} is used")
            )
        return text.filled("")

    def keep_variables(self, entry: Entry, text: Text, sample_value: str = "1") -> Text:
        """Return the text with its variables intact, and add a note for each one that has no default."""
        for variable in text.variables:
            if variable.default is None:
                self.sample_values.setdefault(variable.name, sample_value if variable is text.parts[0] else "1")
                self.add_note(entry.note(f"set the variable {variable.name} before the gateway reads the file"))
        return text

    def value(self, entry: Entry) -> str:
        return self.resolve_defaults(entry, self.text(entry))

    def string(self, *names: str) -> str:
        return self.value(entry) if (entry := self.find(*names)) else ""

    def items(self, entries: Sequence[Entry]) -> list[tuple[Entry, str]]:
        pairs = ((entry, item.strip()) for entry in entries for item in self.value(entry).split(","))
        return [(entry, item) for entry, item in pairs if item]

    def flag(self, *names: str, default: bool) -> bool:
        if (entry := self.find(*names)) is None:
            return default
        if (flag := _FLAGS.get(self.value(entry).lower())) is None:
            raise entry.error("expected true or false")
        return flag

    def integer(self, *names: str, default: int, maximum: int) -> int:
        entry = self.find(*names)
        return default if entry is None else _parse_integer(entry, self.value(entry), 0, maximum)

    def number(self, *names: str, default: int, minimum: int = 1, maximum: int = 10**9) -> IntegerSetting:
        if (entry := self.find(*names)) is None:
            return IntegerSetting(default)
        text = self.keep_variables(entry, self.text(entry))
        value = _parse_integer(entry, text.filled("1"), minimum, maximum)
        return IntegerSetting(None if text.default is None else value, text if text.variables else None)


def _without_index(key: Key) -> Key:
    return key[:-1] if key and key[-1].isdigit() and key[:-1] != ("zuul", "routes") else key


def _parse_integer(entry: Entry, text: str, minimum: int, maximum: int) -> int:
    if not re.fullmatch(r"[+-]?\d{1,12}", text, re.ASCII) or not minimum <= int(text) <= maximum:
        raise entry.error(f"expected a whole number from {minimum} to {maximum}, in digits alone")
    return int(text)
