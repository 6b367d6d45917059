"""What an expression needs of its input, given what is needed of its result, and so which fields it reads."""

from collections.abc import Iterator
from typing import TypeAlias

from gateway.templates.tree import Node
from gateway.values.needs import DECODED, OPENED, SIZED, UNUSED, Needs, of_field, of_items, of_values, union

MAX_PATHS = 2048

Read: TypeAlias = tuple[str, ...]
"""A field path that an expression reads, such as ("steps", "user", "id"). An empty path is the whole scope."""


def input_needs(tree: Node, wanted: Needs) -> tuple[Needs, Needs]:
    """What it needs of `@`, and of `$`."""
    outer = {"$": UNUSED}
    return _needs(tree, wanted, outer), outer["$"]


def reads_in(needs: Needs, path: Read = ()) -> Iterator[Read]:
    """Each path ends where more than named fields is needed."""
    if needs.decoded or needs.kept or needs.values or needs.items or (path and not needs.fields):
        yield path
    for name, member in needs.fields:
        yield from reads_in(member, (*path, name))


def _bounded(needs: Needs) -> Needs:
    """Each link of a chain such as `[a, b][0] | [a, b][0]` doubles the paths."""
    parts = [needs]
    for part in parts:
        parts += filter(None, (part.values, part.items, *(member for _, member in part.fields)))
        if len(parts) > MAX_PATHS:
            raise ValueError(f"this expression reads too many different paths; the limit is {MAX_PATHS}")
    return needs


def _needs(node: Node, wanted: Needs, outer: dict[str, Needs]) -> Needs:
    """It adds what is needed of `$` and of each variable to `outer`."""
    children = node.children
    match node.kind:
        case "current":
            return wanted
        case "root" | "variable":
            outer[node.value or "$"] |= wanted
        case "field":
            return of_field(node.value, wanted)
        case "index":
            return of_items(wanted)
        case "slice":
            return of_items(wanted.item)
        case "flatten":
            return of_items(wanted.item | of_items(wanted.item))
        case "values":
            return of_values(wanted.item)
        case "chain":
            return _needs(children[0], _bounded(_needs(children[1], wanted, outer)), outer)
        case "projection":
            item = _needs(children[1], wanted.item | OPENED, outer)  # a null result is left out
            item = union(item, *(_needs(condition, SIZED, outer) for condition in children[2:]))
            return _needs(children[0], of_items(item), outer)
        case "list":
            return union(OPENED, *(_needs(child, wanted.item, outer) for child in children))
        case "object":
            members = zip(children, map(wanted.field, node.value), strict=True)
            return union(OPENED, *(_needs(child, member, outer) for child, member in members))
        case "not":
            return _needs(children[0], SIZED, outer)
        case "or" | "and":
            return _needs(children[0], wanted | SIZED, outer) | _needs(children[1], wanted, outer)
        case "choice":
            return union(_needs(children[0], SIZED, outer), *(_needs(each, wanted, outer) for each in children[1:]))
        case "compare":
            return union(*(_needs(child, OPENED if node.is_null_test else DECODED, outer) for child in children))
        case "let":
            return _let_needs(node, wanted, outer)
        case "call":
            return _call_needs(node, wanted, outer)
    return UNUSED


def _let_needs(node: Node, wanted: Needs, outer: dict[str, Needs]) -> Needs:
    inner = outer | dict.fromkeys(node.value, UNUSED)
    body = _needs(node.children[-1], wanted, inner)
    outer.update({name: inner[name] for name in outer if name not in node.value})
    return union(
        body, *(_needs(child, inner[name], outer) for name, child in zip(node.value, node.children, strict=False))
    )


def _call_needs(node: Node, wanted: Needs, outer: dict[str, Needs]) -> Needs:
    function, needs, of_each = node.value, UNUSED, UNUSED
    if function.reads_root:
        outer["$"] |= of_field(function.reads_root, DECODED)
    arguments = list(zip(node.children, function.needs_of(len(node.children), wanted), strict=True))
    for argument, asked in arguments:
        if argument.kind == "key":
            of_each = of_items(_needs(argument.children[0], asked, outer))
    for argument, asked in arguments:
        if argument.kind != "key":
            needs |= _needs(argument, asked | of_each, outer)
    return needs
