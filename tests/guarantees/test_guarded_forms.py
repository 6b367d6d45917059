"""A form or a cookie that reaches the upstream satisfies the guard, as other parsers read it."""

import email
import json
import random
from collections import Counter
from http.cookies import SimpleCookie
from urllib.parse import unquote

import pytest
from django.http import parse_cookie as django_cookies
from werkzeug.http import parse_cookie as werkzeug_cookies

from tests.guarantees.test_guarded_bodies import FORM, form_readings, values_read
from tests.virtual import Service, Simulated, virtual

RULES = [("X == 'me'", lambda value: value == "me"), ("X != 'other'", lambda value: value != "other")]
NAMES = ["owner"] * 6 + ["Owner", "owner[]", "%6fwner", "x", "x"]


def fields(dice, *odd_values):
    return [
        (dice.choice(NAMES), dice.choice(["me", "me", "me", "other", *odd_values]))
        for _ in range(dice.choice([1, 1, 2]))
    ]


def urlencoded(dice):
    text = dice.choice("&&&;").join(f"{name}={value}" for name, value in fields(dice, "%6fther"))
    return dice.choice(["/"] * 5 + ["/?owner=other"]), {"content-type": FORM}, text.encode()


def multipart(dice):
    hidden = 'a\n--b\nContent-Disposition: form-data; name="owner"\n\nother'
    heads = ['name="%s"'] * 6 + ["name=%s", 'name="other"; name="%s"', "name=\"%s\"; name*=utf-8''owner"]
    text = "".join(
        f"--b\r\nContent-Disposition: form-data; {dice.choice(heads) % name}\r\n\r\n{value}\r\n"
        for name, value in fields(dice, hidden)
    )
    content_type = "multipart/form-data; " + dice.choice(["boundary=b"] * 6 + ["boundary=c; boundary=b"])
    return "/", {"content-type": content_type}, f"{text}--b--\r\n".encode()


def cookies(dice):
    pairs = fields(dice, "%6fther", '"other"', '"\\157ther"', '"a', 'a"')
    return "/", {"cookie": dice.choice(["; ", "; ", ", ", " "]).join(map("=".join, pairs))}, b""


def readings(target, headers, body):
    if text := headers.get("cookie"):
        simple = {name: each.value for name, each in SimpleCookie(text).items()} if "[" not in text else None
        for found in filter(None, (django_cookies(text), werkzeug_cookies(text), simple)):
            yield tuple(found.items())
            yield tuple((unquote(name), unquote(value)) for name, value in found.items())
    elif headers["content-type"] == FORM:
        yield from form_readings(f"{target[2:]}&{body.decode()}")
    else:
        message = email.message_from_bytes(f"Content-Type: {headers['content-type']}\r\n\r\n".encode() + body)
        parts = message.get_payload() if message.is_multipart() else []
        yield tuple((str(each.get_param("name", header="content-disposition")), each.get_payload()) for each in parts)


@pytest.mark.parametrize(("condition", "means"), RULES, ids=["allow", "deny"])
@pytest.mark.parametrize("make", [urlencoded, multipart, cookies])
@virtual
async def test_what_reaches_the_upstream_satisfies_the_guard(make, condition, means):
    that = condition.replace("X", "cookies.owner" if make is cookies else "body.owner")
    route = {"path": "/", "require": [{"that": "{{ " + that + " }}"}], "proxy": {"upstream": "up"}}
    route |= {} if make is cookies else {"request": {"form": {"type": "object"}}}
    gateway, dice, statuses = Simulated(f"routes: [{json.dumps(route)}]", up=Service({})), random.Random(0), Counter()
    for _ in range(500):
        target, headers, body = sent = make(dice)
        statuses[status := (await gateway.get(target, "POST", headers, body)).status] += 1
        if status == 200:
            assert all(map(means, values_read(readings(*sent), ["owner"]))), sent
    assert statuses[200] > 40
    assert statuses.keys() <= {200, 400, 403, 415}


@pytest.mark.parametrize(
    ("that", "keys", "status"),
    [
        ("body.owner == 'me'", {}, 415),
        ("!body.admin", {}, 415),
        ("body.owner == 'me'", {"request": {"form": {"type": "object"}}}, 200),
        ("body.owner == 'me' && !files.photo", {}, 200),
    ],
)
@virtual
async def test_a_form_meets_a_proxys_condition_only_where_the_route_expects_forms(that, keys, status):
    """An upstream that takes only JSON ignores this body, or reads its first value, and finds no owner."""
    route = {"path": "/", "require": [{"that": "{{ " + that + " }}"}], "proxy": {"upstream": "up"}, **keys}
    gateway = Simulated(f"routes: [{json.dumps(route)}]", up=Service({}))
    assert (await gateway.get("/", "POST", {"content-type": FORM}, b"null&owner=me")).status == status
