"""Writes the YAML output. All input text goes through `_scalar` or `comment`, so it cannot inject YAML."""

import re
from collections.abc import Iterator, Mapping
from textwrap import wrap
from typing import Any, NamedTuple

from gateway.tools.zuul.entries import printable
from gateway.tools.zuul.placeholders import Text

_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)([A-Za-z/][\w./*:-]*(?<!:)|\d+m?s|\d+m)", re.ASCII)


class Commented(NamedTuple):
    """A value with a comment at the end of its line."""

    value: Any
    remark: str


def comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in wrap(printable(text), 116, break_long_words=False, break_on_hyphens=False)]


def block(keys: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """A line for each key whose value is not None. Only `proxy`, which can be long, gets lines of its own."""
    for key, value in keys.items():
        if isinstance(value, Commented):
            yield f"{indent}{key}: {flow(value.value)}  # {value.remark}"
        elif key == "proxy":
            yield f"{indent}{key}:"
            yield from block(value, indent + "  ")
        elif value is not None:
            yield f"{indent}{key}: {flow(value)}"


def flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str | Text):
        return _scalar(str(Text.of([value]) if isinstance(value, str) else value))
    return str(value).lower()


def _scalar(text: str) -> str:
    # Python's escapes for what cannot be printed are YAML's too.
    return text if _PLAIN.fullmatch(text) else '"' + printable(re.sub(r'["\\]', r"\\\g<0>", text)) + '"'
