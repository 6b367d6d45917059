"""Reads YAML 1.2, for every file that the gateway takes. libyaml parses, since pure Python is ten times slower."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser

from gateway.sources import Unreadable
from gateway.values.json_text import as_yaml

_NBSP = "it has a non-breaking space, so type a plain one in its place"
NBSP_HINT = f"; {_NBSP}"
_HINTS = {
    "\t": "YAML takes spaces, not tabs",
    "\xa0": _NBSP,
    "^```": "remove the Markdown fence around the text",
    r"\{\{|\$\{|/\{|[:-] +[*@%]": "put quotes around a value that has { or starts with *, @ or %",
}
_KIND = re.compile(
    r"(?P<null>null|Null|NULL|~|)|(?P<bool>true|True|TRUE|false|False|FALSE)|(?P<merge><<)"
    r"|(?P<int>-?(?:0|[1-9][0-9]*))|(?P<float>-?(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)"
)
"""`no` and dates are text, as in YAML 1.2. So is 01310100, which is a code and not a number."""
_TAGS = {kind: f"tag:yaml.org,2002:{kind}" for kind in ("str", *_KIND.groupindex)}

# libyaml reads YAML 1.1, where these are syntax. In 1.2 they are text, so it is given letters in their place.
_TEXT_IN_1_2 = re.compile(
    r"""[:?](?<=[\s\[{,].)(?<!["'] :)(?=\S)"""  # as in [::1]
    r"""|:(?<!["']:)(?=[,?\]}])"""  # as in [urn:a:]
    r"|[&*](?<![^\s\[{,].)[\w./-]+(?::[\w./-]+)*"  # an anchor such as &base.v1
)
_MASK = "x" + secrets.token_hex(6)
_MASKED = re.compile(_MASK + "([0-9a-f]{6})")
_PIECE = re.compile(r".{1,32768}[^\n,]*.?", re.DOTALL)
"""It ends at a line's end or a comma, which nothing that is masked spans."""

MAX_REPEATED = 1_000_000
"""Aliases may repeat so many values, or in a larger file one for each of its characters."""
_CHARACTERS_PER_VALUE = 32
TOO_FAR = "the file expands too far; an alias may refer to itself, or aliases repeat too much"

Takers = Mapping[str, Callable[[Node], None]]


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def documents(text: str, takers: Takers | None = None) -> Iterator[Node]:
    """The root of each document. An alias is the same node as its anchor. Raises Unreadable."""
    composer = _Composer(as_yaml(text))
    try:
        for event in composer.events:
            if type(event) is yaml.DocumentStartEvent:
                yield composer.root(takers)
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text) from None
    except (RecursionError, yaml.YAMLError, UnicodeError):
        raise Unreadable(None, "this is not YAML, or is nested too deep") from None


def document(text: str, takers: Takers | None = None) -> Node | None:
    """The root of the only document. Raises Unreadable.

    `takers` are given the items of the top-level lists that they name, as each is read. Those lists stay empty.
    """
    root, *others = [*documents(text, takers)] or [None]
    if others:
        raise Unreadable(line_of(others[0]), "expected a single document; remove the --- between the two")
    return root


def value_of(node: Node) -> Any:
    """Plain values, with keys that are text. Raises Unreadable."""
    try:
        return _Constructor().construct_document(node)
    except yaml.MarkedYAMLError as error:
        raise Unreadable(error.problem_mark.line + 1, "expected plain values, with no YAML tags") from None


class _Constructor(SafeConstructor):  # type: ignore[misc]
    def construct_mapping(self, node: MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}


def _masked(found: re.Match[str]) -> str:
    return re.sub(r"[^&*\w-]", lambda each: f"{_MASK}{ord(each[0]):06x}", found[0], flags=re.ASCII)


class _Pieces:
    """A text as a stream. A search through all of a large one would hold the GIL, and so the event loop."""

    def __init__(self, text: str) -> None:
        self._text, self._pieces = text, _PIECE.finditer(text)

    def read(self, size: int) -> str:
        if (piece := next(self._pieces, None)) is None:
            return ""
        text, (start, end) = self._text, piece.span()
        if control := yaml.reader.Reader.NON_PRINTABLE.search(text, start, end):
            line = text.count("\n", 0, control.start()) + 1
            raise Unreadable(line, "YAML cannot hold a control character; save the file as UTF-8 text")
        parts: list[str] = []
        for found in _TEXT_IN_1_2.finditer(text, start, end):
            parts += text[start : found.start()], _masked(found)
            start = found.end()
        return "".join([*parts, text[start:end]])


class _Composer:
    """The library's own refuses an anchor that is set twice, and overflows the C stack on deep nesting."""

    def __init__(self, text: str) -> None:
        self.events: Iterator[Any] = iter(CParser(_Pieces(text)).get_event, None)
        self._anchors: dict[str, Node] = {}
        self._sizes: dict[Node, int] = {}
        """For each anchored node that has ended, its values with aliases written out."""
        self._size = 0
        self._may_repeat = max(MAX_REPEATED, len(text))

    def root(self, takers: Takers | None) -> Node:
        self._anchors, self._sizes = {}, {}
        return self._node(next(self.events), takers)

    def _node(self, event: Any, takers: Takers | None = None, take: Callable[[Node], None] | None = None) -> Node:
        kind, events, before = type(event), self.events, self._size
        if kind is yaml.AliasEvent:
            return self._aliased(event)
        tag = None if event.tag == "!" else event.tag
        self._size += 1
        if kind is yaml.ScalarEvent:
            node = _scalar(event, tag)
            self._size += len(node.value) // _CHARACTERS_PER_VALUE
        elif kind is yaml.SequenceStartEvent:
            node = SequenceNode(tag or "tag:yaml.org,2002:seq", [], event.start_mark, None)
        else:
            node = MappingNode(tag or "tag:yaml.org,2002:map", [], event.start_mark, None)
        if anchor := event.anchor:
            self._anchors[anchor] = node
        while kind is not yaml.ScalarEvent and not isinstance(event := next(events), yaml.CollectionEndEvent):
            item = self._node(event)
            if kind is yaml.SequenceStartEvent:
                (take or node.value.append)(item)
            else:
                taker = takers.get(item.value) if takers and isinstance(item, ScalarNode) else None
                node.value.append((item, self._node(next(events), None, taker)))
        if anchor:
            self._sizes[node] = self._size - before
        return node

    def _aliased(self, event: Any) -> Node:
        if (node := self._anchors.get(event.anchor)) is None:
            raise yaml.MarkedYAMLError(problem="found an undefined alias", problem_mark=event.start_mark)
        if node not in self._sizes or self._sizes[node] > self._may_repeat:
            raise Unreadable(event.start_mark.line + 1, TOO_FAR)
        self._size += self._sizes[node]
        self._may_repeat -= self._sizes[node]
        return node


def _scalar(event: Any, tag: str | None) -> Node:
    text = event.value
    if _MASK in text:
        text = _MASKED.sub(lambda found: chr(int(found[1], 16)), text)
    found = event.implicit[0] and _KIND.fullmatch(text)
    return ScalarNode(tag or _TAGS[str(found.lastgroup) if found else "str"], text, event.start_mark, None, event.style)


def _explained(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    lines = text.split("\n")[: (error.problem_mark or error.context_mark).line + 1]
    # `key:<NBSP>value` is plain text to YAML, which notices only at a later line.
    for number, line in enumerate(lines, 1):
        if re.match(r" *(- +)*([\w.-]+:|-)?\xa0", line):
            return Unreadable(number, f"this is not valid YAML: {_NBSP}")
    problem = ", ".join(filter(None, (error.context, error.problem)))
    hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, lines[-1])), None)
    return Unreadable(len(lines), f"this is not valid YAML: {f'{hint} ({problem})' if hint else problem}")
