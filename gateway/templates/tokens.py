"""Splits an expression into tokens, and finds where it ends in a template."""

import re
from typing import Any, NamedTuple

from gateway.values import decode

_TOKEN = re.compile(
    r"""[ \t\r\n]*+(?:
        (?P<name>[A-Za-z_]\w*+)
      | (?P<variable>\$[A-Za-z_]\w*+)
      | (?P<number>\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)
      | (?P<quoted>"(?:\\.|[^"\\])*+")
      | (?P<text>'(?:\\.|[^'\\])*+')
      | (?P<json>`(?:\\.|[^`\\])*+`)
      | (?P<sign>\[\?|\[\]|\|\||&&|[=!<>]=|//|.)
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_SAME_SIGNS = {"\N{MULTIPLICATION SIGN}": "*", "\N{DIVISION SIGN}": "/", "\N{MINUS SIGN}": "-"}
_SHOWN = 1000


class Invalid(ValueError):
    """An expression that cannot be loaded."""

    def __init__(self, source: str, at: int, problem: str, closing: str = " }}") -> None:
        place = f"at character {at + 1}, {source[at : at + 16]!r}" if at < len(source) else "at its end"
        shown = source if len(source) <= _SHOWN else "..."  # a part could end inside a variable's value
        super().__init__(f"{{{{ {shown}{closing} is not a valid JMESPath expression, {place}: {problem}")


class Token(NamedTuple):
    kind: str
    """A sign itself, or else: name, variable, number, quoted, literal or end."""
    value: Any
    start: int
    end: int


def tokens(source: str) -> list[Token]:
    found = []
    for match in _TOKEN.finditer(source):
        kind = str(match.lastgroup)
        try:
            found.append(Token(*_read(kind, match[kind]), *match.span(kind)))
        except ValueError:
            raise Invalid(source, match.start(kind), "this is not valid JSON") from None
    return [*found, Token("end", None, len(source), len(source))]


def _read(kind: str, text: str) -> tuple[str, Any]:
    match kind:
        case "sign":
            return _SAME_SIGNS.get(text, text), text
        case "text":
            return "literal", text[1:-1].replace("\\'", "'")
        case "json":
            return "literal", _backticked(text[1:-1].replace("\\`", "`"))
        case "quoted":
            return kind, decode(text.encode())
        case "number":
            return kind, int(text) if text.isdigit() else decode(text.encode())
    return kind, text


def _backticked(text: str) -> Any:
    """JMESPath's first edition takes what is not JSON as text, as in `open`."""
    try:
        return decode(text.encode())
    except ValueError:
        return decode(f'"{text.lstrip()}"'.encode())


def closing_braces(text: str) -> int:
    """Where the `}}` is that ends the expression at the start of the text. Its own braces and texts are skipped."""
    depth, has_object = 0, False
    for match in _TOKEN.finditer(text):
        sign, at = match["sign"], match.end() - 1
        if sign in ("'", '"', "`"):
            raise _unclosed(text, at, f"this {sign} is never closed")
        if sign == "}" and not depth:
            if text.startswith("}}", at):
                return at
            remedy = "an object needs its own } before the }}" if has_object else "a template ends with }}"
            raise _unclosed(text, at, f"a brace is missing: {remedy}")
        depth += (sign == "{") - (sign == "}")
        has_object |= sign == "{"
    remedy = "each { needs its }, and then a template ends with }}" if has_object else "add }} at its end"
    raise _unclosed(text, len(text), f"a {{{{ is never closed: {remedy}")


def _unclosed(text: str, at: int, problem: str) -> Invalid:
    return Invalid(text.strip(), at - (len(text) - len(text.lstrip())), problem, closing="")
