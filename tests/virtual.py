"""Tests on a virtual clock, and a gateway whose upstreams are functions."""

import asyncio
import functools
import itertools
import json
import tempfile
import textwrap
from pathlib import Path

from gateway.config.document import parse
from gateway.config.loading import validate
from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.clock import run_virtually
from gateway.tools.simulation import StandIn, simulate

_STORES, _numbers = tempfile.TemporaryDirectory(), itertools.count()


def virtual(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return run_virtually(test(*args, **kwargs))

    return run


def now():
    return round(asyncio.get_running_loop().time(), 6)


def load(text, folder=Path(__file__).parent):
    """In the default folder each file has a store of its own, so that no test meets another's records."""
    document = parse("version: 1\n" + textwrap.dedent(text), {})
    if folder == Path(__file__).parent:
        document.data.setdefault("store", f"{_STORES.name}/{next(_numbers)}/gateway.sqlite3")
    return validate(document, "gateway.yaml", folder)


class Service:
    """Answers `value` after `delay`. Each may be a function of the request. Bytes are sent as they are."""

    def __init__(self, value=None, status=200, delay=0, headers=()):
        self.value, self.status, self.delay, self.headers = value, status, delay, headers
        self.requests, self.times = [], []
        self.in_flight = self.most_in_flight = self.cancelled = 0

    @property
    def targets(self):
        return [request.target.decode() for request in self.requests]

    async def __call__(self, request):
        self.requests.append(request)
        self.times.append(now())
        value, status, delay = (
            part(request) if callable(part) else part for part in (self.value, self.status, self.delay)
        )
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(delay)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.in_flight -= 1
        if isinstance(value, Exception):
            raise value
        return Response(status, list(self.headers), value if isinstance(value, bytes) else json.dumps(value).encode())


class Simulated:
    """A gateway for `text`, with an upstream on its defaults for each service if the text declares none."""

    def __init__(self, text, **services):
        text = textwrap.dedent(text)
        if "upstreams:" not in text:
            text += "\nupstreams: {" + ", ".join(f"{name}: {{urls: 'http://{name}.test'}}" for name in services) + "}"
        self.gateway = Gateway(load(text), {name: StandIn(service) for name, service in services.items()})

    async def get(self, target="/", method="GET", headers=None, body=b""):
        return await simulate(self.gateway, target, method, headers, body)


def composed(steps, route="", **services):
    return Simulated(f"routes: [{{path: /, compose: {{{steps}}}, {route}}}]", **services)


class Fleet:
    def __init__(self, options="", weights=(1, 1, 1), route=""):
        self.a, self.b, self.c = services = [Service(name) for name in "abc"]
        urls = ", ".join(
            f"{{url: 'http://{name}', weight: {weight}}}" for name, weight in zip("abc", weights, strict=True)
        )
        config = load(
            f"upstreams: {{up: {{urls: [{urls}], {options}}}}}\nroutes: [{{path: /, proxy: {{upstream: up}}, {route}}}]"
        )
        self.gateway = Gateway(config, {"up": lambda address, link: StandIn(services["abc".index(address.host)])})

    async def ask(self, count=1, method="GET"):
        """Who answered each request, or else the reason."""
        answers = [(await simulate(self.gateway, "/", method)).json() for _ in range(count)]
        return [answer if isinstance(answer, str) else answer["reason"] for answer in answers]
