"""The event loop's own lag, on a virtual clock that can be made to lag."""

import asyncio
import functools
import math

import pytest

from gateway.http.errors import ConnectFailed, UpstreamTimeout
from gateway.http.messages import Response
from gateway.http.streams import Pipe
from gateway.resilience import Breaker, Bulkhead, Deadline, DeadlineExceeded, TimedOut, Timeout, protect
from gateway.resilience.deadline import time_left
from gateway.tools.clock import VirtualLoop
from tests.resilience.calls import act, outcome_of
from tests.upstream.exchanges import Source
from tests.virtual import Fleet, Service, Simulated, now


class LaggingLoop(VirtualLoop):
    never_lags = False


def lagging(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=LaggingLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def block(seconds):
    asyncio.get_running_loop().clock.now += seconds


def slow_every_turn(seconds):
    block(seconds)
    asyncio.get_running_loop().call_soon(slow_every_turn, seconds)


async def take_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)
    return "ok"


@pytest.mark.parametrize("policy", [Timeout, Deadline])
@pytest.mark.parametrize("pause_at", [0, 0.15, 0.298])
@lagging
async def test_what_arrived_during_a_pause_is_read(policy, pause_at):
    async def call():
        await asyncio.sleep(0.299)
        return await take_turns(10)

    asyncio.get_running_loop().call_later(pause_at, block, 1.5)
    assert await protect(call, policy(0.3))() == "ok"


@lagging
async def test_a_call_that_was_not_yet_sent_keeps_its_time():
    async def call():
        block(1.5)
        return await act(delay=0.28)

    assert await protect(call, Timeout(0.3))() == "ok"


@pytest.mark.parametrize(("policy", "error"), [(Timeout, TimedOut), (Deadline, DeadlineExceeded)])
@pytest.mark.parametrize("pause", [0, 1.5])
@lagging
async def test_a_hung_call_times_out_later_by_the_pause(policy, error, pause):
    asyncio.get_running_loop().call_later(0.1, block, pause)
    assert await outcome_of(protect(act, policy(0.3))(delay=60)) is error
    assert now() == pytest.approx(0.3 + pause, abs=0.012 if pause else 0)


@lagging
async def test_a_call_that_starts_after_a_pause_gains_nothing_from_it():
    call = protect(act, Timeout(1))
    earlier = asyncio.create_task(outcome_of(call(delay=60)))
    await asyncio.sleep(0.1)
    block(1.5)
    assert await outcome_of(call(delay=60)) is TimedOut
    assert now() == pytest.approx(2.6)
    await earlier


@lagging
async def test_a_pause_uses_none_of_the_time_left():
    async def call():
        block(1.5)
        return time_left()

    assert await protect(call, Deadline(1))() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("timeout", [0.05, 0.3, 5])
@lagging
async def test_under_lasting_lag_a_hung_call_times_out_within_eighty_turns_and_opens_the_breaker(timeout):
    breaker = Breaker(consecutive_failures=1)
    slow_every_turn(1)
    assert await outcome_of(protect(act, breaker, Timeout(timeout))(delay=600)) is TimedOut
    assert now() <= 80
    assert breaker.snapshot()["state"] == "open"


@pytest.mark.parametrize(("delay", "state"), [(0.1, "closed"), (1.9, "open")])
@lagging
async def test_lag_is_left_out_of_a_slow_call(delay, state):
    breaker = Breaker(min_calls=1, slow_call=0.2)
    asyncio.get_running_loop().call_later(0.05, block, 1.5)
    await protect(act, breaker)(delay=delay)
    assert breaker.snapshot()["state"] == state


@lagging
async def test_lag_does_not_lower_an_adaptive_limit():
    bulkhead = Bulkhead(20, adaptive=True)
    call = protect(act, bulkhead)
    for turn in range(20):
        if turn == 5:
            slow_every_turn(0.1)
        await asyncio.gather(*(call(delay=0.05) for _ in range(bulkhead.snapshot()["limit"])))
    assert bulkhead.snapshot()["limit"] == 20


@pytest.mark.parametrize(
    ("lag", "chunks", "reason", "failures"),
    [(0.1, math.inf, "overloaded", 0), (0.1, 2, "timeout", 1), (0, math.inf, "timeout", 1)],
    ids=["we read slowly", "it hangs", "it sends slowly"],
)
@lagging
async def test_who_is_blamed_for_a_body_that_does_not_end_in_time(lag, chunks, reason, failures):
    def feed(pipe, left):
        if left:
            pipe.feed(b" ")
            asyncio.get_running_loop().call_later(0.01, feed, pipe, left - 1)

    async def service(request):
        pipe = Pipe(None, Source(), None, UpstreamTimeout)
        feed(pipe, chunks)
        return Response(200, [], pipe)

    simulated = Simulated("routes: [{path: /, compose: {a: {upstream: up, path: /, timeout: 1s}}}]", up=service)
    if lag:
        slow_every_turn(lag)
    assert (await simulated.get()).json()["reason"] == reason
    assert simulated.gateway.upstreams["up"].breaker.snapshot()["failures"] == failures


@lagging
async def test_a_call_that_hangs_until_a_late_deadline_counts_against_the_breaker():
    simulated = Simulated("routes: [{path: /, deadline: 100ms, proxy: {upstream: up}}]", up=Service({}, delay=600))
    asyncio.get_running_loop().call_later(0.05, block, 0.06)
    assert (await simulated.get()).json()["reason"] == "deadline"
    assert simulated.gateway.upstreams["up"].breaker.snapshot()["failures"] == 1


@lagging
async def test_after_a_pause_the_next_endpoint_gets_the_rest_of_the_timeout():
    fleet = Fleet("timeout: 300ms")
    fleet.a.value, fleet.a.delay, fleet.b.delay, fleet.c.delay = ConnectFailed(), 0.05, 0.2, 0.2
    asyncio.get_running_loop().call_later(0.01, block, 1.5)
    assert await fleet.ask() in (["b"], ["c"])
    assert len(fleet.a.requests) == 1


@pytest.mark.parametrize(
    ("lag", "other", "reason"), [(0.1, "/quick", "overloaded"), (0.1, "/stuck", "timeout"), (0, "/quick", "timeout")]
)
@lagging
async def test_a_late_timeout_is_ours_if_the_endpoint_answered_another_call(lag, other, reason):
    service = Service(delay=lambda request: 0.01 if request.path == b"/quick" else 600)
    simulated = Simulated("routes: [{path: /**, proxy: {upstream: up, timeout: 1s}}]", up=service)
    if lag:
        slow_every_turn(lag)
    stuck, _ = await asyncio.gather(simulated.get("/stuck"), simulated.get(other))
    assert stuck.json()["reason"] == reason
