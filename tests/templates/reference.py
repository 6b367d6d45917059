"""Random expressions as trees of their own, their text, and a plain evaluator that shares no code with the gateway."""

import json
import operator
from fractions import Fraction

KEYS = ["a", "b", "c"]
NUMBERS = ["0", "1", "2", "-3", "0.1", "1.0", "2.50", "1e1", "1.000000000000000001", "9007199254740993"]
SCALARS = [*NUMBERS, "null", "true", "false", '""', '"a"', '"1"']
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
LEVELS = {"let": 0, "|": 1, "?": 2, "||": 3, "&&": 4, "+": 6, "-": 6, "*": 7, "//": 7, "%": 7, "!": 8, "negate": 8}
LEVELS |= dict.fromkeys(["==", "!=", *ORDERS], 5) | {"each": 9}


class Fails(Exception):
    pass


def parsed(data):
    return json.loads(data, parse_float=Fraction, parse_int=Fraction)


def document(chance, depth=3, scalars=SCALARS, kinds="ooollss"):
    kind = chance.choice(kinds) if depth else "s"
    if kind == "s":
        return chance.choice(scalars)
    members = [document(chance, depth - 1, scalars) for _ in range(chance.choice([0, 2, 3, 3, 3]))]
    if kind == "l":
        return f"[{', '.join(members)}]"
    return "{" + ", ".join(f'"{key}": {value}' for key, value in zip(KEYS, members, strict=False)) + "}"


def tree(chance, depth=4, variables=()):
    def other(known=variables):
        return tree(chance, depth - 1, known)

    def number():
        return chance.choice([("literal", chance.choice(NUMBERS))] * 2 + [("length", ("[]", other())), other()])

    if not depth or chance.random() < 0.15:
        leaves = [("field", key) for key in KEYS] + [("@",), ("$",), ("literal", chance.choice(SCALARS))]
        return chance.choice(leaves + [("variable", name) for name in variables] * 3)
    kind = chance.choice([*LEVELS, "let", "each", "each", ".", ".", ".", "[]", "{}", "length", "index"])
    if kind in ARITHMETIC or kind in ORDERS:
        return kind, number(), number()
    if kind == "let":
        name = chance.choice("xy")
        return kind, name, other(), other((*variables, name))
    if kind in (".", "index"):
        return kind, other(), chance.choice(KEYS if kind == "." else [0, 1, -1])
    if kind == "negate":
        return kind, number()
    return kind, *(other() for _ in range({"?": 3, "each": 3, "!": 1, "length": 1}.get(kind, 2)))


def text(node, level=0):
    """With only the parentheses that precedence calls for."""
    own = LEVELS.get(node[0], 10)
    match node:
        case ("field", name) | (name,):
            written = name
        case "literal", value:
            written = f"`{value}`" if value[0] in '"-' else value
        case "variable", name:
            written = f"${name}"
        case "let", name, value, body:
            written = f"let ${name} = {text(value, 1)} in {text(body)}"
        case "?", condition, yes, no:
            written = f"{text(condition, 3)} ? {text(yes)} : {text(no, 2)}"
        case ".", holder, name:
            written = f"{text(holder, 10)}.{name}"
        case "index", holder, at:
            written = f"{text(holder, 10)}[{at}]"
        case "each", items, condition, each:
            written = f"{text(items, 10)}[?{text(condition)}].not_null({text(each)})"
        case "[]", *members:
            written = f"[({'), ('.join(map(text, members))})]"
        case "{}", a, b:
            written = f"{{a: {text(a)}, b: {text(b)}}}"
        case "length", value:
            written = f"length({text(value)})"
        case sign, value:
            written = ("!" if sign == "!" else "-") + text(value, 8)
        case sign, left, right:
            written = f"{text(left, own)} {sign} {text(right, own + 1)}"
    return f"({written})" if own < level else written


def tagged(value):
    """Equal only for equal JSON values: in Python, True is 1."""
    if isinstance(value, dict):
        return {name: tagged(member) for name, member in value.items()}
    return list(map(tagged, value)) if isinstance(value, list) else (type(value), value)


def _holds(value):
    return isinstance(value, Fraction) or bool(value)


def _compare(sign, left, right, has_null):
    kinds = {type(left), type(right)}
    if sign in ORDERS:
        if kinds == {str, Fraction}:
            raise Fails
        return ORDERS[sign](left, right) if kinds in ({str}, {Fraction}) else None
    return (has_null or kinds != {type(None)}) and (tagged(left) == tagged(right)) == (sign == "==")


def evaluate(node, current, outer):
    def of(child, value=current):
        return evaluate(child, value, outer)

    match node:
        case (name,):
            return current if name == "@" else outer["$"]
        case "field", name:
            return current.get(name) if isinstance(current, dict) else None
        case "literal", value:
            return parsed(value)
        case "variable", name:
            return outer[name]
        case "let", name, value, body:
            return evaluate(body, current, outer | {name: of(value)})
        case "?", condition, yes, no:
            return of(yes if _holds(of(condition)) else no)
        case ".", holder, name:
            return of(("field", name), of(holder))
        case "|", first, second:
            return of(second, of(first))
        case "index", holder, at:
            return items[at] if isinstance(items := of(holder), list) and -len(items) <= at < len(items) else None
        case "each", holder, condition, each:
            if not isinstance(items := of(holder), list):
                return None
            results = [of(each, item) for item in items if _holds(of(condition, item))]
            return [result for result in results if result is not None]
        case "[]", *members:
            return None if current is None else list(map(of, members))
        case "{}", a, b:
            return None if current is None else {"a": of(a), "b": of(b)}
        case "!", value:
            return not _holds(of(value))
        case "negate", value:
            return of(("-", ("literal", "0"), value))
        case "length", value:
            if not isinstance(sized := of(value), str | list | dict):
                raise Fails
            return Fraction(len(sized))
        case (("||" | "&&") as sign, left, right):
            return first if _holds(first := of(left)) == (sign == "||") else of(right)
        case sign, left, right if sign in ARITHMETIC:
            left, right = of(left), of(right)
            if {type(left), type(right)} != {Fraction} or (sign in ("//", "%") and not right):
                raise Fails
            return Fraction(ARITHMETIC[sign](left, right))
        case sign, left, right:
            return _compare(sign, of(left), of(right), ("literal", "null") in (left, right))


_CALLS = [
    "length({0})",
    "type({0})",
    "not_null({0},{1})",
    "to_array({0})",
    "reverse({0})",
    "keys({0})",
    "values({0})",
    "merge({0},merge({1}))",
    "map(&{2},{0})",
    "sort_by({0},&type({2}))",
    "max_by({0},&type({2}))",
    "min_by({0},&type({2}))",
]
_FORMS = ["{0} || {1}", "{0} && {1}", "!({0})", "({0}) == 'a'", "({0}) != `null`", "[{0}, {1}]", "{{a: {0}, b: {1}}}"]


def classic(chance, depth=2, calls=_CALLS):
    """An expression of JMESPath's first edition."""
    written = chance.choice([*KEYS, "@"])
    if depth and chance.random() < 0.5:
        parts = [classic(chance, depth - 1, calls) for _ in range(3)]
        written = f"({chance.choice(_FORMS + calls).format(*parts)})"
    for _ in range(chance.choice([0, 1, 1, 2, 3])):
        steps = [".a", ".b", "[0]", "[-1]", "[*]", "[]", "[1:]", "[::-1]", ".*"]
        if depth:
            inner = classic(chance, depth - 1, calls)
            steps += [f"[?{inner}]", f".{{a: {inner}, b: b}}", f".[{inner}, b]", f" | {inner}", ".{a: b, b: a}"]
        step = chance.choice(steps)
        # The `jmespath` package ends a projection early in these places.
        if step[0] in ".[" and written.endswith((".*", ":]", ":-1]", "}", "b]")) and step != ".a":
            written = f"({written})"
        if ":" in step[:3] and step[0] == "[" and written.rstrip(")").endswith(("[0]", "[-1]", "@")):
            written += " | @ | "  # and begins none for a slice that follows a position
        written = f"({written}{step})" if step == ".a" else written + step
    return written
