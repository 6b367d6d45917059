"""The Link header (RFC 8288, section 3). Every quantifier is possessive, so reading it takes linear time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_IN_QUOTES = rb'(?:[^"\\]|\\.)*+'
_TARGET = re.compile(rb"[\s,]*+(?:<([^<>]*+)>)?")
_PARAMETER = re.compile(rb'\s*+;\s*+([^\s=;,"]*+)\s*+(?:=\s*+(?:"(%b)"?|([^\s;,]*+)))?' % _IN_QUOTES, re.DOTALL)
_REST = re.compile(rb'(?:[^,"]|"%b"?)*+' % _IN_QUOTES, re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)


class Link(NamedTuple):
    """Where its parts are in the header's value, without their brackets and quotes."""

    target: slice
    parameters: dict[bytes, slice]
    """By their names in lower case. Of two with one name, the first counts."""


def links(value: bytes) -> Iterator[Link]:
    """A member with no target is skipped, and so is the rest of one from where it is malformed."""
    at = 0
    while at < len(value):
        target = _TARGET.match(value, at)
        assert target is not None
        at, parameters = target.end(), dict[bytes, slice]()
        while found := _PARAMETER.match(value, at):
            at, group = found.end(), 2 if found[2] is not None else 3
            parameters.setdefault(
                found[1].lower(), slice(at, at) if found[group] is None else slice(*found.span(group))
            )
        if target[1] is not None:
            yield Link(slice(*target.span(1)), parameters)
        rest = _REST.match(value, at)
        assert rest is not None
        at = rest.end()


def next_link(value: bytes) -> bytes | None:
    """The target of `rel=next`. A link with an anchor is about another resource (section 3.2)."""
    for target, parameters in links(value):
        relations, anchor = (value[parameters.get(name, slice(0))] for name in (b"rel", b"anchor"))
        if not anchor and b"next" in _ESCAPE.sub(rb"\1", relations).lower().split():
            return value[target].strip()
    return None
