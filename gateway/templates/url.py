"""Templates that render URLs. Values are escaped, so they cannot break out of their path segment or query parameter."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from gateway.http.charsets import wire_bytes
from gateway.http.paths import has_dot_segment
from gateway.http.query import parameters
from gateway.templates.expression import BadValue, Expression, Scope
from gateway.templates.template import reads_of, split, text_needs
from gateway.values import as_text
from gateway.values.needs import Needs

_SAFE_CHARACTERS = "/?%:@!$&'()*+,;="
_PLAIN = re.compile(r"[\w-]+", re.ASCII)


class UrlTemplate:
    """A path template with an optional query string. `query` adds parameters: a mapping, or a template for one."""

    def __init__(self, path: str, query: Mapping[str, Any] | str | None = None) -> None:
        if not path.startswith("/"):
            raise ValueError("a path starts with /")
        self._path: list[str | Expression] = []
        self._query: list[str | Expression] = []
        into = self._path
        for part in split(path):
            if isinstance(part, str):
                if braced := re.search(r"\{(?:path\.)?([\w.]+)\}", part):
                    raise ValueError(f"a value goes in double braces here: write {{{{ path.{braced[1]} }}}}")
                part = quote(part, safe=_SAFE_CHARACTERS)
                if into is self._path and "?" in part:
                    before, _, part = part.partition("?")
                    into.append(before)
                    into = self._query
            into.append(part)
        self._whole = whole_expression(query) if isinstance(query, str) else None
        named = query.items() if isinstance(query, Mapping) else ()
        self._named = [
            (name, split(as_text(value)))
            for name, given in named
            for value in (given if isinstance(given, list) else [given])
        ]
        self._parts = [*self._path, *self._query, self._whole or "", *(p for _, ps in self._named for p in ps)]
        self.reads = reads_of(self._parts)

    def needs(self) -> Needs:
        return text_needs(self._parts)

    def render(self, scope: Scope) -> tuple[bytes, bytes]:
        """Return the path and the query string."""
        path = ""
        for part in self._path:
            path += part if isinstance(part, str) else _segment(part, scope)
        if not (self._query or self._named or self._whole):
            return path.encode(), b""
        pairs = ["".join([part if isinstance(part, str) else _escaped(part, scope) for part in self._query])]
        for name, parts in self._named:
            if len(parts) == 1 and isinstance(parts[0], Expression):
                pairs += _parameters(name, parts[0].evaluate(scope), parts[0])
            else:
                value = "".join([escape(part) if isinstance(part, str) else _escaped(part, scope) for part in parts])
                pairs.append(f"{escape(name)}={value}")
        if self._whole is not None:
            named = self._whole.evaluate(scope)
            if not isinstance(named, dict):
                raise BadValue(self._whole, "is not an object", named)
            more = [pair for name, value in named.items() for pair in _parameters(name, value, self._whole)]
            return path.encode(), merge_query("&".join(filter(None, pairs)).encode(), "&".join(more).encode())
        return path.encode(), "&".join(filter(None, pairs)).encode()


path_template = lru_cache(maxsize=8192)(UrlTemplate)
"""Loading compiles the same path several times, and a UrlTemplate never changes."""


def merge_query(query: bytes, more: bytes) -> bytes:
    """Append `more` to the query, skipping names that it already has. Servers differ on which duplicate wins."""

    def stem(name: str) -> str:
        return name.partition("[")[0].lower()

    if not query or not more:
        return query or more
    taken = {stem(name) for name, _, _ in parameters(query)}
    return b"&".join([query, *(sent for name, _, sent in parameters(more) if stem(name) not in taken)])


def whole_expression(text: str) -> Expression:
    parts = split(text.strip())
    if len(parts) != 1 or not isinstance(parts[0], Expression):
        raise ValueError('expected one whole template, such as "{{ steps.name.field }}"')
    return parts[0]


def escape(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else quote(wire_bytes(text), safe="")


def scalar(value: Any, expression: Expression) -> str:
    """Convert a value to text for a URL. Raises BadValue for null, a list or an object."""
    if value is None:
        raise BadValue(expression, "has no value")
    if isinstance(value, (dict, list)):
        raise BadValue(expression, "is a list or an object, where a single value is needed", value)
    return as_text(value)


def _escaped(expression: Expression, scope: Scope) -> str:
    return escape(scalar(expression.evaluate(scope), expression))


def _segment(expression: Expression, scope: Scope) -> str:
    value = expression.evaluate(scope)
    if type(value) is int or (type(value) is str and value.isalnum() and value.isascii()):
        return str(value)
    text = scalar(value, expression)
    if not text or has_dot_segment(wire_bytes(text)):
        raise BadValue(expression, "is empty or holds a dot segment, so it cannot go in a path")
    return escape(text)


def _parameters(name: str, value: Any, expression: Expression) -> list[str]:
    """Render `name=value` pairs. A list repeats the parameter, and an empty list omits it."""
    values = value if isinstance(value, list) else [value]
    return [f"{escape(name)}={escape(scalar(one, expression))}" for one in values]
