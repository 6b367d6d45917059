"""Whatever reaches the upstream satisfies the guard, however the upstream parses it.

Each guard is written twice: in the configuration, and as a Python function of one value. The parsers here share no
code with the gateway's.
"""

import email.message
import gzip
import json
import random
import re
from collections import Counter
from urllib.parse import parse_qsl, quote

import pytest

from tests.virtual import Service, Simulated, virtual

MISSING = object()
FORM = "application/x-www-form-urlencoded"
NAMES = ["owner", "kiosk", "função"]
ODD_TYPES = [None, FORM, "text/plain", f"application/json, {FORM}", "application/json; charset=utf-7"]


def as_number(value):
    """An upstream that converts text, as PHP, Rails and pydantic do."""
    return float(value) if re.fullmatch(r"[0-9.]+", str(value)) else 0


def each_of(value):
    return value if isinstance(value, list) else [value]


RULES = [  # a condition on X, a schema for X, and what each means
    ("X == 'me'", {"const": "me"}, lambda value: value == "me"),
    ("X != 'other'", {"type": "string", "not": {"const": "other"}}, lambda value: "other" not in each_of(value)),
    ("!(X > `100`)", {"maximum": 100}, lambda value: all(as_number(each) <= 100 for each in each_of(value))),
    ("!(X)", False, lambda value: value is MISSING or not value),
    ('!contains(`["other"]`, X)', {"enum": ["me"]}, lambda value: "other" not in each_of(value)),
]
VALUES = ["me", "me", "me", "other", 7, 7, 500, "500", ["other"], [500]]


def configuration(dice, part, path, condition, schema):
    if dice.random() < 0.5:
        field = ".".join([part, *(f'"{name}"' for name in path)])
        guard = {"require": [{"that": "{{ " + condition.replace("X", field) + " }}"}]}
    else:
        required = schema == {"const": "me"}
        for name in reversed(path):
            schema = {"properties": {name: schema}, "required": [name] * required} | {"type": "object"}
        guard = {"request": {part: schema}}
    step = {"upstream": "up", "method": "POST", "path": "/", part: "{{ " + part + " }}"}
    action = dice.choice([{"proxy": {"upstream": "up"}}, {"compose": {"a": step}}])
    return "routes: " + json.dumps([{"path": "/", "methods": "POST", **guard, **action}], ensure_ascii=False)


def variant(dice, name):
    return dice.choice([name, name, name, name.upper(), name.title(), name.replace("k", "\u212a"), "unread"])


def json_text(dice, path):
    if not path:
        return json.dumps(dice.choice(VALUES))
    members = []
    for _ in range(dice.choice([0, 1, 1, 1, 2, 2])):
        name = variant(dice, path[0])
        written = "".join(f"\\u{ord(each):04x}" if dice.random() < 0.1 else each for each in name)
        members.append(f'"{written}":{json_text(dice, path[1:])}')
    if dice.random() < 0.3:  # another member for one who reads a form, or UTF-7
        hidden = dice.choice([f"&{quote(path[0])}=other&", f"+ACIALAAi-{path[0]}+ACIAOgAi-other"])
        members.append(f'"x":"{hidden}"')
    return "{" + ",".join(members) + "}"


def body_request(dice, path):
    body, content_type = json_text(dice, path).encode(), dice.choice(["application/json"] * 8 + ODD_TYPES)
    headers = {"content-type": content_type} if content_type else {}
    if dice.random() < 0.2:
        body, headers = gzip.compress(body), headers | {"content-encoding": "gzip"}
    return "/", "POST", headers, body


def query_request(dice, path):
    query = ""
    for _ in range(dice.choice([0, 1, 1, 2, 2])):
        name = quote(variant(dice, path[0])) + dice.choice(["", "", "", "", "[]"])
        query += f"{name}={dice.choice(['me', 'me', 'other', '7', '500'])}{dice.choice('&&&;')}"
    return "/?" + query[:-1], "POST"


def pick(pairs, name, winner, ignores_case):
    if ignores_case:
        found = [value for key, value in pairs if re.fullmatch(re.escape(name), key, re.IGNORECASE)]
    else:
        found = [value for key, value in pairs if key == name]
    return found[winner] if found else MISSING


def form_readings(text):
    for separators in ("&", "[&;]"):
        pairs = [pair for piece in re.split(separators, text) for pair in parse_qsl(piece, keep_blank_values=True)]
        yield tuple(pairs)
        yield tuple((name.removesuffix("[]"), value) for name, value in pairs)


def body_readings(request):
    """An object is a tuple of pairs. A body that the upstream cannot parse has no reading."""
    body = gzip.decompress(request.body) if request.header("content-encoding") else request.body
    content_type = request.header("content-type") or FORM  # as Rack does
    if FORM in content_type:
        yield from form_readings(body.decode())
    message = email.message.Message()
    message["content-type"] = content_type
    for charset in ("utf-8", message.get_content_charset("utf-8")):
        try:
            yield json.loads(body.decode(charset), object_pairs_hook=tuple)
        except ValueError:
            continue


def values_read(readings, path):
    for reading in readings:
        for winner, ignores_case in ((0, False), (-1, False), (0, True), (-1, True)):
            value = reading
            for name in path:
                value = pick(value, name, winner, ignores_case) if isinstance(value, tuple) else MISSING
            yield value


@pytest.mark.parametrize("part", ["body", "query"])
@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_what_reaches_the_upstream_satisfies_the_guard(seed, part):
    dice, statuses = random.Random(seed), Counter()
    for _ in range(20):
        path = dice.choices(NAMES, k=dice.choice([1, 1, 2]) if part == "body" else 1)
        condition, schema, means = dice.choice(RULES)
        text = configuration(dice, part, path, condition, schema)
        gateway = Simulated(text, up=(up := Service({})))
        for _ in range(40):
            sent = (body_request if part == "body" else query_request)(dice, path)
            statuses[(await gateway.get(*sent)).status] += 1
            while up.requests:
                got = up.requests.pop()
                if not isinstance(got.body, bytes | None):
                    got.body = sent[3] if part == "body" else b""  # streamed, so as it was sent
                readings = body_readings(got) if part == "body" else form_readings(got.query.decode())
                assert all(map(means, values_read(readings, path))), (text, sent)
    assert statuses[200] > 50
    assert statuses.keys() <= {200, 400, 403, 415, 422}
