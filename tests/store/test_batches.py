"""How a batch fills, and how long its items wait."""

import asyncio

import pytest

from gateway.store.batches import Batches
from tests.virtual import virtual


def recording(seconds):
    ran = []

    async def run(items):
        ran.append(items)
        await asyncio.sleep(seconds)
        return items

    return Batches(run, timeout=2), ran


@virtual
async def test_callers_that_come_back_a_few_turns_apart_stay_in_one_batch():
    batches, ran = recording(0.001)

    async def caller(number):
        await batches.submit(number)
        for _ in range(3 * number):
            await asyncio.sleep(0)
        await batches.submit(number)

    await asyncio.gather(*map(caller, range(5)))
    assert ran == [[0, 1, 2, 3, 4]] * 2
    assert await batches.submit("alone") == "alone"


@virtual
async def test_an_item_that_times_out_or_is_cancelled_before_its_batch_begins_never_runs():
    batches, ran = recording(10)
    running = batches.submit("running")
    await asyncio.sleep(1)
    waiting = batches.submit("timed out")
    for item, at in (running, 2), (waiting, 3):
        with pytest.raises(TimeoutError):
            await item
        assert asyncio.get_running_loop().time() == pytest.approx(at)
    await asyncio.sleep(6)
    batches.submit("cancelled").cancel()
    last = batches.submit("last")
    await asyncio.gather(last, batches.wait(), return_exceptions=True)
    assert ran == [["running"], ["last"]]
