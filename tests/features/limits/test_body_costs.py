"""What one body can cost. Without its bound, each of these would take minutes or all memory, or get another answer."""

import gzip
import json
import tracemalloc

import pytest

from gateway import ConfigError
from gateway.features.compose.parts import memory_of
from gateway.values import decode
from tests.features.request.test_ambiguity import validated
from tests.features.require.test_require import guarded
from tests.virtual import Service, composed, virtual

GZIP = {"content-encoding": "gzip"}
NODE = "{$ref: '#/$defs/node'}"
TWICE = "{type: object, allOf: [{properties: {c: NODE, x: {type: string}}}, {properties: {c: NODE}}]}"


def recursive(node):
    return validated(f"body: {{$ref: '#/$defs/node', $defs: {{node: {node.replace('NODE', NODE)}}}}}")


def nested(depth, leaf, around='{"c":%s}'):
    for _ in range(depth):
        leaf = around % leaf
    return leaf


async def post(gateway, text, zipped=False):
    body = text.encode()
    return await gateway.get("/", "POST", GZIP if zipped else {}, gzip.compress(body) if zipped else body)


def readers(rest=""):
    return (
        validated("body: {}", rest),
        guarded("body", f"proxy: {{upstream: up}}, {rest}"),
        composed(
            "a: {upstream: up, path: /, method: POST, body: '{{ body }}'}", f"methods: POST, {rest}", up=Service({})
        ),
    )


@pytest.mark.parametrize(("size", "status"), [(1024, 200), (1025, 413)])
@virtual
async def test_the_body_limit_bounds_the_inflated_size(size, status):
    text = '"' + "a" * (size - 2) + '"'
    assert [(await post(each, text, zipped=True)).status for each in readers("body_limit: 1KiB")] == [status] * 3


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (json.dumps("a" * 1_000_000), 200),
        (json.dumps("a" * 2_000_000), 413),
        (json.dumps([0] * 30_000), 200),
        (json.dumps([0] * 40_000), 413),
        ("[" + ",".join([nested(100, "", "[%s]")] * 1000) + "]", 413),
        (json.dumps([10**3999] * 100), 413),
    ],
    ids=range(6),
)
@virtual
async def test_a_small_compressed_body_cannot_hold_much(text, status):
    assert [(await post(each, text, zipped=True)).status for each in readers()] == [status] * 3


@pytest.mark.parametrize(
    ("node", "text", "status"),
    [
        (TWICE, nested(100, "{}"), 200),
        (TWICE, nested(100, "1"), 422),
        (TWICE, f'{{"c":{nested(100, "{}")},"x":1}}', 422),
        ("{type: array, maxItems: 0, items: NODE}", nested(120, json.dumps("a" * 5_000_000), "[%s]"), 422),
    ],
    ids=range(4),
)
@virtual
async def test_a_recursive_schema_takes_little_to_explain(node, text, status):
    answer = await post(recursive(node), text)
    assert answer.status == status
    assert status == 200 or len(answer.json()["errors"]) == 1


@virtual
async def test_a_shallow_error_of_a_recursive_schema_is_named():
    assert (await post(recursive(TWICE), '{"c":{"x":1}}')).json()["errors"][0]["pointer"] == "/c/x"


@pytest.mark.parametrize(
    ("items", "status"),
    [
        ([(2**61 - 1) * n for n in range(50_000)], 200),
        ([10**30 + n for n in range(2500)], 200),
        ([1, True, "1", [1], {"1": 1}, 1.5, None, [], {}, 2**53, 2**53 + 1], 200),
        ([{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}], 422),
        ([0, -0.0], 422),
    ],
    ids=range(5),
)
@virtual
async def test_unique_items_are_compared_as_json_values(items, status):
    assert (await post(validated("body: {uniqueItems: true}"), json.dumps(items))).status == status


@pytest.mark.parametrize(
    ("schema", "value", "detail"),
    [
        ("{pattern: '^(?=.*[0-9]).+$'}", "a1", None),
        ("{pattern: '^(?=.*[0-9]).+$'}", "a", 'The value does not match "^(?=.*[0-9]).+$".'),
        ("{pattern: '^(a+)+$'}", "a" * 50_000 + "!", "does not match"),
        ("{not: {pattern: '(?=.*x)(?=.*y)'}}", "a" * 50_000, "longer than the 2048"),
        (r"{not: {pattern: '^(a|aa)+\1b|!'}}", "a" * 60 + "!", "take too long"),
        ("{items: {not: {pattern: '(?=.*x)(?=.*y)'}}}", ["a" * 2000] * 400, "take too long"),
    ],
    ids=range(6),
)
@virtual
async def test_a_pattern_that_gives_up_refuses_even_under_not(schema, value, detail):
    answer = await post(validated(f"body: {schema}"), json.dumps(value))
    assert answer.status == 200 if detail is None else detail in answer.json()["errors"][0]["detail"]


def test_a_pattern_for_names_must_be_linear():
    with pytest.raises(ConfigError, match="without lookaround"):
        validated("body: {patternProperties: {'^(?!x)': {}}}")


@pytest.mark.parametrize(
    ("item", "count", "status"), [("1e300", 10, 200), ("1e300", 5000, 413), ('"1e300"', 5000, 200)]
)
@virtual
async def test_numbers_count_as_if_written_out(item, count, status):
    gateway = validated("body: {items: {type: [number, string], multipleOf: 0.01}}")
    assert (await post(gateway, "[" + ",".join([item] * count) + "]")).status == status


@pytest.mark.parametrize(
    ("that", "value", "status"),
    [
        ("to_number(body) == `null`", "1" * 500_000 + "x", 403),
        ("length(unique(body)) == `100000`", [(2**61 - 1) * n for n in range(100_000)], 200),
        ("join(body[0], body)", ["a" * 30_000] + [""] * 10_000, 403),
        ("join(', ', body)", [""] * 10_000, 200),
    ],
    ids=range(4),
)
@virtual
async def test_a_function_is_linear(that, value, status):
    assert (await post(guarded(that), json.dumps(value))).status == status


@pytest.mark.parametrize(
    "item", [nested(100, "", "[%s]"), nested(100, "1"), "{}", "1.5", '"ab"', "1000", '{"a":[1.5]}']
)
def test_the_estimate_of_memory_covers_every_shape(item):
    text = ("[" + ",".join([item] * 500) + "]").encode()
    tracemalloc.start()
    try:
        decode(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= 1.1 * memory_of(text)
