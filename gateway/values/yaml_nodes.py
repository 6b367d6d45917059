"""Reads YAML 1.2, for every file that the gateway takes. libyaml parses, since pure Python is ten times slower."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser

from gateway.sources import Unreadable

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


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def documents(text: str) -> Iterator[Node]:
    """The root of each document. An alias is the same node as its anchor. Raises Unreadable."""
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise Unreadable(line, "YAML cannot hold a control character; save the file as UTF-8 text")
    events = iter(CParser(_TEXT_IN_1_2.sub(_masked, text)).get_event, None)
    try:
        for event in events:
            if type(event) is yaml.DocumentStartEvent:
                yield _node(next(events), events, {})
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text) from None
    except (RecursionError, yaml.YAMLError, UnicodeError):
        raise Unreadable(None, "this is not YAML, or is nested too deep") from None


def document(text: str) -> Node | None:
    """The root of the only document. Raises Unreadable."""
    root, *others = [*documents(text)] or [None]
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


def _node(event: Any, events: Iterator[Any], anchors: dict[str, Node]) -> Node:
    """The library's own composer refuses an anchor that is set twice, and overflows the C stack on deep nesting."""
    kind = type(event)
    if kind is yaml.AliasEvent:
        if event.anchor not in anchors:
            raise yaml.MarkedYAMLError(problem="found an undefined alias", problem_mark=event.start_mark)
        return anchors[event.anchor]
    tag = None if event.tag == "!" else event.tag
    if kind is yaml.ScalarEvent:
        text = event.value
        if _MASK in text:
            text = _MASKED.sub(lambda found: chr(int(found[1], 16)), text)
        found = event.implicit[0] and _KIND.fullmatch(text)
        node = ScalarNode(
            tag or _TAGS[str(found.lastgroup) if found else "str"], text, event.start_mark, None, event.style
        )
    elif kind is yaml.SequenceStartEvent:
        node = SequenceNode(tag or "tag:yaml.org,2002:seq", [], event.start_mark, None)
    else:
        node = MappingNode(tag or "tag:yaml.org,2002:map", [], event.start_mark, None)
    if event.anchor:
        anchors[event.anchor] = node
    while kind is not yaml.ScalarEvent and not isinstance(event := next(events), yaml.CollectionEndEvent):
        item = _node(event, events, anchors)
        node.value.append(item if kind is yaml.SequenceStartEvent else (item, _node(next(events), events, anchors)))
    return node


def _explained(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    lines = text.split("\n")[: (error.problem_mark or error.context_mark).line + 1]
    # `key:<NBSP>value` is plain text to YAML, which notices only at a later line.
    for number, line in enumerate(lines, 1):
        if re.match(r" *(- +)*([\w.-]+:|-)?\xa0", line):
            return Unreadable(number, f"this is not valid YAML: {_NBSP}")
    problem = ", ".join(filter(None, (error.context, error.problem)))
    hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, lines[-1])), None)
    return Unreadable(len(lines), f"this is not valid YAML: {f'{hint} ({problem})' if hint else problem}")
