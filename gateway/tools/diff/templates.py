"""What a template means, whatever its spacing, its quotes, and the names of its steps and parameters."""

import json
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from gateway.core.changes import Opaque
from gateway.templates.expression import expression
from gateway.templates.template import reads_of, split
from gateway.templates.tree import Node
from gateway.tools.diff.secrets import without_literals

Renames: TypeAlias = Mapping[str, Mapping[str, str]]
"""For `path`, `steps` and `responses`, the new name of each member that has one."""


def template(text: str, renames: Renames, is_shown: bool) -> Opaque:
    """Raises ValueError. Without `is_shown`, fixed text is not shown, since it may be a secret."""
    parts = split(text)
    meaning = tuple(part if isinstance(part, str) else _meaning(part.tree, renames, True) for part in parts)
    pieces = (
        (part if is_shown else "…")
        if isinstance(part, str)
        else f"{{{{ {without_literals(part.source, part.reads)} }}}}"
        for part in parts
    )
    return Opaque(meaning, "".join(pieces), text, frozenset(reads_of(parts)))


def shown_path(path: str | None) -> str | None:
    return template(path or "/", {}, True).text


def selector(source: str, renames: Renames) -> Opaque:
    parsed = expression(source)
    return Opaque(_meaning(parsed.tree, renames, False), without_literals(parsed.source, ()), source, parsed.root_reads)


def _links(node: Node) -> Iterator[Node]:
    if node.kind == "chain":
        for child in node.children:
            yield from _links(child)
    else:
        yield node


def _meaning(node: Node, renames: Renames, on_scope: bool) -> tuple[object, ...]:
    """`on_scope` says whether the current value is the template's scope."""
    found: list[object] = []
    names: Mapping[str, str] | None = None
    for link in _links(node):
        if link.kind == "current":
            continue
        if link.kind == "root":
            found += [] if on_scope else ["$"]
            on_scope, names = True, None
            continue
        if link.kind == "field":
            found.append(("field", (names or {}).get(link.value, link.value)))
            names = renames.get(link.value) if on_scope else None
        else:
            found.append((_link(link, renames, on_scope), *sorted((names or {}).items())))
            names = None
        on_scope = False
    # What takes the scope, or all of `path` or `steps`, sees the names themselves.
    seen = [pair for each in renames.values() for pair in each.items()] if on_scope else (names or {}).items()
    return (*found, *sorted(seen))


def _link(node: Node, renames: Renames, on_scope: bool) -> tuple[object, ...]:
    own = {"projection": 1, "key": 0}.get(node.kind, len(node.children))
    children = (_meaning(child, renames, on_scope and at < own) for at, child in enumerate(node.children))
    value = node.value.name if node.kind == "call" else json.dumps(node.value, sort_keys=True, default=str)
    takes_scope = on_scope and node.kind == "values"
    return node.kind, value, *children, *(_meaning(Node("current"), renames, True) if takes_scope else ())
