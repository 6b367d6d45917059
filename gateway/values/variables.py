"""Puts `${NAME}` back where the loader put a variable's value, in whatever is shown or saved.

A value is known by its place: the text that the file has around it, or the field that holds it. So a short one is
found, and the same characters elsewhere are left alone. A long one is also found anywhere, as when it is echoed.
"""

import html
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

SHORTEST = 8
"""A shorter secret is removed only in its place, since the same text could be anything elsewhere."""

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_ALSO = {" ": ("+",), "/": ("\\/",), "'": ("&apos;",)}
_REFERENCE = re.compile(r"(?:\$|%24)(?:\{|%7B)(\w+|file(?::|%3A)[^{}]+?)(?:\}|%7D)")


class Use(NamedTuple):
    """One place where a variable was substituted."""

    name: str
    value: str
    default: str | None = None
    field: str = ""
    """The parameter, header or JSON field that holds it. It is empty for a whole path or body."""
    before: str = ""
    after: str = ""
    """The fixed text on each side."""
    is_joined: tuple[bool, bool] = (False, False)
    """For each side, whether a template or another variable touches it."""
    is_compared: bool = False
    """Whether the gateway tests what it is sent against the value, so that a replay needs the value itself."""
    is_written: bool = False
    """Whether the file has the same text somewhere else."""


class _Rule(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    """Its groups are the text before the value, and the value."""

    def apply(self, text: str) -> str:
        if not self.pattern.search(text):
            return text
        named = {at for each in _REFERENCE.finditer(text) for at in range(*each.span())}  # a value may be "KEY" or "$"
        return self.pattern.sub(
            lambda found: found[0] if found.start(2) in named else f"{found[1]}${{{self.name}}}", text
        )


class _Rules:
    def __init__(self, uses: Iterable[Use], values_of: Callable[[Use], set[str]]) -> None:
        placed: dict[tuple[str, str], None] = {}
        anywhere: dict[str, str] = {}
        self._by_field: dict[str, dict[_Rule, None]] = {}
        for use in uses:
            for value in sorted(values_of(use), key=len, reverse=True):
                found = _spellings(value) if value else r"(?![^&/?\s])"
                start = _spellings(use.before) or ("" if use.is_joined[0] else _START)
                end = _spellings(use.after) or ("" if use.is_joined[1] else _END)
                if use.before or use.after or (value and any(use.is_joined)):
                    placed[use.name, f"({start})({found})(?={end})"] = None
                if use.field:
                    placed[use.name, rf"""({_START}{_spellings(use.field)}(?:=|["']: ?["']))({found}){_END}"""] = None
                if use.field or (value and not (use.before or use.after)):
                    whole = f"^()({found})$"
                    self._by_field.setdefault(use.field.lower(), {})[_Rule(use.name, re.compile(whole))] = None
            if len(use.value) >= SHORTEST and use.value != use.default and not use.is_written:
                anywhere.setdefault(use.value, use.name)
        self._placed = [_Rule(name, re.compile(pattern)) for name, pattern in placed]
        longest_first = sorted(anywhere, key=len, reverse=True)
        self._anywhere = [_Rule(anywhere[value], re.compile(f"()({_spellings(value)})")) for value in longest_first]

    def text(self, text: str, name: str = "") -> str:
        for rule in (*self._by_field.get(name.lower(), ()), *self._placed, *self._anywhere):
            text = rule.apply(text)
        return text

    def value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self._key(key): self.value(each, str(key)) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(each, name) for each in value]
        if type(value) is int and len(digits := str(value)) >= SHORTEST and (text := self.text(digits)) != digits:
            return text
        return self.text(value, name) if isinstance(value, str) else value

    def _key(self, key: Any) -> Any:
        """A field whose name is a plain word keeps it, since templates read it by that name."""
        return self.text(key) if isinstance(key, str) and not key.replace("_", "").isalpha() else key


def _spellings(text: str) -> str:
    """A pattern for the text as it is, and as a URL, a form, JSON or XML writes it."""

    def spellings(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        percent = "".join(f"%(?:25)?{byte:02X}" for byte in character.encode(errors="surrogatepass"))
        escaped = {character, json.dumps(character)[1:-1], html.escape(character), *_ALSO.get(character, ())}
        return f"(?:(?i:{percent})|{'|'.join(map(re.escape, sorted(escaped, key=len, reverse=True)))})"

    return "".join(map(spellings, text))


@dataclass(frozen=True)
class Variables:
    """The variables of one configuration."""

    uses: tuple[Use, ...] = field(default=(), repr=False, compare=False)

    @cached_property
    def _hiding(self) -> _Rules:
        return _Rules(self.uses, lambda use: {use.value} - {use.default or "", ""})

    @cached_property
    def _naming(self) -> _Rules:
        return _Rules(self.uses, lambda use: {use.value, use.default or use.value})

    @cached_property
    def compared(self) -> "Variables":
        """Those in addresses, routes' paths and expressions. No others reach a request's log line, span or record."""
        return Variables(tuple(use for use in self.uses if use.is_compared))

    def hide(self, value: Any) -> Any:
        """Text or any JSON value, fit to show. A default is written in the file, so it stays."""
        return self._hiding.value(value) if self.uses else value

    def neutral(self, value: Any) -> Any:
        """The same whatever values the variables have, so that two runs can be compared."""
        if not self.uses:
            return value
        return self._neutral_text(value) if isinstance(value, str) else self._neutral(value)

    def _neutral(self, value: Any) -> Any:
        return _with_texts(self._naming.value(value), lambda text: _REFERENCE.sub(_plain_reference, text))

    @cached_property
    def _neutral_text(self) -> Callable[[str], str]:
        """A drill compares each call with every recording."""
        return lru_cache(10_000)(self._neutral)

    def restore(self, value: Any, *, escape: Callable[[str], str] = str) -> Any:
        """With today's values in the place of `${NAME}`."""
        values = {use.name: escape(use.value) for use in self.uses}
        if not values:
            return value
        return _with_texts(
            value, lambda text: _REFERENCE.sub(lambda found: values.get(unquote(found[1]), found[0]), text)
        )


def _plain_reference(found: re.Match[str]) -> str:
    return f"${{{unquote(found[1])}}}"


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
