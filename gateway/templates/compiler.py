"""Turns a tree into a Python function.

The source is made of fixed text and numbered names alone. Every field name and literal reaches it as a constant, so
nothing that a user wrote is ever code, and expressions of one shape share one compiled source.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

from gateway.templates import comparing, work
from gateway.templates.functions import Function
from gateway.templates.functions.times import NOW
from gateway.templates.tree import NULL_LITERAL, Node
from gateway.values.codec import NUMBERS

_ORDERS = {"<": ("<", "lt"), "<=": ("<=", "le"), ">": (">", "gt"), ">=": (">=", "ge")}
_TESTS = ("compare", "not", "and", "or", "call")
_MAX_BLOCKS = 18
_DOUBLES = 9e15
_SCOPE = "scope = value if root is None else root"


def _shown(scope: Any) -> Any:
    if type(scope) is not dict or NOW not in scope:
        return scope
    return {name: value for name, value in scope.items() if name != NOW}


def _flattened(items: list[Any]) -> list[Any]:
    if list not in set(map(type, items)):
        return items
    return [each for item in items for each in (item if type(item) is list else (item,))]


_NAMES = {
    "flattened": _flattened,
    "shown": _shown,
    **{name: getattr(operator, name) for _, name in _ORDERS.values()},
    **{name: getattr(comparing, name) for name in ("same", "ordered", "check_comparable", "check_orderable")},
    "Undecided": comparing.Undecided,
    "TooMuchWork": work.TooMuchWork,
    "weigh": work.weigh,
    "NUMBERS": NUMBERS,
    "NO_FIELDS": {},
}


class Evaluate(Protocol):
    def __call__(self, value: Any, root: Any = None, /) -> Any:
        """`value` is `@`. It is `$` too, unless a `root` is given."""


def compile_tree(
    tree: Node, fail: Callable[[Exception], Exception], *, is_guard: bool = False, reads_all: bool = False
) -> Evaluate:
    """`fail` gives what to raise when a value cannot be used. In a guard, what is unclear raises Undecided.

    If it `reads_all` of the scope, it is not shown what the scope holds only for a function.
    """
    writer = _Writer(is_guard, work.may_repeat(tree))
    if reads_all:
        writer.setup[_SCOPE] = writer.setup["root = shown(scope)"] = None
        writer.setup["if value is scope: value = root"] = None
    result = writer.value(tree, "value")
    source = "\n".join(
        [
            f"def make(fail, {', '.join(f'k{at}' for at in range(len(writer.constants)))}):",
            " def evaluate(value, root=None):",
            *(f"  {line}" for line in writer.setup),
            "  try:",
            *writer.lines,
            f"   return {result}",
            "  except (ValueError, ArithmeticError) as error:",
            "   raise fail(error) from None",
            " return evaluate",
        ]
    )
    return _maker(source)(fail, *writer.constants)


@lru_cache(maxsize=4096)
def _maker(source: str) -> Callable[..., Evaluate]:
    names = dict(_NAMES)
    exec(compile(source, "<template>", "exec"), names)
    make: Callable[..., Evaluate] = names["make"]
    return make


class _Writer:
    """Each method writes the statements for a node, and returns the name that then holds its result."""

    def __init__(self, is_guard: bool, may_repeat: bool) -> None:
        self.constants: list[Any] = []
        self.setup: dict[str, None] = {}
        self.lines: list[str] = []
        self._is_guard, self._may_repeat = is_guard, may_repeat
        self._indent, self._blocks, self._count = 3, 0, 0
        self._variables: dict[str, str] = {}
        self._objects: dict[str, str] = {}
        """For a value whose fields have been read in this block or around it, the name to read them from."""

    def value(self, node: Node, current: str) -> str:
        children = node.children
        match node.kind:
            case "current":
                return current
            case "root":
                self.setup["if root is None: root = value"] = None
                return "root"
            case "variable":
                return self._variables[node.value]
            case "literal":
                return self._constant(node.value)
            case "chain":
                return self.value(children[1], self.value(children[0], current))
            case "field":
                return self._new(f"{self._object(current)}.get({self._constant(node.value)})")
            case "values":
                return self._charged(self._of("dict", current, f"list({current}.values())", "ValueError"))
            case "index":
                at = self._constant(node.value)
                return self._of(
                    "list", current, f"({current}[{at}] if -len({current}) <= {at} < len({current}) else None)"
                )
            case "slice":
                return self._of("list", current, f"{current}[{self._constant(node.value)}]")
            case "flatten":
                self._charge(f"(len({current}) if type({current}) is list else 0)")
                return self._of("list", current, f"flattened({current})")
            case "projection":
                return self._projection(node, current)
            case "list" | "object":
                return self._selection(node, current)
            case "not":
                return self._new(f"not {self._truth(children[0], current)}")
            case "or" | "and":
                return self._either(node, current)
            case "choice":
                return self._choice(node, current)
            case "compare":
                return self._compare(node, current)
            case "let":
                return self._let(node, current)
        return self._call(node.value, children, current)

    def _line(self, line: str) -> None:
        self.lines.append(" " * self._indent + line)

    @contextmanager
    def _block(self, line: str) -> Iterator[None]:
        counts, objects = line.startswith(("for", "try")), self._objects.copy()
        self._line(line)
        self._indent, self._blocks = self._indent + 1, self._blocks + counts
        if self._blocks > _MAX_BLOCKS:
            raise ValueError("this condition is nested too deep; split it into several rules")
        yield
        self._indent, self._blocks, self._objects = self._indent - 1, self._blocks - counts, objects

    def _constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"k{len(self.constants) - 1}"

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _new(self, code: str) -> str:
        self._line(f"{(name := self._name())} = {code}")
        return name

    def _of(self, kind: str, value: str, code: str, refusal: str = "Undecided", other: str = "None") -> str:
        """Null for any other kind. A guard cannot tell: an upstream that takes a list of objects reads each."""
        if self._is_guard:
            self._line(f"if {value} is not None and type({value}) is not {kind}: raise {refusal}")
        return self._new(f"{code} if type({value}) is {kind} else {other}")

    def _object(self, value: str) -> str:
        """The value if it is an object, and otherwise an empty one. So one test of its type does for all its fields."""
        if value not in self._objects:
            self._objects[value] = self._of("dict", value, value, other="NO_FIELDS")
        return self._objects[value]

    def _charge(self, steps: str) -> None:
        self.setup[f"steps = {work.MAX_STEPS}"] = None
        self._line(f"if (steps := steps - {steps}) < 0: raise TooMuchWork")

    def _charged(self, items: str) -> str:
        self._charge(f"len({items} or ())")
        return items

    def _weigh(self, value: str) -> str:
        self.setup["sizes = {}"] = None
        return f"weigh({value}, sizes)"

    def _member(self, node: Node, current: str) -> str:
        """A value that goes into a list, an object or a function. If it can be there many times, its size is work."""
        value = self.value(node, current)
        if self._may_repeat and node.kind not in ("list", "object", "projection", "compare", "not"):
            self._charge(self._weigh(value))
        return value

    def _truth(self, node: Node, current: str) -> str:
        value = self.value(node, current)
        return value if node.kind in ("compare", "not") else _is_true(value)

    @contextmanager
    def _loop(self, items: str, *body: Node) -> Iterator[str]:
        self._charge(f"len({items}) * {sum(map(work.steps_of, body))}")
        with self._block(f"for {(item := self._name())} in {items}:"):
            yield item

    def _projection(self, node: Node, current: str) -> str:
        base, each, *condition = node.children
        items = self.value(base, current)
        result = self._of("list", items, "[]")
        with self._block(f"if {result} is not None:"), self._loop(items, each, *condition) as item:
            if condition:
                self._line(f"if not {self._truth(condition[0], item)}: continue")
            if each.kind in ("list", "object"):  # which is null only for a null
                with self._block(f"if {item} is not None:"):
                    self._line(f"{result}.append({self._display(each, item)})")
            else:
                value = self._member(each, item)
                self._line(f"if {value} is not None: {result}.append({value})")
        return result

    def _selection(self, node: Node, current: str) -> str:
        result = self._new("None")
        with self._block(f"if {current} is not None:"):
            self._line(f"{result} = {self._display(node, current)}")
        return result

    def _display(self, node: Node, current: str) -> str:
        values = [self._member(child, current) for child in node.children]
        if node.kind == "list":
            return f"[{', '.join(values)}]"
        pairs = (f"{self._constant(name)}: {value}" for name, value in zip(node.value, values, strict=True))
        return f"{{{', '.join(pairs)}}}"

    def _either(self, node: Node, current: str) -> str:
        if self._is_guard:
            result, is_undecided = self._tried(node, current)
            self._line(f"if {is_undecided}: raise Undecided")
            return result
        result = self._new(self.value(node.children[0], current))
        with self._block(f"if {_goes_on(node, result)}:"):
            self._line(f"{result} = {self.value(node.children[1], current)}")
        return result

    def _tried(self, node: Node, current: str) -> tuple[str, str]:
        """A guard's value, and whether it is undecided. A row of `||` stays flat, however long it is."""
        if node.kind not in ("or", "and"):
            result, is_undecided = self._new("None"), self._new("False")
            with self._block("try:"):
                self._line(f"{result} = {self.value(node, current)}")
            self._line(f"except Undecided: {is_undecided} = True")
            return result, is_undecided
        first, second = node.children
        result, is_undecided = self._tried(first, current)
        # Any other left side of `||` is a value, and its default must not stand in for one that is undecided.
        may_recover = first.kind in _TESTS and not (first.kind == "call" and first.value.converts)
        with self._block(f"if {may_recover} if {is_undecided} else {_goes_on(node, result)}:"):
            other, is_other_undecided = self._tried(second, current)
            self._line(f"{result} = {node.kind == 'or'} if {is_undecided} else {other}")
            self._line(f"{is_undecided} = {is_other_undecided} or {is_undecided} and {_goes_on(node, other)}")
        return result, is_undecided

    def _choice(self, node: Node, current: str) -> str:
        condition, *branches = node.children
        result = self._name()
        for line, branch in zip((f"if {self._truth(condition, current)}:", "else:"), branches, strict=True):
            with self._block(line):
                self._line(f"{result} = {self.value(branch, current)}")
        return result

    def _compare(self, node: Node, current: str) -> str:
        left, right = (self.value(child, current) for child in node.children)
        if node.is_null_test:
            other = right if node.children[0] == NULL_LITERAL else left
            return self._new(f"{other} is {'' if node.value == '==' else 'not '}None")
        if self._may_repeat:
            with self._block(f"if type({left}) is str:"):
                self._charge(f"len({left}) // {work.COMPARED_BYTES_PER_STEP}")
            with self._block(f"elif type({left}) in (list, dict):"):
                self._charge(f"{self._weigh(left)} * {work.COMPARING}")
        if self._is_guard:
            self._line(f"check_{'orderable' if node.value in _ORDERS else 'comparable'}({left}, {right})")
        if node.value in _ORDERS:
            sign, name = _ORDERS[node.value]
            # Rounding keeps the order of doubles that differ, and an integer of this size is a double.
            plain = f"type({left}) in NUMBERS and {left} != {right}"
            if not _is_small_number(node.children[1]):
                plain = f"type({right}) in NUMBERS and {plain} and -{_DOUBLES} < {left} < {_DOUBLES}"
            return self._new(f"{left} {sign} {right} if {plain} else ordered({name}, {left}, {right})")
        plain = f"type({left}) is str or type({left}) is int is type({right})"
        if node.value == "!=":
            return self._new(f"{left} != {right} if {plain} else not same({left}, {right})")
        return self._new(f"{left} == {right} if {plain} else {left} is not None and same({left}, {right})")

    def _let(self, node: Node, current: str) -> str:
        *bindings, body = node.children
        outer = self._variables
        self._variables = outer | {
            name: self.value(each, current) for name, each in zip(node.value, bindings, strict=True)
        }
        result, self._variables = self.value(body, current), outer
        return result

    def _call(self, function: Function, arguments: tuple[Node, ...], current: str) -> str:
        values = {}
        for at, argument in enumerate(arguments):
            if argument.kind != "key":
                values[at] = (self._member if function.item_steps else self.value)(argument, current)
        for at, value in values.items():
            self._check(function, at, value)
        for at, argument in enumerate(arguments):
            if argument.kind == "key":
                items, values[at] = values[1 - at], self._new("[]")
                with self._loop(items, argument) as item:
                    self._line(f"{values[at]}.append({self._member(argument.children[0], item)})")
        given = [values[at] for at in range(len(arguments))]
        if function.is_deep and self._may_repeat:
            with self._block(f"if {self._constant(function.is_deep)}({', '.join(given)}):"):
                self._charge(f"{self._weigh(given[0])} * {work.COMPARING}")
        if function.reads_root:
            self.setup[_SCOPE] = None
            given.append("scope")
        is_strict = self._is_guard and NULL_LITERAL not in arguments  # a null that is written out is no missing value
        run = function.in_guard if is_strict and function.in_guard else function.run
        result = self._new(f"{self._constant(run)}({', '.join(given)})")
        if function.item_steps:
            self._charge_size(result, 1)
        return result

    def _check(self, function: Function, at: int, value: str) -> None:
        parameter = function.parameter(at)
        if parameter.types is not None:
            is_wrong = f"type({value}) not in {self._constant(parameter.types)}"
            if parameter.item_types is not None:
                is_wrong += f" or not {self._constant(parameter.item_types)}.issuperset(map(type, {value}))"
            self._line(f"if {is_wrong}: raise {self._constant(function.wrong_type)}({at}, {value})")
        if function.item_steps and parameter.types != NUMBERS:
            self._charge_size(value, function.item_steps, function.text_bytes)

    def _charge_size(self, value: str, item_steps: int, text_bytes: int = work.BYTES_PER_STEP) -> None:
        of_items = f"len({value}) * {item_steps} if type({value}) in (list, dict) else 0"
        self._charge(f"(len({value}) // {text_bytes} if type({value}) is str else {of_items})")


def _is_small_number(node: Node) -> bool:
    return node.kind == "literal" and type(node.value) in NUMBERS and abs(node.value) < _DOUBLES


def _goes_on(node: Node, left: str) -> str:
    """Whether `||` or `&&` needs its right side."""
    return f"{'not ' if node.kind == 'or' else ''}{_is_true(left)}"


def _is_true(value: str) -> str:
    return f"({value} or type({value}) in NUMBERS)"
