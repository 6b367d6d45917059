"""Templates that render JSON values and headers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from gateway.http.charsets import wire_bytes
from gateway.http.messages import Headers
from gateway.openapi.styles import Style, Styles
from gateway.templates.expression import BadValue, Expression, Scope, expression
from gateway.templates.needs import Read
from gateway.templates.styled import words_of
from gateway.templates.tokens import closing_braces
from gateway.values import as_text
from gateway.values.needs import DECODED, KEPT, UNUSED, Needs, union

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@lru_cache(maxsize=32768)
def split(text: str) -> tuple[str | Expression, ...]:
    """Split the text into literal parts and expressions, in order."""
    parts: list[str | Expression] = []
    while "{{" in text:
        literal, _, text = text.partition("{{")
        end = closing_braces(text)
        compiled, text = expression(text[:end]), text[end + 2 :]
        parts += [literal, compiled] if literal else [compiled]
    return (*parts, text) if text else tuple(parts)


def expressions_in(source: Any) -> Iterator[Expression]:
    """Those in all the strings of a JSON value."""
    if isinstance(source, str):
        yield from (part for part in split(source) if isinstance(part, Expression))
    elif isinstance(source, dict | list | tuple):
        for member in source.values() if isinstance(source, dict) else source:
            yield from expressions_in(member)


def text_needs(parts: Iterable[str | Expression]) -> Needs:
    return union(*(part.needs(DECODED) for part in parts if isinstance(part, Expression)))


def reads_of(parts: Iterable[str | Expression]) -> set[Read]:
    return {read for part in parts if isinstance(part, Expression) for read in part.reads}


class Template:
    """Any JSON value with templates in its strings. A string that is one whole template keeps its value's type."""

    def __init__(self, source: Any) -> None:
        self.reads: set[Read] = set()
        self._source = source
        self.render = self._compile(source)

    def needs(self, wanted: Needs = KEPT) -> Needs:
        """What it needs of the scope, given what is needed of its result."""
        return _needs(self._source, wanted)

    def _compile(self, source: Any) -> Callable[[Scope], Any]:
        if isinstance(source, Mapping):
            fields = [(key, self._compile(value)) for key, value in source.items()]
            return lambda scope: {key: render(scope) for key, render in fields}
        if isinstance(source, list | tuple):
            items = [self._compile(item) for item in source]
            return lambda scope: [render(scope) for render in items]
        if not isinstance(source, str) or "{{" not in source:
            return lambda _: source
        parts = split(source)
        self.reads |= reads_of(parts)
        if len(parts) == 1 and isinstance(parts[0], Expression):
            return parts[0].evaluate
        return lambda scope: "".join([part if isinstance(part, str) else _text(part, scope) for part in parts])


def _needs(source: Any, wanted: Needs) -> Needs:
    if isinstance(source, Mapping):
        return union(*(_needs(value, wanted.field(key)) for key, value in source.items()))
    if isinstance(source, list | tuple):
        return union(*(_needs(item, wanted.item) for item in source))
    if not isinstance(source, str):
        return UNUSED
    parts = split(source)
    return parts[0].needs(wanted) if len(parts) == 1 and isinstance(parts[0], Expression) else text_needs(parts)


def _text(part: Expression, scope: Scope) -> str:
    value = part.evaluate(scope)
    return "" if value is None else as_text(value)


def _joined(value: Any, style: Style, part: Expression) -> Any:
    def checked(text: str) -> str:
        if "," in text:  # a header has no way to escape it
            raise BadValue(part, "has an item with a comma, so it cannot go in this header")
        return text

    words = None if style.name == "json" else words_of(value, checked)
    return value if words is None else style.text("", words)


def _lines(part: Expression, scope: Scope) -> list[bytes]:
    """A list gives a header line for each item."""
    value = part.evaluate(scope)
    texts = [as_text(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
    if any(map(_CONTROL.search, texts)):
        raise BadValue(part, "holds a control character, so it cannot go in a header")
    return [wire_bytes(text.strip(" \t")) for text in texts]


class HeaderTemplates:
    """Header templates by name. A header whose value is missing is omitted, and a list gives a line for each item."""

    def __init__(self, sources: Mapping[str, str | Sequence[str] | None], styles: Styles | None = None) -> None:
        self._styles = {name.encode(): each for name, each in (styles or {}).get("header", {}).items()}
        named = {name.lower().encode(): source for name, source in sources.items()}
        lines = {name: [source] if isinstance(source, str) else source or () for name, source in named.items()}
        self._fields = [(name, split(line.strip())) for name in lines for line in lines[name]]
        self.names = frozenset(named)
        self.reads = {read for _, parts in self._fields for read in reads_of(parts)}
        if any(isinstance(part, str) and _CONTROL.search(part) for _, parts in self._fields for part in parts):
            raise ValueError("a header cannot hold a line break or control character")

    def needs(self) -> Needs:
        return text_needs(part for _, parts in self._fields for part in parts)

    def render(self, scope: Scope) -> Headers:
        headers = []
        for name, parts in self._fields:
            if name == b"set-cookie" and len(parts) == 1 and isinstance(parts[0], Expression):
                headers += [(name, line) for line in _lines(parts[0], scope)]
                continue
            texts = []
            for part in parts:
                value = part if isinstance(part, str) else part.evaluate(scope)
                if value is None:
                    break
                if isinstance(value, dict | list) and name in self._styles and isinstance(part, Expression):
                    value = _joined(value, self._styles[name], part)
                texts.append(as_text(value))
                if isinstance(part, Expression) and _CONTROL.search(texts[-1]):
                    raise BadValue(part, "holds a control character, so it cannot go in a header")
            else:
                headers.append((name, wire_bytes("".join(texts).strip(" \t"))))
        return headers
