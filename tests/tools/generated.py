"""Random schemas with values that fit them, and random routes over those."""

from collections.abc import Callable
from typing import Any, NamedTuple

KEYS = ["id", "a", "b", "c"]
SCALARS = {"integer": [0, 1, 2], "number": [1, 2.5], "string": ["", "1", "x y"], "boolean": [True, False]}
MODELS = ["Node", "Tree"]


class Shape(NamedTuple):
    schema: Any
    value: Callable[[int], Any]
    """Makes a value. At a depth of zero it leaves out all that it can, which ends a recursion."""


class Schemas:
    """The schemas of one document. Values have no undeclared fields, as the checker assumes."""

    def __init__(self, chance, version):
        self.chance, self.version = chance, version
        self.models = {name: self.record(2) for name in MODELS}

    def any(self, size):
        makers = [self.record] * 3 + [self.list] * 2 + [self.map, self.one_of, self.any_of, self.nullable]
        return self.chance.choice([self.scalar] * 3 + (makers if size > 0 else []))(size)

    def scalar(self, size=0):
        kind = self.chance.choice([*SCALARS, "integer"])
        values = SCALARS[kind]
        schema = self.chance.choice([{"type": kind}] * 4 + [{"enum": values}, {"type": kind, "enum": values}, {}])
        return Shape(schema, lambda depth: self.chance.choice(values))

    def reference(self):
        name = self.chance.choice(MODELS)
        return Shape({"$ref": f"#/components/schemas/{name}"}, lambda depth: self.models[name].value(depth))

    def record(self, size):
        return self.all_of(size) if self.chance.random() < 0.25 else self.object(size, KEYS)

    def object(self, size, keys):
        chance, fields, required = self.chance, {}, []
        for key in (key for key in keys if chance.random() < 0.8):
            if key != "id" and chance.random() < 0.2:
                fields[key] = chance.choice([self.reference(), self.or_null(self.reference())])
            else:
                fields[key] = self.scalar() if key == "id" else self.any(size - 1)
                required += [key] * (chance.random() < 0.7)

        def value(depth):
            present = [key for key in fields if key in required or (depth > 0 and chance.random() < 0.6)]
            return {key: fields[key].value(depth - 1) for key in present}

        properties = {key: shape.schema for key, shape in fields.items()}
        return Shape({"type": "object", "properties": properties} | ({"required": required} if required else {}), value)

    def all_of(self, size):
        """Both halves describe the object under `c`."""
        halves = [(self.object(size, [own]), self.object(size - 1, [own])) for own in ("id", "a")]
        for outer, inner in halves:
            outer.schema["properties"]["c"] = inner.schema

        def value(depth):
            outer, inner = (one.value(depth) | other.value(depth) for one, other in zip(*halves, strict=True))
            return outer | {"c": inner}

        first, second = (outer.schema for outer, _ in halves)
        if not (first["properties"]["c"]["properties"] and second["properties"]["c"]["properties"]):
            return self.object(size, KEYS)  # one half would then be free-form, with fields that it does not declare
        return Shape(self.chance.choice([{"allOf": [first, second]}, first | {"allOf": [second]}]), value)

    def list(self, size):
        item = self.chance.choice([self.any(size - 1), self.record(size - 1), self.reference()])
        return Shape(
            {"type": "array", "items": item.schema},
            lambda depth: [item.value(depth - 1) for _ in range(self.chance.randint(0, 3) * (depth > 0))],
        )

    def map(self, size):
        member = self.any(size - 1)
        return Shape(
            {"type": "object", "additionalProperties": member.schema},
            lambda depth: {key: member.value(depth - 1) for key in self.chance.sample([*KEYS, "1"], 2)},
        )

    def one_of(self, size):
        options = [self._tagged(self.object(size, KEYS), tag) for tag in ("cat", "dog")] + [self.list(size)]
        return self._either("oneOf", self.chance.sample(options, 2))

    def any_of(self, size):
        return self._either("anyOf", [self.any(size - 1), self.record(size - 1)])

    def nullable(self, size):
        return self.or_null(self.any(size - 1))

    def or_null(self, shape):
        schema = shape.schema
        is_plain = isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "allOf"}
        if self.version.startswith("3.0"):
            schema = (schema if is_plain else {"allOf": [schema]}) | {"nullable": True}
        else:
            schema = schema | {"type": [schema["type"], "null"]} if is_plain else {"anyOf": [schema, {"type": "null"}]}
        return Shape(schema, lambda depth: shape.value(depth) if depth > 0 and self.chance.random() < 0.7 else None)

    def _either(self, word, options):
        return Shape({word: [each.schema for each in options]}, lambda depth: self.chance.choice(options).value(depth))

    def _tagged(self, shape, tag):
        shape.schema["properties"]["tag"] = {"enum": [tag]}
        shape.schema["required"] = [*shape.schema.get("required", []), "tag"]
        return Shape(shape.schema, lambda depth: shape.value(depth) | {"tag": tag})


def service(chance):
    """An OpenAPI document, and the shape of the response at each of its paths."""
    schemas = Schemas(chance, chance.choice(["3.0.3", "3.1.0"]))
    shapes = {
        "/record": chance.choice([schemas.record(3), schemas.reference()]),
        "/list": schemas.list(3),
        "/any": schemas.any(3),
    }
    paths = {
        path: {"get": {"responses": {"200": {"description": "", "content": {"application/json": {"schema": schema}}}}}}
        for path, (schema, _) in shapes.items()
    }
    components = {"schemas": {name: shape.schema for name, shape in schemas.models.items()}}
    return {"openapi": schemas.version, "paths": paths, "components": components}, shapes


OPERATORS = ["{0} || {1}", "{0} && {1}", "{0} == {1}", "{0} != {1}", "{0} < {1}", "!{0}", "[{0}, {1}]", "{{a: {0}}}"]
OPERATORS += ["{0} ? {1} : {0}", "{0} != null ? {0} : {1}", "!{0} ? {1} : {0}", "let $v = {0} in [$v, $v.a || {1}]"]
OPERATORS += ["{list}[*].[@, $.path.id]", "{number} + 1.5", "{number} * 2 - 1", "-{number} / 4", "{number} // 2 % 1.5"]
LITERALS = ["0", "true", "null", "`1`", "`1.5`", "'x'", "`null`", "`[]`", "`false`", '`{"a": [1, null]}`']
_OF_ANY = ["type", "to_string", "to_number", "to_array", "to_json"]
CALLS = {
    **{name: name + "({0})" for name in _OF_ANY},
    **{name: name + "({number})" for name in ("abs", "ceil", "floor")},
    **{name: name + "({number}, {number})" for name in ("add", "subtract", "multiply", "divide")},
    **{name: name + "({list}[?type(@) == 'number'])" for name in ("sum", "avg", "min", "max", "sort")},
    **{name: name + "({list}, &to_string(id))" for name in ("sort_by", "min_by", "max_by", "group_by")},
    **{name: name + "({list})" for name in ("length", "unique", "reverse")},
    **{name: name + "({object})" for name in ("keys", "values", "items")},
    **{name: name + "(to_string({0}))" for name in ("lower", "upper", "base64", "trim", "trim_left", "trim_right")},
    **{name: name + "(to_string({0}), '1')" for name in ("split", "contains", "starts_with", "ends_with")},
    **{name: name + "(to_string({0}), '1')" for name in ("find_first", "find_last")},
    **{name: name + "(to_string({0}), 3)" for name in ("pad_left", "pad_right")},
    **{name: name + "()" for name in ("now", "uuid")},
    "replace": "replace(to_string({0}), '1', '')",
    "zip": "zip({list}, to_array({1}))",
    "from_items": "from_items(items({object}))",
    "from_json": "from_json(to_json({0}))",
    "lookup": "lookup({object}, '{key}')",
    "from_epoch": "from_epoch({number})",
    "to_epoch": "to_epoch(from_epoch({number}))",
    "format_time": "format_time(from_epoch({number}), '%Y')",
    "round": "round({number}, `1`)",
    "join": "join(',', {list}[].to_string(@))",
    "map": "map(&{key}, {list})",
    "merge": "merge({object}, {{b: {1} }}, {other})",
    "not_null": "not_null({0}, {1})",
}
"""A call of each function, with arguments that it mostly accepts."""


def expression(chance, roots, depth=2):
    def other(names=roots):
        return expression(chance, names, depth - 1)

    text = chance.choice(roots)
    if depth and chance.random() < 0.35:
        one, two = f"({other()})", f"({chance.choice([other(), chance.choice(LITERALS)])})"
        as_object = "(([{0}][?type(@) == 'object'] | [0]) || `{{}}`)".format
        arguments = {
            "number": f"(to_number({one}) || `2`)",
            "list": chance.choice([f"to_array({one})", f"({one}[*] || `[]`)"]),
            "object": chance.choice([as_object(one), as_object(one), one]),
            "other": as_object(two),
            "key": chance.choice(KEYS),
        }
        text = "(" + chance.choice([*OPERATORS * 2, *CALLS.values()]).format(one, two, **arguments) + ")"
    for _ in range(chance.choice([0, 0, 1, 1, 1, 2, 3])):
        steps = [f".{chance.choice(KEYS)}"] * 7 + ["[0]", "[-1]", "[*]", "[]", "[1:]", "[::-1]", ".*"]
        if depth:
            inner = other([*KEYS, "@"])
            steps += [f"[?{inner}]", f".{{a: {inner}, id: id}}", f".[{inner}, b]", f" | {inner}"]
        text += chance.choice(steps)
    return text


def template(chance, roots):
    def whole():
        return "{{ " + expression(chance, roots) + " }}"

    return chance.choice([whole(), {"a": whole(), "id": whole()}, {"b": [whole(), 1], "c": f"text {whole()}"}])


def _fan_out(chance, roots):
    items = chance.choice([*roots, expression(chance, roots, 1)])
    options = {"join": chance.choice([False, False, True, "a", "c"])}
    only_objects = "[?type(@) == 'object']" if options["join"] else ""
    options["each"] = "{{ " + chance.choice([f"to_array({items})", f"({items})[*]"]) + only_objects + " }}"
    if chance.random() < 0.5:
        key = chance.choice(["item.id", "item.id", "[item.id, `2`]", "`1`", expression(chance, ["item"], 0)])
        options["batch"] = {"param": "ids", "key": "{{ " + key + " }}", "match": chance.choice(["id", "id", "a.id"])}
        options["path"], records = chance.choice([("/list", "@"), ("/list", "@"), ("/record", "@"), ("/any", "[@]")])
        options["batch"] |= {"records": records} if records != "@" else {}
    return options


def step(chance, name, roots):
    path = chance.choice(["/record", "/record", "/list", "/any"])
    options = {"upstream": chance.choice(["one", "one", "two", "untyped"]), "path": path}
    options["into"] = chance.choice([name, "a", False] + [True] * (3 if path == "/record" else 0))
    fallback_roots = roots
    if len(roots) > 2 and chance.random() < 0.5:
        options |= _fan_out(chance, roots[2:]) | {"into": name}
        fallback_roots = [*roots, "item", "item", *["key"] * ("batch" in options)]
    if "batch" not in options and chance.random() < 0.15:
        items = chance.choice(["response.body[*]", "to_array(response.body)", "response.body.*"])
        options |= {
            "pages": {"items": "{{ " + items + " }}", "next": "{{ `1` }}", "param": "p", "max": 2},
            "into": name,
        }
    fixed = [None, {}, {"id": 0}, {"a": None, "b": "x"}]
    maybe = {
        "pick": (0.4, chance.choice([["id", "a"], {"a": expression(chance, KEYS), "b": "c"}])),
        "fallback": (0.6, chance.choice([*fixed, template(chance, fallback_roots), template(chance, fallback_roots)])),
        "when": (0.15, "{{ " + expression(chance, roots, 1) + " }}"),
        "tolerate": (0.25, 404),
        "secondary": (0.2, chance.choice([each for each in ("one", "two", "untyped") if each != options["upstream"]])),
        "stale": (0.1, "1m"),
    }
    return options | {key: value for key, (share, value) in maybe.items() if chance.random() < share}


def route(chance):
    """It calls the upstreams `one`, `two` and `untyped`."""
    steps, roots = {}, ["query.q", "path.id"]
    for name in "xyz"[: chance.randint(1, 3)]:
        steps[name] = step(chance, name, roots)
        roots = [*roots, *[f"steps.{name}"] * 4]
    options = {"path": "/{id:int}", "compose": steps}
    if chance.random() < 0.5:
        options["response"] = template(chance, [*roots, "to_array(steps)[0]", "to_array(responses.x)[0]"])
    if chance.random() < 0.2:
        options["fallback"] = {"status": 200, "body": chance.choice([{}, {"a": "{{ path.id }}"}, [], {"id": None}])}
    return options
