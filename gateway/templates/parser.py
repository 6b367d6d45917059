"""Parses JMESPath Community into a tree, by operator precedence."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from gateway.templates.functions import FUNCTIONS, OPERATORS, SIGNS, Function
from gateway.templates.hints import hint, hyphen_hint
from gateway.templates.tokens import Invalid, Token, tokens
from gateway.templates.tree import CURRENT, Kind, Node
from gateway.values.spelling import suggestion

MAX_LENGTH = 8192
MAX_NESTING = 32
MAX_LOOPS = 12
"""Projections and filters inside each other. With guards' own blocks it stays under Python's limit of 20."""
MAX_DEPTH = 128
"""Of the tree, in which each operator of a row is a level."""

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PIPE, _UNARY, _FLATTEN, _STAR, _FILTER, _DOT = 1, 8, 9, 20, 21, 40
_POWERS = {
    "|": _PIPE,
    "?": 2,
    "||": 3,
    "&&": 4,
    **dict.fromkeys(_COMPARISONS, 5),
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/", "%", "//"), 7),
    "[]": _FLATTEN,
    "[?": _FILTER,
    ".": _DOT,
    "[": 55,
}
_POSITIONS = re.compile(r"\[[\d\s,-]+\]")
_KEYWORDS = {"true": True, "false": False, "null": None}

T = TypeVar("T")
Current: TypeAlias = Literal["root", "value", "item"]
"""What `@` is: what the expression was given, something in it, or each item of a list."""


class InnerPath(NamedTuple):
    """A path such as `path.id` where `@` is not the root, so that its author may have meant `$.path.id`."""

    name: str
    text: str
    at: int
    is_of_item: bool


class Parser:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise Invalid(source, MAX_LENGTH, f"an expression has at most {MAX_LENGTH} characters")
        self._source, self._tokens, self._at = source, tokens(source), 0
        self._nesting = self._loops = 0
        self._index_end = -1
        self._current: Current = "root"
        self._variables: tuple[str, ...] = ()
        self.inner_paths: list[InnerPath] = []
        self.tree = self._expression()
        self._take("end", "an operator, or the end")

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)].kind

    def _next(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _skip(self, kind: str) -> bool:
        self._at += (found := self._peek() == kind)
        return found

    def _take(self, kind: str, expected: str = "") -> Token:
        if self._peek() != kind:
            raise self._unexpected(expected or kind)
        return self._next()

    def _unexpected(self, expected: str) -> Invalid:
        token, before = self._tokens[self._at], self._tokens[self._at - 1]
        return self._error(token, hint(self._source, before, token) or f"expected {expected}")

    def _error(self, token: Token, problem: str) -> Invalid:
        return Invalid(self._source, token.start, problem)

    def _separated(self, parse: Callable[[], T], closing: str | None) -> list[T]:
        items = [parse()]
        while self._skip(","):
            items.append(parse())
        if closing:
            self._take(closing, f"a comma or {closing}")
        return items

    @contextmanager
    def _where(self, current: Current) -> Iterator[None]:
        outer = self._current, self._loops
        self._current = "item" if self._current == "item" else current
        self._loops += current == "item"
        if self._loops > MAX_LOOPS:
            raise self._error(self._tokens[self._at], f"projections and filters nest at most {MAX_LOOPS} deep")
        yield
        self._current, self._loops = outer

    def _expression(self, power: int = 0, start: Callable[[], Node] | None = None) -> Node:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._error(self._tokens[self._at], f"an expression nests at most {MAX_NESTING} deep")
        node = (start or self._start)()
        while _POWERS.get(self._peek(), 0) > power and node.depth <= MAX_DEPTH:
            node = self._operator(node)
        if node.depth > MAX_DEPTH:
            raise self._error(self._tokens[self._at], f"at most {MAX_DEPTH} operators can follow each other")
        self._nesting -= 1
        return node

    def _start(self) -> Node:
        token = self._tokens[self._at]
        if token.kind == "name" and token.value == "let" and self._peek(1) == "variable":
            return self._let()
        if token.kind == "name" and token.value in _KEYWORDS:
            return Node("literal", value=_KEYWORDS[self._next().value])
        if token.kind in ("name", "quoted"):
            is_path = self._peek(1) == "."  # `item` may be a plain value, as in `rows[?id == item]`
            if (
                self._current != "root"
                and (is_path or token.value == "item")
                and self._tokens[self._at - 1].kind != "|"
            ):
                text = self._source[token.start : self._tokens[self._at + 2 * is_path].end]
                self.inner_paths.append(InnerPath(token.value, text, token.start, self._current == "item"))
            return self._name()
        if token.kind in ("[]", "[?") or (token.kind == "[" and self._is_subscript()):
            return self._operator(CURRENT)
        self._at += 1
        match token.kind:
            case "literal" | "number":
                return Node("literal", value=token.value)
            case "@" | "$":
                return CURRENT if token.kind == "@" else Node("root")
            case "variable" if token.value in self._variables:
                return Node("variable", value=token.value)
            case "variable":
                raise self._error(token, f"no `let` defines {token.value}; for the request, write $.{token.value[1:]}")
            case "*":
                return self._projection(Node("values"), _STAR)
            case "[" | "{":
                return self._selection(token.kind)
            case "(":
                inner = self._expression()
                self._take(")")
                return inner
            case "!":
                return Node("not", (self._expression(_UNARY),))
            case "+" | "-":
                operand, sign = self._expression(_UNARY), SIGNS[token.kind]
                if self._tokens[self._at - 1].kind == "number" and operand.kind == "literal":
                    return Node("literal", value=sign.run(operand.value))
                return Node("call", (operand,), sign)
            case "&":
                raise self._error(token, "& goes only where a function such as sort_by() takes an expression")
        self._at -= 1
        raise self._unexpected("a value")

    def _operator(self, left: Node) -> Node:
        sign = self._next().kind
        match sign:
            case "." if self._skip("*"):
                return self._projection(_chain(left, Node("values")), _DOT)
            case "." | "|":
                with self._where("value"):
                    return _chain(left, self._after_dot(_DOT) if sign == "." else self._expression(_PIPE))
            case "[":
                return self._subscript(left)
            case "[]":
                return self._projection(_chain(left, Node("flatten")), _FLATTEN)
            case "[?":
                with self._where("item"):
                    condition = self._expression()
                self._take("]")
                return self._projection(left, _FILTER, condition)
            case "?":
                chosen = self._expression()
                self._take(":", "`:`, as in condition ? a : b")
                return Node("choice", (left, chosen, self._expression(_PIPE)))
        sides = (left, self._expression(_POWERS[sign]))
        if sign in OPERATORS:
            return Node("call", sides, OPERATORS[sign])
        return Node("compare", sides, sign) if sign in _COMPARISONS else Node("or" if sign == "||" else "and", sides)

    def _name(self) -> Node:
        token = self._next()
        if token.kind == "name" and (remedy := hyphen_hint(self._source, token)):
            raise self._error(token, remedy)
        return self._call(token) if token.kind == "name" and self._skip("(") else Node("field", value=token.value)

    def _after_dot(self, power: int) -> Node:
        self._refuse_positions()
        if self._peek() in ("[", "{"):
            return self._selection(self._next().kind)
        if self._peek() not in ("name", "quoted", "*"):
            raise self._unexpected("a name after the dot")
        return self._expression(power, None if self._peek() == "*" else self._name)

    def _refuse_positions(self) -> None:
        """`a.[0]` and `a[*][0, 1]` would be lists of those numbers, which nobody means."""
        if _POSITIONS.match(self._source, self._tokens[self._at].start):
            raise self._error(self._tokens[self._at], "write a[0] for one item of a list, or a.[@[0], @[1]] for two")

    def _is_subscript(self) -> bool:
        """`[0]` is an index, and `[0, 1]` a list."""
        after = 1 + (self._peek(1) == "-")
        if self._peek(after) == "number":
            return self._peek(after + 1) in ("]", ":")
        return self._peek(1) == ":" or (self._peek(1), self._peek(2)) == ("*", "]")

    def _subscript(self, left: Node) -> Node:
        if self._skip("*"):
            self._take("]")
            return self._projection(left, _STAR)
        follows_index = self._at - 1 == self._index_end
        bounds = [self._position()]
        while len(bounds) < 3 and self._skip(":"):
            bounds.append(self._position())
        if bounds == [None]:
            raise self._unexpected("a position, a slice or *. A filter starts with [?, and lookup() takes a key")
        closing = self._take("]")
        if bounds[2:] == [0]:
            raise self._error(closing, "a slice's step cannot be 0")
        part = Node("index", value=bounds[0]) if len(bounds) == 1 else Node("slice", value=slice(*bounds))
        # As in the `jmespath` package, the slice in `a[0][1:][0]` is no projection. A field can only be of each item.
        if part.kind == "slice" and (not follows_index or self._is_field_next()):
            return self._projection(_chain(left, part), _STAR)
        self._index_end = self._at
        return _chain(left, part)

    def _is_field_next(self) -> bool:
        return self._peek() == "." and self._peek(1) in ("name", "quoted") and self._peek(2) != "("

    def _position(self) -> int | None:
        sign = -1 if self._skip("-") else 1
        if type(self._tokens[self._at].value) is int and self._peek() == "number":
            return sign * int(self._next().value)
        if sign < 0 or self._peek() == "number":
            raise self._unexpected("a whole number")
        return None

    def _projection(self, items: Node, power: int, *condition: Node) -> Node:
        each = CURRENT
        with self._where("item"):
            if self._peek() in ("[", "[?"):
                if not self._is_subscript():
                    self._refuse_positions()
                each = self._expression(power)
            elif self._skip("."):
                each = self._after_dot(power)
            # A list has no field, so one that follows is of each item, as in `a.*.b.c` and `a[].{b: c}.b`.
            while self._is_field_next():
                each = self._operator(each)
        return Node("projection", (items, each, *condition))

    def _selection(self, opening: str) -> Node:
        if opening == "[":
            return Node("list", tuple(self._separated(self._expression, "]")))
        return self._named("object", self._separated(self._member, "}"))

    def _member(self) -> tuple[str, Node]:
        if self._peek() not in ("name", "quoted"):
            raise self._unexpected("a name, bare or in double quotes. An empty object is `{}`, in backticks")
        name = self._name()
        self._take(":", "`:` and a value")
        if name.kind != "field":
            raise self._unexpected("a name before the `:`")
        return name.value, self._expression()

    def _named(self, kind: Kind, pairs: list[tuple[str, Node]], *last: Node) -> Node:
        return Node(kind, (*(node for _, node in pairs), *last), tuple(name for name, _ in pairs))

    def _let(self) -> Node:
        def binding() -> tuple[str, Node]:
            name = self._take("variable", "a variable, such as $total").value
            self._take("=")
            return name, self._expression()

        self._next()
        bindings, outer = self._separated(binding, None), self._variables
        if self._peek() != "name" or self._tokens[self._at].value != "in":
            raise self._unexpected("a comma or `in`")
        self._next()
        self._variables += tuple(name for name, _ in bindings)
        body, self._variables = self._expression(), outer
        return self._named("let", bindings, body)

    def _call(self, name: Token) -> Node:
        function: Function | None = FUNCTIONS.get(name.value)
        if function is None:
            remedy = "; write ! for `not`" if name.value == "not" else suggestion(name.value, FUNCTIONS)
            raise self._error(name, f"JMESPath has no function {name.value}(){remedy}")
        arguments = () if self._skip(")") else tuple(self._separated(self._argument, ")"))
        if problem := function.problem_with(arguments):
            raise self._error(name, problem)
        return Node("call", arguments, function)

    def _argument(self) -> Node:
        if not self._skip("&"):
            return self._expression()
        with self._where("item"):
            return Node("key", (self._expression(),))


def _chain(first: Node, second: Node) -> Node:
    return second if first is CURRENT else Node("chain", (first, second))
