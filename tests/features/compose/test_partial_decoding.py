"""Decoding only what is read gives the same response as decoding everything."""

import json
import random
from decimal import Decimal

import msgspec
import pytest

from gateway import ConfigError
from gateway.config import load_config
from gateway.features.compose.layer import composition_needs
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.tools.simulation import StandIn, simulate
from gateway.values import decode, encode
from gateway.values.codec import MAX_DEPTH
from gateway.values.needs import DECODED, KEPT, OPENED, UNUSED, of_field
from gateway.values.partial import PartialDecoder
from gateway.values.size import encoded_size
from tests.virtual import Service, composed, load, virtual

KEYS = ["id", "a", "b"]
SCALARS = [
    "null",
    "true",
    "false",
    "0",
    "1",
    "2",
    "1.10",
    "1e3",
    '""',
    '"1"',
    '"São"',
    r'"\u00e9\"]["',
    "12345678901234567890123",
]


def document(chance, depth=3, kind=None):
    kind = kind or chance.choice(["object"] * 3 + ["list"] * 2 + ["scalar"] * 2 if depth else ["scalar"])
    if kind == "object":
        fields = [(key, document(chance, depth - 1)) for key in chance.sample(["a", "b", "c"], chance.randint(0, 3))]
        fields += [("id", chance.choice("123"))] * (chance.random() < 0.8)
        return "{" + ", ".join(f'"{key}": {value}' for key, value in fields) + "}"
    if kind == "list":
        same = "object" if depth > 1 and chance.random() < 0.7 else None
        return "[ " + ",".join(document(chance, depth - 1, same) for _ in range(chance.randint(0, 3))) + "]"
    return chance.choice(SCALARS)


def expression(chance, roots, depth=2):
    def other(names=roots):
        return expression(chance, names, depth - 1)

    text = chance.choice(roots)
    for _ in range(chance.choice([0, 0, 1, 1, 2, 3])):
        steps = [f".{chance.choice(KEYS)}"] * 5 + ["[0]", "[-1]", "[*]", "[]", "[1:]", ".*"]
        if depth:
            steps += [
                f"[?{other(KEYS)}]",
                f".{{a: {other(KEYS)}, id: id}}",
                f".[{other(KEYS)}, b]",
                f" | {other([*KEYS, '@'])}",
            ]
        text += chance.choice(steps)
    if not depth or chance.random() < 0.6:
        return text
    forms = ["({0}) || {1}", "({0}) && {1}", "({0}) == {1}", "!({0})", "length({0})", "type({0})", "to_string({0})"]
    return "(" + chance.choice([*forms, "sort_by({0}, &id)", "not_null({0}, {1})"]).format(text, other()) + ")"


def template(chance, roots):
    def whole():
        return "{{ " + expression(chance, roots) + " }}"

    return chance.choice([whole(), whole(), {"a": whole(), "id": whole()}, [whole(), 1], f"text {whole()}"])


def step(chance, name, roots):
    options = {"upstream": "up", "path": f"/{name}", "into": chance.choice([name, name, False, True])}
    call_roots, fallback_roots = roots, roots
    if chance.random() < 0.5:
        options |= {"each": "{{ " + chance.choice([expression(chance, roots), *roots]) + " }}", "into": name}
        options["join"] = chance.choice([False, True, "a", "c"])
        call_roots = fallback_roots = [*roots, "item", "item"]
        if chance.random() < 0.6:
            key = chance.choice(["item.id", "[item.id, `2`]", expression(chance, ["item"])])
            options["batch"] = {"param": "ids", "key": "{{ " + key + " }}", "match": chance.choice(["id", "a.id"])}
            options["batch"] |= {"records": expression(chance, ["@", "a"], 1)} if chance.random() < 0.3 else {}
            call_roots = roots
    maybe = {
        "pick": chance.choice([["id", "a"], {"a": expression(chance, KEYS), "id": "id"}]),
        "when": "{{ " + expression(chance, roots) + " }}",
        "body": template(chance, call_roots),
        "headers": {"X-Value": "{{ " + expression(chance, call_roots) + " }}"},
        "fallback": template(chance, fallback_roots),
        "stale": "1m",
    }
    return options | {
        key: value for key, value in maybe.items() if chance.random() < (0.5 if key in ("pick", "fallback") else 0.2)
    }


def configuration(chance):
    steps, roots = {}, ["body"]
    for name in "xyz"[: chance.randint(1, 3)]:
        steps[name] = step(chance, name, roots)
        roots = [*roots, f"steps.{name}", f"steps.{name}"]
    route = {"path": "/", "methods": "POST", "compose": steps}
    route |= {"response": template(chance, [*roots, "steps"])} if chance.random() < 0.5 else {}
    return {"version": 1, "upstreams": {"up": {"urls": "http://up", "breaker": False}}, "routes": [route]}


def exactly(data):
    """With each number's digits, and the order of keys."""
    return json.loads(
        data, parse_float=lambda text: ("number", text), object_pairs_hook=lambda pairs: ("object", pairs)
    )


async def observe(config, bodies, failing):
    """What the client gets and the upstream is sent, while all is well and then while some calls fail."""
    up = Service(lambda request: bodies[request.path.decode()])
    gateway, seen = Gateway(config, {"up": StandIn(up)}), []
    for up.status in (200, lambda request: 500 if request.path.decode() in failing else 200):
        response = await simulate(gateway, "/", "POST", {"x-request-id": "1"}, bodies["body"])
        seen.append((response.status, response.header("gateway-degraded"), exactly(response.body)))
    return seen, [(sent.target, sent.headers, sent.body and exactly(sent.body)) for sent in up.requests]


@pytest.mark.parametrize("seed", range(2))
@virtual
async def test_generated_routes_give_what_they_would_if_everything_were_decoded(seed, monkeypatch):
    chance, succeeded = random.Random(seed), 0
    for _ in range(250):
        data = configuration(chance)
        try:
            config = load_config(data)
        except ConfigError:
            continue
        for _ in range(3):
            bodies = {
                key: document(chance, 4, chance.choice(["object", "list"])).encode()
                for key in ("/x", "/y", "/z", "body")
            }
            failing = chance.sample(["/x", "/y", "/z"], 2)
            partly = await observe(config, bodies, failing)
            with monkeypatch.context() as patch:
                patch.setattr(PartialDecoder, "decode", lambda self, data: decode(data))
                assert partly == await observe(config, bodies, failing), (data, bodies)
            succeeded += partly[0][0][0] == 200
    assert succeeded > 200


@pytest.mark.parametrize(
    ("steps", "value"),
    [
        ("a: {upstream: a, path: /, into: a}", msgspec.Raw(b'{"id": 1, "list": [{"n": 1.10, "m": 2}]}')),
        ("a: {upstream: a, path: /}", {"id": msgspec.Raw(b"1"), "list": msgspec.Raw(b'[{"n": 1.10, "m": 2}]')}),
        ("a: {upstream: a, path: /, pick: {n: 'list[0].n'}}", {"list": [{"n": msgspec.Raw(b"1.10")}]}),
        ("a: {upstream: a, path: /, into: false}, b: {upstream: a, path: '/{{ steps.a.id }}'}", {"id": 1}),
    ],
)
def test_what_is_not_read_is_not_decoded(steps, value):
    config = load(f"upstreams: {{a: {{urls: 'http://a'}}}}\nroutes: [{{path: /, compose: {{{steps}}}}}]")
    needs = plan_for(config).once(composition_needs, config.routes[0]).steps["a"].response
    assert PartialDecoder(needs).decode(b'{"id": 1, "list": [{"n": 1.10, "m": 2}]}') == value


@pytest.mark.parametrize("needs", [UNUSED, KEPT | OPENED, of_field("id", DECODED), DECODED])
@pytest.mark.parametrize(
    "unread", [b'"\xff"', b'"\xed\xa0\x80"', rb'"\ud800"', b"[1,]", b"01", b"NaN", b"[" * 5000 + b"]" * 5000]
)
def test_unread_bytes_must_still_be_json_in_utf_8(needs, unread):
    with pytest.raises(ValueError):
        PartialDecoder(needs).decode(b'{"id": 1, "unread": %b}' % unread)


@pytest.mark.parametrize("noise", ['""', '"]]]]"', '"[[[["', r'"\\"', r'"\"]]"', "[[], {}]"])
@pytest.mark.parametrize("depth", [3, MAX_DEPTH - 2, MAX_DEPTH + 1])
def test_depth_is_measured_outside_strings(noise, depth):
    data = (f"[{noise}," * depth + ",".join([noise] * 200) + "]" * depth).encode()
    if depth > MAX_DEPTH:
        with pytest.raises(ValueError, match="too deep"):
            PartialDecoder(KEPT).decode(data)
    else:
        assert bytes(PartialDecoder(KEPT).decode(data)) == data


def test_a_values_size_is_that_of_its_json():
    chance = random.Random(0)
    for needs in (DECODED, KEPT | OPENED) * 100:
        value = PartialDecoder(needs).decode(document(chance).encode())
        assert encoded_size([value, {"é": value}]) == len(encode([value, {"é": value}]))


def kinds(context):
    first = context.steps["a"]["list"][0]
    return [
        type(context.steps["a"]) is dict,
        type(first) is dict,
        Decimal(str(first["n"] * 2)),
        context.body["b"][0] + 1,
    ]


@virtual
async def test_a_python_function_gets_ordinary_values():
    route = f"methods: POST, response: {{python: '{__name__}:kinds'}}"
    gateway = composed("a: {upstream: a, path: /}", route, a=Service({"list": [{"n": 1.5}]}))
    assert (await gateway.get("/", "POST", body=b'{"b": [1]}')).json() == [True, True, 3, 2]


@pytest.mark.parametrize("name", ["preço", "価格", "😀", 'a"b', "a\\b", "a\nb", "\0", 'é"\\\n', ""])
@pytest.mark.parametrize("escaped", [True, False])
def test_a_field_of_any_name_is_read(name, escaped):
    data = json.dumps({"other": 1, name: {name: 2}}, ensure_ascii=escaped).encode()
    assert PartialDecoder(of_field(name, of_field(name, DECODED))).decode(data)[name] == {name: 2}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (r"a\ud83d", "a\ufffd"),
        (r"\uDE00\ud83d\ud83d\ude00\ude00", "\ufffd\ufffd😀\ufffd"),
        (r"\\ud83d\ude00 \\\ud83d", "\\ud83d\ufffd \\\ufffd"),
    ],
)
@virtual
async def test_half_of_a_surrogate_pair_fails_no_response(written, read):
    a = Service(b'{"id": 1, "text": "%b"}' % written.encode())
    assert (await composed("a: {upstream: a, path: /, pick: [id]}", a=a).get()).json() == {"id": 1}
    assert (await composed("a: {upstream: a, path: /}", a=a).get()).json() == {"id": 1, "text": read}


@pytest.mark.parametrize("name", ["b", "first name", "preço", "__class__", "field0"])
@pytest.mark.parametrize("read", ["steps.a", "reverse(reverse(steps.a))", "steps.a[?!id.d]"])
@virtual
async def test_a_list_is_picked_alike_whether_or_not_its_records_are_read(name, read):
    a = Service(f'[{{"{name}": 1.10, "other": 1, "id": {{"c": [2]}}}}, {{}}, 3, [{{"other": 1}}]]'.encode())
    gateway = composed(f"a: {{upstream: a, path: /, pick: [id, '{name}']}}", f"response: '{{{{ {read} }}}}'", a=a)
    picked = f'[{{"id":{{"c": [2]}},"{name}":1.10}},{{"id":null,"{name}":null}},3,[{{"other": 1}}]]'
    assert exactly((await gateway.get()).body) == exactly(picked)
