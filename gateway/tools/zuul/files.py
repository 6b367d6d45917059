"""Reads `.properties` and YAML files into documents of flat keys, as Spring does."""

import re
from collections.abc import Iterator
from pathlib import Path

import javaproperties
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.document import MAX_DEPTH
from gateway.sources import Unreadable, read_text
from gateway.tools.zuul.entries import CannotImport, Document, Entry, Note
from gateway.values import yaml_nodes
from gateway.values.yaml_nodes import line_of

MAX_VALUES = 100_000
# Maven fills in a value such as @project.version@ before Spring reads the file. Until then it is not valid YAML.
_MAVEN_VALUE = re.compile(r"^([\w. -]+: +| *- +)(@[\w.-]+@[^\s']*)", re.MULTILINE)


def read(path: Path) -> list[Document]:
    try:
        if path.suffix.lower() == ".properties":
            # Java's encoding for these is ISO-8859-1. A byte that is not UTF-8 is an error only in a key that is used.
            return _properties(read_text(path, "surrogateescape"), str(path))
        if path.suffix.lower() in (".yml", ".yaml"):
            return list(_yaml(_MAVEN_VALUE.sub(r"\1'\2'", read_text(path)), str(path)))
        raise Unreadable(None, "expected a name that ends in .properties, .yml or .yaml")
    except Unreadable as error:
        raise CannotImport(Note(str(error), file=str(path), line=error.line)) from None


def _properties(text: str, file: str) -> list[Document]:
    if "\0" in text:
        raise Unreadable(text.count("\n", 0, text.index("\0")) + 1, "a NUL character; save the file as UTF-8")
    documents: list[Document] = [[]]
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                if element.key.isspace() and element.value.strip():
                    raise Unreadable(line, "the line is indented with non-breaking spaces")
                key = element.key.strip().removesuffix("[]")  # `key[]=a,b` is a list, as `key=a,b` is
                documents[-1].append(Entry(key, element.value.strip(), file, line))
            elif element.source.rstrip() in ("#---", "!---"):
                documents.append([])
            line += element.source.count("\n")
    except javaproperties.InvalidUEscapeError:
        raise Unreadable(line, "\\u needs four hexadecimal digits; write \\\\ for a backslash") from None
    return documents


def _yaml(text: str, file: str) -> Iterator[Document]:
    for root in yaml_nodes.documents(text):
        if isinstance(root, MappingNode):
            yield list(_Flattener(file).entries(root, "", 1, 0))
        elif root.value:
            message = "expected `key: value` lines; a file of key=value lines needs the ending .properties"
            raise Unreadable(line_of(root), message)


def _lacks_space_after_colon(name: str, value: str) -> bool:
    """Whether a value on its own line was meant as a key, as in `port:8080`. YAML reads that as plain text."""
    is_section = re.fullmatch(r"(zuul|ribbon|hystrix|server|eureka)\b.*(?<![sS]ervers)|.*\.ribbon", name)
    return bool(is_section and re.match(r"(?!https?:|forward:)[\w.-]+\s*:", value))


class _Flattener:
    def __init__(self, file: str) -> None:
        self._file = file
        self._visited = 0

    def _visit(self, line: int, depth: int) -> None:
        self._visited += 1
        if depth > MAX_DEPTH or self._visited > MAX_VALUES:
            raise Unreadable(line, yaml_nodes.TOO_FAR)

    def entries(self, node: Node, name: str, line: int, depth: int) -> Iterator[Entry]:
        self._visit(line, depth)
        if isinstance(node, ScalarNode):
            if (at := line_of(node)) > line and not node.style and _lacks_space_after_colon(name, node.value):
                raise Unreadable(at, "a key's colon needs a plain space after it")
            yield Entry(name, "" if node.tag.endswith(":null") else node.value.strip(), self._file, line)
        elif not node.value:
            yield Entry(name, "", self._file, line)
        elif isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                yield from self.entries(item, f"{name}[{index}]", line_of(item), depth + 1)
        else:
            for key, (at, value) in self._members(node, name, depth).items():
                yield from self.entries(value, f"{name}.{key}" if name else key, at, depth + 1)

    def _members(self, node: Node, parent: str, depth: int) -> dict[str, tuple[int, Node]]:
        self._visit(line_of(node), depth)
        members: dict[str, tuple[int, Node]] = {}
        own: set[str] = set()
        for key, value in node.value:
            line = line_of(key)
            if not isinstance(key, ScalarNode):
                if not re.match(r"(zuul|hystrix)\b", parent):
                    continue  # such as `[/**]` in Spring's CORS settings
                raise Unreadable(line, 'a key in brackets needs quotes, as in "[a.b]"')
            if key.value.startswith("\xa0"):
                raise Unreadable(line, "the line is indented with non-breaking spaces")
            if key.value in own:
                raise CannotImport(Note("this key is given twice", key.value, self._file, line))
            own.add(key.value)
            if not key.tag.endswith(":merge"):
                members[key.value] = line, value
                continue
            for merged in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(merged, MappingNode):
                    raise Unreadable(line, "<< takes a mapping, or a list of them")
                for name, member in self._members(merged, parent, depth + 1).items():
                    members.setdefault(name, member)
        return members
