import random

import pytest

from gateway.http import routing
from gateway.http.conditions import Conditions
from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.routing import Pattern, Route, Router

PATHS = ["/x/{a}", "/x/**", "/x/{a:int}", "/x/v{a}", "/x/{a}.js", "/x/v{a:int}.js", "/x/v1{a}", "/x/v1"]
HOSTS = [None, None, "a.test", "*.test", "*.a.test", "b.a.test"]


def some(chance, names):
    return {name: chance.choice("12") for name in names if chance.random() < 0.4}


def route(chance, name):
    headers, query = some(chance, ["X-A", "X-B"]), some(chance, "pq")
    methods = chance.choice([None, frozenset(["GET"]), frozenset(["GET", "PUT"]), frozenset(["POST"])])
    conditions = Conditions(headers, query) if headers or query else None
    path, host = Pattern(chance.choice(PATHS)), chance.choice(HOSTS)
    return Route(name, path, methods, host, None, some(chance, ["auth"]), conditions=conditions)


def outcome(router, seed):
    chance = random.Random(seed)
    headers = [(name, chance.choice([b"1", b"2"])) for name in chance.choices([b"x-a", b"x-b", b"x_a", b"y"], k=2)]
    query = "&".join(f"{name}={chance.choice('123')}" for name in chance.choices("pqr", k=2)).encode()
    path = chance.choice([b"/x/v1", b"/x/v12.js", b"/x/7", b"/x/v", b"/x/a/b"])
    host = chance.choice([None, b"A.test:80", b"b.a.test.", b"c.b.a.test", b"other"])
    request = Request(chance.choice(["GET", "PUT", "DELETE"]), path, query, headers, None, Context(b""), host)
    try:
        result = router.match(request).name
    except ClientError as refusal:
        result = refusal.reason, refusal.detail, refusal.headers
    return result, set(request.context.added_headers or ())


@pytest.mark.parametrize("seed", range(20))
def test_looking_routes_up_gives_what_trying_each_gives(seed, monkeypatch):
    chance = random.Random(seed)
    routes = [route(chance, str(n)) for n in range(10 + 8 * seed)]
    monkeypatch.setattr(routing, "_FEW", 0)
    indexed = Router(routes)
    monkeypatch.setattr(routing, "_FEW", len(routes))
    plain = Router(routes)
    assert [outcome(indexed, n) for n in range(100)] == [outcome(plain, n) for n in range(100)]
