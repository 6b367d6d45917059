"""The system under test (two instances of each service, Redis and the gateway) and the faults to inject into it."""

import asyncio
import json
import random
import re
import signal
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import StringIO

import psutil
from ruamel.yaml import YAML

from eats.variants import GATEWAY_YAML
from loadtests.chaos.relay import Relay
from loadtests.load import Client
from loadtests.rig import Rig, Server

DEADLINE = 1.5
WORKERS = 2
UPSTREAMS = 4
BUSY_ROUTE = """
path: /busy/{count:int}/{delay}
compose:
  items: {upstream: control, path: /, query: {items: "{{ path.count }}", delay: "{{ path.delay }}"}}
  work: {python: "loadtests.chaos.busy:work"}
response: "{{ steps.items }}"
"""


@dataclass
class Part:
    name: str
    start: Callable[[], Server]
    server: Server
    relay: Relay | None = None
    is_faulty: bool = False


class System:
    def __init__(self, rig: Rig, rng: random.Random) -> None:
        self._rig = rig
        self.may_reload = True
        self._rng = rng
        self._port = rig.port()
        self.posts: Counter[bytes] = Counter()
        self.injected: Counter[str] = Counter()
        self.parts = [self._instance(name) for name in ("monolito", "distancia") for _ in range(2)]
        start = partial(rig.redis, rig.port())
        self.redis = Part("redis", start, start())
        self._control = rig.service()  # never harmed, so any failure that is blamed on it is the gateway's own
        self.gateway = rig.gateway(self._configuration(), "--workers", str(WORKERS), core=0, port=self._port)

    def _instance(self, name: str) -> Part:
        port = self._rig.port()
        # The monolith reaches both instances of the distance service through the gateway.
        settings = {"DISTANCIA_URL": f"http://127.0.0.1:{self._port}/distancia", "EATS_DATA_DIR": str(self._rig.folder)}
        settings |= {"EATS_RETRY_DELAY": "0.1", "EATS_RETRY_TIMEOUT": "1"}
        start = partial(self._rig.python, port, "eats", "serve", name, "--port", str(port), core=None, **settings)
        return Part(name, start, start(), Relay(name, self._rig.port(), port, self.posts, self._rng))

    def _configuration(self) -> str:
        """The packaged file with two endpoints each, deadlines, retries, hedges, and a rate limit that is never met."""
        yaml, text = YAML(), StringIO()
        config = yaml.load(GATEWAY_YAML)
        for key in ("version", "listen", "admin"):
            del config[key]
        config["redis"] = f"redis://127.0.0.1:{self.redis.server.port}"
        for name, upstream in config["upstreams"].items():
            service = "distancia" if name == "distancia" else "monolito"
            upstream["urls"] = [f"http://127.0.0.1:{p.relay.port}" for p in self.parts if p.name == service and p.relay]
            if name != "parceiros":
                upstream["retry"] = {"attempts": 2, "delay": f"{self._rng.choice((10, 20))}ms"}
                upstream["hedge"] = {"delay": "200ms"}
        config["upstreams"]["parceiros"]["timeout"] = "8s"
        for route in config["routes"]:
            if "compose" in route:
                route.update(deadline=f"{DEADLINE}s", rate_limit={"limit": 100_000})
            if "response" in route:
                route["fallback"] = {"body": []}
        config["limits"]["worker_timeout"] = "2s"
        config["upstreams"]["control"] = {"urls": [self._control.url], "timeout": "2s", "breaker": {"min_calls": 10}}
        config["routes"].append(yaml.load(BUSY_ROUTE))
        yaml.dump(config, text)
        return text.getvalue()

    async def open(self) -> None:
        for part in self.parts:
            assert part.relay is not None
            await part.relay.open()

    def reload(self) -> None:
        if not self.may_reload:
            return
        is_bad = self._rng.random() < 0.3
        self.injected["bad reload" if is_bad else "reload"] += 1
        self._rig.configure(self._port, "routes: [{path: nonsense" if is_bad else self._configuration())
        self.gateway.process.send_signal(signal.SIGHUP)

    async def inject(self, part: Part, fault_kind: str, seconds: float) -> None:
        self.injected[f"{fault_kind} Redis" if part is self.redis else fault_kind] += 1
        part.is_faulty = True
        if fault_kind == "freeze":
            part.server.process.suspend()
            await asyncio.sleep(seconds)
            part.server.process.resume()
        elif fault_kind == "slow":
            client = Client(part.server)
            await client.send("/_faults", "PUT", "Content-Type: application/json", body=b'{"delay": [0.1, 3]}')
            await asyncio.sleep(seconds)
            while (await client.send("/_faults", "DELETE")).status != 200:
                await asyncio.sleep(0.2)
            client.close()
        elif fault_kind == "cut" and part.relay:
            part.relay.cuts = True
            await asyncio.sleep(seconds)
            part.relay.cuts = False
        else:
            await self._restart(part, seconds if fault_kind == "kill" else None)
        part.is_faulty = False

    async def _restart(self, part: Part, dead_for: float | None) -> None:
        if dead_for is not None:
            part.server.process.kill()
        await asyncio.to_thread(part.server.stop)
        if part.relay:
            part.relay.close()
        await asyncio.sleep(dead_for or 0)
        part.server = await asyncio.to_thread(part.start)
        if part.relay:
            await part.relay.open()

    def workers(self) -> list[psutil.Process]:
        return [child for child in self.gateway.process.children() if "spawn_main" in " ".join(child.cmdline())]

    def logged(self, pattern: str) -> list[str]:
        return [line for line in self.gateway.log.read_text().splitlines() if re.search(pattern, line)]

    def is_shedding(self) -> bool:
        """Whether the last word of any worker is that it is overloaded."""
        last = {entry["pid"]: entry["message"] for entry in map(json.loads, self.logged('"gateway.overload"'))}
        return any(last.get(worker.pid, "").startswith("overloaded") for worker in self.workers())

    def resources(self) -> tuple[int, float, float]:
        """The gateway's sockets, tasks and permits. Pooled connections to Redis and from the monolith are left out."""
        theirs = {
            each.laddr for part in (*self.parts, self.redis) for each in part.server.process.net_connections("tcp")
        }
        sockets = sum(each.raddr not in theirs for worker in self.workers() for each in worker.net_connections("tcp"))
        return sockets, self.gateway.metric("gateway_tasks"), self.gateway.metric("gateway_bulkhead_in_flight")
