"""One seed's run: clients shop while faults strike, then the faults end and the replicas finish what is left."""

import asyncio
import json
import logging
import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

from gateway.core.build import Build
from gateway.features.writes.record import HELD
from tests.features.writes.simulation.network import Network
from tests.features.writes.simulation.processes import Process, Scheduler
from tests.features.writes.simulation.replica import Replica
from tests.features.writes.simulation.shop import SERVICES, TOKEN, Setup, Shop
from tests.features.writes.simulation.store import TROUBLES, SharedStore

CARTS, ITEMS = 5, ["tea", "rice"]
LONGEST_RUN = 1500
FAULTS = ["kill", "pause", "store"] * 3 + ["shut down", "reload", "outage"]


@dataclass
class Cart:
    number: int
    path: str
    has_key: bool
    responses: dict = field(default_factory=dict)
    """By request id. None where the client got none."""


class World(logging.Handler):
    def __init__(self, seed):
        super().__init__(logging.ERROR)
        self.seed, self.trace, self.scheduler = seed, [], Scheduler()
        self.draw = draw = random.Random(seed)
        deduplicating = SERVICES if draw.random() < 0.5 else [name for name in SERVICES if draw.random() < 0.5]
        self.setup = Setup(frozenset(deduplicating), draw.random() < 0.4, draw.random() < 0.6, draw.random() < 0.3)
        self.outside = Process(self.scheduler)
        """Where the clients, the shop and the store run. It never fails."""
        self.shop, self.store = Shop(self.setup, draw, self.note), SharedStore(self.outside, draw, self.note)
        self.network = Network(self.outside, self.shop, draw, self.note)
        self.replicas = [Replica(name, self.outside, self.network, self.note) for name in "AB"]
        self.carts = [
            Cart(n, "/tips", True) if draw.random() < 0.15 else Cart(n, "/checkout", draw.random() < 0.7)
            for n in range(CARTS)
        ]
        self.only_the_store_fails = draw.random() < 0.15
        self.is_calm, self.longest_orphaned = False, 0

    def note(self, *words):
        self.trace.append((self.scheduler.now, *words))

    def emit(self, record):
        """The gateway logs a traceback only for an error that it did not expect."""
        if record.exc_info:
            self.scheduler.errors.append(self.format(record))

    @contextmanager
    def finished(self):
        """Runs it to its end. Within the block, all is as it was then."""
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            random.seed(self.seed)
            stack.enter_context(patch("os.urandom", random.randbytes))
            stack.enter_context(patch.object(Build, "store", lambda *_, **__: self.store))
            stack.enter_context(patch.multiple(logging.getLogger("gateway"), handlers=[self], propagate=False))
            stack.callback(self.scheduler.close)
            self.scheduler.run_until((main := self.outside.create_task(self._run())).done)
            main.result()
            yield self

    async def _run(self):
        self.network.mishap_rate = 0 if self.only_the_store_fails else self.draw.choice([0, 0.05, 0.15, 0.3])
        self.outside.create_task(self._watch())
        await asyncio.gather(*map(self._shop, self.carts))
        for _ in range(self.draw.randrange(3)):  # these strike those who take over
            await asyncio.sleep(self.draw.uniform(0, 20))
            self._plan_fault(self.draw.choice(self.replicas))
        await asyncio.sleep(self.draw.uniform(0, 20))
        self.is_calm, self.network.mishap_rate = True, 0
        quiet = 0
        while quiet < 3 and self.scheduler.now < LONGEST_RUN:
            await asyncio.sleep(2)
            quiet = quiet + 1 if self._is_quiet() else 0

    def _is_quiet(self):
        is_over = self.scheduler.now > max(self.network.last_arrival, self.store.troubled_until)
        return is_over and all(each.is_running for each in self.replicas) and not self.store.records("running")

    async def _shop(self, cart):
        """A client with a key retries, on either replica, and sometimes even after a success."""
        draw, body = self.draw, json.dumps({"cart": cart.number, "items": ITEMS}).encode()
        headers = {"content-type": "application/json"} | (
            {"idempotency-key": f"k{cart.number}"} if cart.has_key else {}
        )
        if self.setup.forwards_credentials:
            headers["authorization"] = f"Bearer {TOKEN}-{cart.number}"
        await asyncio.sleep(draw.choice([0.1, 0.15, draw.uniform(1, 30)]))
        for attempt in range(4 if cart.has_key else 1):
            replica, id = draw.choice(self.replicas), f"{cart.number}-{attempt}"
            if draw.random() < (0.15 if attempt else 0.45):
                self._plan_fault(replica)
            patience = draw.uniform(0, 0.3) if draw.random() < 0.15 else 15 if cart.has_key else 150
            response = await replica.post(cart.path, headers | {"x-request-id": id}, body, patience)
            cart.responses[id] = response
            self.note("answered", id, replica.name, response and response.status)
            if response and response.status < 300 and draw.random() < 0.7:
                return
            await asyncio.sleep(draw.choice([0, 1, 5, 25]))

    def _plan_fault(self, replica):
        """A checkout takes some 150 callbacks, and the fault follows any of them."""
        replica.process.after(self.draw.randint(1, 180), lambda: self._strike(replica))

    def _strike(self, replica):
        if self.is_calm or not replica.is_running:
            return
        draw, fault = self.draw, "store" if self.only_the_store_fails else self.draw.choice(FAULTS)
        if fault in ("kill", "shut down"):
            replica.edition = draw.choice([replica.edition, replica.edition, "changed", "removed"])
            (replica.kill if fault == "kill" else replica.shut_down)(draw.choice([0.5, 5, 45]))
        elif fault == "pause":
            replica.pause(draw.choice([1, 12, draw.uniform(18, 26), 40, 100]))
        elif fault == "store":
            self.store.suffer(draw.choice(TROUBLES), draw.choice([1, 6, 25, 45]), replica.process)
        elif fault == "reload":
            replica.reload(draw.choice(["first", "changed", "removed"]))
        else:
            self.network.down_until[draw.choice(SERVICES)] = self.scheduler.now + draw.choice([3, 20, 70])

    async def _watch(self):
        """How long a held record goes untouched, while the store works and a replica runs."""
        while True:
            await asyncio.sleep(1)
            now, store = self.scheduler.now, self.store
            running_since = min((each.process.running_since for each in self.replicas if each.is_running), default=now)
            for key, row in store.rows.items():
                if row.listed_in == HELD:
                    since = max(store.written_at[key], store.troubled_until, running_since)
                    self.longest_orphaned = max(self.longest_orphaned, now - since)
