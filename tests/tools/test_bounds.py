"""Generated configurations, run through the real handlers against hostile upstreams."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from gateway.config import load_config
from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import virtual

NAMES = "abc"
ITEMS = 5


def some(chance, share, value):
    return value if chance.random() < share else {}


def upstream(chance, name):
    retry = {"attempts": chance.randint(2, 4), "delay": chance.choice(["0s", "70ms", "400ms"]), "max_delay": "1s"}
    retry |= {"jitter": chance.random() < 0.3} | some(chance, 0.2, {"methods": ["GET", "POST"]})
    return {
        "urls": [f"http://{name}{n}.test" for n in range(chance.randint(1, 2))],
        "timeout": chance.choice(["310ms", "1s", "2300ms"]),
        "connect_timeout": "130ms",
        "breaker": False,
        "eject": False,
        "budget": False,
        **some(chance, 0.6, {"retry": retry}),
        **some(chance, 0.3, {"hedge": {"delay": "190ms", "attempts": chance.randint(2, 4)}}),
    }


def step(chance, earlier):
    name = chance.choice(NAMES)
    each = {"each": f"{{{{ `{list(range(ITEMS))}` }}}}", "max_items": ITEMS, "concurrency": chance.randint(1, 4)}
    each |= some(chance, 0.5, {"batch": {"param": "ids", "size": 2}}) or {"query": {"id": "{{ item }}"}}
    return {
        "upstream": name,
        "path": f"/{len(earlier)}",
        "into": "all",
        "needs": [other for other in earlier if chance.random() < 0.5],
        "method": chance.choice(["GET", "GET", "POST"]),
        "fallback": None,
        **some(chance, 0.2, {"timeout": "470ms"}),
        **some(chance, 0.3, {"secondary": chance.choice([other for other in NAMES if other != name])}),
        **some(chance, 0.3, each),
    }


def configuration(chance):
    route = {"path": "/", "methods": chance.choice(["GET", "GET", "POST"]), **some(chance, 0.3, {"deadline": "1750ms"})}
    if chance.random() < 0.3:
        route |= {"proxy": {"upstream": "a"}, **some(chance, 0.4, {"fallback": {"upstream": "b"}})}
    else:
        route["compose"] = steps = {}
        for number in range(chance.randint(1, 4)):
            steps[f"s{number}"] = step(chance, list(steps))
    return {"version": 1, "upstreams": {name: upstream(chance, name) for name in NAMES}, "routes": [route]}


class Enemy:
    """`tactic(number)` names what it does on its nth call for a URL."""

    def __init__(self, config, tactic):
        self.config, self.tactic, self.seen, self.calls = config, tactic, Counter(), 0

    def transports(self):
        return {name: StandIn(lambda request, name=name: self.answer(name, request)) for name in NAMES}

    async def answer(self, name, request):
        spec = self.config.upstreams[name]
        self.seen[name, request.target] += 1
        move = self.tactic(spec, request, self.seen[name, request.target])
        if move == "refuse":
            await asyncio.sleep(spec.connect_timeout)
            raise ConnectFailed
        self.calls += 1
        await asyncio.sleep({"hang": 60, "quick": 0}.get(move, (request.timeout or spec.timeout) - 0.001))
        if move == "drop":
            raise ConnectionLost
        return (
            Response(200, [], b"{}") if move == "late" else Response(503, [(b"retry-after", b"1")] * (move == "stall"))
        )


def refusing(last):
    """A write is tried again only if it was not sent, so the worst is to refuse it until the last attempt."""

    def tactic(spec, request, number):
        if request.method == "GET" or (spec.retry and "POST" in spec.retry.methods and last == "hang"):
            return "hang"
        return "refuse" if number <= ((spec.retry.attempts if spec.retry else 1) - 1) * len(spec.urls) else last

    return tactic


async def attack(config, tactic, clients=1):
    enemy = Enemy(config, tactic)
    gateway = Gateway(config, enemy.transports())
    outcomes = await asyncio.gather(*(simulate(gateway, "/", config.routes[0].methods[0]) for _ in range(clients)))
    assert 500 not in [outcome.status for outcome in outcomes]
    return max(outcome.seconds for outcome in outcomes), enemy.calls / clients


@pytest.mark.parametrize("seed", range(6))
@virtual
async def test_no_upstream_can_make_a_request_cost_more_than_its_bound(seed):
    chance = random.Random(seed)
    for _ in range(20):
        data = configuration(chance)
        (route,) = data["routes"]
        route |= some(chance, 0.3, {"cache": route["methods"] == "GET" and {"ttl": "1s"}})
        for spec in data["upstreams"].values():
            spec |= some(chance, 0.3, {"bulkhead": {"max_concurrent": 2, "max_queue": 9, "max_wait": "600ms"}})
            spec |= some(chance, 0.3, {"breaker": {"consecutive_failures": 3, "cooldown": "200ms"}, "budget": True})
        config = load_config(data)
        for retry_after in (False, True):
            limit = plan_for(config).worst_case(config.routes[0], retry_after=retry_after)
            moves = ["hang", "refuse", "quick", "drop", "late", "fail", *["stall"] * retry_after]
            for chosen in (moves, moves, moves[-1:], moves[:1]):
                seconds, calls = await attack(config, lambda *_, chosen=chosen: chance.choice(chosen), clients=3)
                assert seconds <= limit.seconds + 1e-6 and calls <= limit.calls, data


@virtual
async def test_a_hostile_upstream_comes_close_to_the_bound():
    chance, shares = random.Random(99), []
    for _ in range(100):
        data = configuration(chance)
        for each in data["routes"][0].get("compose", {}).values():
            if each["method"] == "POST":
                each["undo"] = False  # or the bound allows for a slow store, which no upstream can cause
        config = load_config(data)
        limit = plan_for(config).worst_case(config.routes[0])
        tactics = (refusing("hang"), refusing("refuse"), lambda *_: "quick")
        seconds, calls = map(max, zip(*[await attack(config, tactic) for tactic in tactics], strict=True))
        assert seconds <= limit.seconds + 1e-6 and calls <= limit.calls
        shares.append((seconds / limit.seconds, calls / limit.calls))
    for column in zip(*shares, strict=True):
        assert sum(share > 0.9 for share in column) >= 80
    assert min(itertools.chain(*shares)) > 0.3
