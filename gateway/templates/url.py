"""Templates that render URLs. Values are escaped, so they cannot break out of their path segment or query parameter."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from gateway.http.charsets import wire_bytes
from gateway.http.paths import has_dot_segment
from gateway.http.query import parameters
from gateway.openapi.styles import Style, Styles
from gateway.templates.expression import BadValue, Expression, Scope
from gateway.templates.fields import UnusableName, fields_of
from gateway.templates.styled import styled_pairs, words_of
from gateway.templates.template import Template, expressions_in, reads_of, split, text_needs
from gateway.values import as_text
from gateway.values.needs import Needs

_SAFE_CHARACTERS = "/?%:@!$&'()*+,;="
_PLAIN = re.compile(r"[\w-]+", re.ASCII)


class UrlTemplate:
    """A path template with an optional query string. `query` adds parameters: a mapping, or a template for one."""

    def __init__(
        self,
        path: str,
        query: Mapping[str, Any] | str | None = None,
        *,
        is_form: bool = False,
        styles: Styles | None = None,
    ) -> None:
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
        self._named = [(str(name), _compiled(value)) for name, value in named]
        self._is_form = is_form
        self._styles = (styles or {}).get("form" if is_form else "query", {})
        self._sources = {name: [*expressions_in(value)] for name, value in named if name in self._styles}
        as_json = {name for name, style in self._styles.items() if style.name == "json"}
        self._json = {
            name: Template(value) for name, value in named if name in as_json and isinstance(value, dict | list)
        }
        self._path_styles = _whole_segments(self._path, (styles or {}).get("path", {}))
        in_values = expressions_in([value for _, value in named])
        self._parts = [*self._path, *self._query, self._whole or "", *in_values]
        self.reads = reads_of(self._parts)

    def needs(self) -> Needs:
        return text_needs(self._parts)

    def render(self, scope: Scope) -> tuple[bytes, bytes]:
        """Return the path and the query string."""
        path = ""
        if self._path_styles:
            path = "".join(
                _styled_segment(part, self._path_styles.get(at), scope) for at, part in enumerate(self._path)
            )
        else:
            for part in self._path:
                path += part if isinstance(part, str) else _segment(part, scope)
        if not (self._query or self._named or self._whole):
            return path.encode(), b""
        pairs = ["".join([part if isinstance(part, str) else _escaped(part, scope) for part in self._query])]
        for name, source in self._named:
            if name in self._json:
                pairs += self._styled(name, self._json[name].render(scope)) or ()
            elif isinstance(value := self._value(source, scope, self._takes_object(name)), str):
                pairs.append(f"{escape(name)}={escape(value)}")
            elif (styled := self._styled(name, value, self._sources.get(name, ()))) is not None:
                pairs += styled
            else:
                fields = fields_of(name, value, is_written=True)
                pairs += [f"{escape(field)}={escape(as_text(each))}" for field, each in fields]
        if self._whole is not None:
            more = self._of_whole(self._whole, scope)
            return path.encode(), merge_query("&".join(filter(None, pairs)).encode(), "&".join(more).encode())
        return path.encode(), "&".join(filter(None, pairs)).encode()

    def _of_whole(self, whole: Expression, scope: Scope) -> list[str]:
        if not isinstance(named := whole.evaluate(scope), dict):
            raise BadValue(whole, "is not an object", named)
        pairs: list[str] = []
        for name, value in named.items():
            if not self._is_form and whole.from_client and not whole.fields and not self._takes_object(name):
                _refuse_objects(value, whole)
            given, styled = _fields(name, value, whole), self._styled(name, value, [whole])
            pairs += [f"{escape(field)}={escape(text)}" for field, text in given] if styled is None else styled
        return pairs

    def _takes_object(self, name: str) -> bool:
        return name in self._styles and self._styles[name].fields is not None

    def _styled(self, name: str, value: Any, parts: Sequence[Expression] = ()) -> list[str] | None:
        if (style := self._styles.get(name)) is None:
            return None
        is_ambiguous = style.name.endswith("Delimited") and not style.explode and isinstance(value, list)
        if is_ambiguous and parts and any(style.separator in escape(as_text(each)) for each in value):
            raise BadValue(parts[0], "has an item that holds the list's separator")  # which is escaped as that is
        return styled_pairs(style, value, escape)

    def _value(self, source: Any, scope: Scope, takes_object: bool = False) -> Any:
        """A parameter's value. A list that a template gives inside a written one joins it."""
        if isinstance(source, str):
            return source
        if isinstance(source, Expression):
            return self._given(source, scope, takes_object)
        if isinstance(source, dict):
            return {key: self._value(each, scope) for key, each in source.items()}
        if isinstance(source, tuple):
            return "".join([part if isinstance(part, str) else scalar(part.evaluate(scope), part) for part in source])
        items: list[Any] = []
        for each in source:
            value = self._value(each, scope)
            items += value if isinstance(each, Expression) and isinstance(value, list) else [value]
        return items

    def _given(self, expression: Expression, scope: Scope, takes_object: bool) -> Any:
        if not isinstance(value := expression.evaluate(scope), dict | list):
            return scalar(value, expression)
        # Many servers take `owner[ne]=me` for a filter, so a client must not make one where a single value was meant.
        if not (self._is_form or takes_object) and expression.from_client and not _makes_objects(expression):
            _refuse_objects(value, expression)
        _fields("", value, expression)
        return value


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


def _whole_segments(parts: list[str | Expression], styles: Mapping[str, Style]) -> dict[int, Style]:
    """The style of each part that is a segment by itself."""
    found, texts = {}, [part if isinstance(part, str) else "{}" for part in parts]
    for at, part in enumerate(parts) if styles else ():
        before, after = "".join(texts[:at]), "".join(texts[at + 1 :])
        is_whole = isinstance(part, Expression) and before.endswith("/") and after[:1] in "/"
        if is_whole and (style := styles.get(str(before.count("/")))):
            found[at] = style
    return found


def _styled_segment(part: str | Expression, style: Style | None, scope: Scope) -> str:
    if isinstance(part, str):
        return part
    if style is None or not (words := words_of(part.evaluate(scope), escape)):
        return _segment(part, scope)  # which says what is wrong with the value
    text = style.text(escape(style.parameter), words)
    if not text or has_dot_segment(unquote_to_bytes(text)):
        raise BadValue(part, "is empty or holds a dot segment, so it cannot go in a path")
    return text


def _compiled(source: Any) -> Any:
    """Each text becomes itself, its one expression, or a tuple of its parts."""
    if isinstance(source, Mapping):
        return {key: _compiled(each) for key, each in source.items() if each is not None}
    if isinstance(source, list):
        return list(map(_compiled, source))
    parts = split(as_text(source))
    return parts[0] if len(parts) == 1 else parts


def _fields(name: str, value: Any, expression: Expression) -> list[tuple[str, str]]:
    """An empty list or object gives none. Raises BadValue for a value that cannot be sent."""
    try:
        return [(field, scalar(each, expression)) for field, each in fields_of(name, value)]
    except UnusableName:
        raise BadValue(expression, "has a key that is empty or holds a bracket") from None


def _refuse_objects(value: Any, expression: Expression) -> None:
    for each in value if isinstance(value, list) else [value]:
        scalar(each, expression)


def _makes_objects(expression: Expression) -> bool:
    return expression.calls("merge") or any(node.kind == "object" for node in expression.tree.walk())
