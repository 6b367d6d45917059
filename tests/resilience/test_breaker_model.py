"""The breaker beside a plain model of it, under interleaved starts, results, cancellations and orders."""

import asyncio
import random

import pytest

from gateway.resilience import Breaker, CircuitOpen
from tests.virtual import now, virtual

WINDOW, COOLDOWN, MIN_CALLS, STREAK, SLOW = 10, 4, 4, 3, 3


class Model:
    def __init__(self):
        self.mode = "auto"
        self.become("closed")

    def become(self, state):
        self.state, self.since = state, now()
        self.counted = set()  # the calls that began in this state
        self.results = []

    def start(self, call):
        if self.state == "open" and self.mode == "auto" and now() >= self.since + COOLDOWN:
            self.become("half_open")
        if self.state == "open" or (self.state == "half_open" and self.counted):
            return False
        self.counted.add(call)
        return True

    def end(self, call, outcome, took):
        if call not in self.counted:
            return
        self.counted.remove(call)
        if outcome == "cancel" or self.mode != "auto":
            return
        failed, slow = outcome == "fail", took >= SLOW
        if self.state == "half_open":
            self.become("open" if failed or slow else "closed")
            return
        self.results.append((now(), failed, slow))
        recent = [result for result in self.results if result[0] > now() - WINDOW]
        streak = len(self.results) >= STREAK and all(result[1] for result in self.results[-STREAK:])
        rates = [sum(result[column] for result in recent) / len(recent) for column in (1, 2)]
        if streak or (len(recent) >= MIN_CALLS and (rates[0] >= 0.5 or rates[1] >= 0.75)):
            self.become("open")

    def force(self, mode):
        if mode != self.mode or (mode == "auto" and self.state != "closed"):
            self.mode = mode
            self.become("open" if mode == "open" else "closed")


@pytest.mark.parametrize("seed", range(20))
@virtual
async def test_the_breaker_follows_its_model(seed):
    chance, model, running, states = random.Random(seed), Model(), [], set()
    breaker = Breaker(
        min_calls=MIN_CALLS,
        failure_rate=0.5,
        consecutive_failures=STREAK,
        cooldown=COOLDOWN,
        slow_call=SLOW,
        slow_rate=0.75,
    )
    guarded = breaker.wrap(lambda result: result)
    for call in range(600):
        (action,) = chance.choices(["start", "succeed", "fail", "cancel", "wait", "force"], [36, 22, 12, 6, 22, 2])
        if action == "start":
            result = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(guarded(result))
            await asyncio.sleep(0)
            assert model.start(call) == (not task.done())
            if task.done():
                assert isinstance(task.exception(), CircuitOpen)
            else:
                running.append((call, result, task, now()))
        elif action == "wait":
            await asyncio.sleep(chance.choice([1, 1, 2]))
        elif action == "force":
            mode = chance.choice(["open", "closed", "auto", "auto", "auto"])
            breaker.force(mode)
            model.force(mode)
        elif running:
            ended, result, task, began = running.pop(chance.randrange(len(running)))
            {
                "succeed": lambda r: r.set_result(1),
                "fail": lambda r: r.set_exception(OSError()),
                "cancel": lambda r: r.cancel(),
            }[action](result)
            await asyncio.gather(task, return_exceptions=True)
            model.end(ended, action, now() - began)
        assert breaker.snapshot()["state"] == model.state
        states.add(model.state)
    assert states == {"closed", "open", "half_open"}
