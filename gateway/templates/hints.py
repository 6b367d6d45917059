"""The remedy for an expression that does not parse, from the tokens around the place where it fails."""

import re

from gateway.templates.tokens import Token

_WORDS = {
    "and": "write && for `and`",
    "or": "write || for `or`",
    "not": "write ! for `not`",
    "if": "write a choice as condition ? a : b",
    "is": "write == null or != null to test for null",
    "in": "write contains(list, value) to look for a value in a list",
}
_SIGNS = {
    "=": "write == to compare",
    "&": "write && for `and`",
    **{quote: f"this {quote} is never closed" for quote in "'\"`"},
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "use straight quotes: ' for text, and \" for a name"),
}
_PAIRS = {"<>": "write != for `not equal`", "=>": "write >=", "=<": "write <=", "??": "write || for a default"}
_URI = re.compile(r"(claims\.)?([\w.-]+[:/][\w.:/-]+)")
_HYPHENATED = re.compile(r"\w+(-\w+)+")


def hint(source: str, before: Token, token: Token) -> str | None:
    if named := _URI.fullmatch(source):
        quoted = f'{named[1] or ""}"{named[2]}"'
        return f"a name with : or / needs double quotes, and YAML needs single ones around those: '{quoted}'"
    for start in (before.start, token.start):
        if remedy := _PAIRS.get(source[start : start + 2]):
            return remedy
    if before.kind == "name" and before.value == "not":
        return _WORDS["not"]
    if token.kind == "name":
        return _WORDS.get(token.value.lower())
    if token.kind.isalpha() and not token.kind.isascii():
        return 'a name with such a letter needs double quotes, as in body."pre\u00e7o"'
    if (before.kind, token.kind) == (".", "number"):
        return f'write [{token.value}] for an item of a list, or ."{token.value}" for a field'
    return _SIGNS.get(token.kind)


def hyphen_hint(source: str, name: Token) -> str | None:
    """`headers.x-tenant` could be a subtraction, but it is far more likely a name."""
    if (whole := _HYPHENATED.match(source, name.start)) is None:
        return None
    return f'a name with a hyphen needs quotes: "{whole[0]}". To subtract, put spaces around the -'
