import asyncio

import pytest

from gateway.resilience import RateLimit, RateLimited
from tests.virtual import virtual


async def admitted(call, *keys):
    outcomes = [await asyncio.gather(call(key), return_exceptions=True) for key in keys]
    return [outcome for (outcome,) in outcomes if not isinstance(outcome, RateLimited)]


async def echo(key):
    return key


@pytest.mark.parametrize(("limit", "per"), [(1, 1), (3, 1), (7, 0.1), (1000, 86400)])
@virtual
async def test_a_full_bucket_admits_exactly_its_limit_and_then_says_when(limit, per):
    await asyncio.sleep(12345.678)
    call = RateLimit(limit, per).wrap(echo)
    assert len(await admitted(call, *range(limit + 5))) == limit
    with pytest.raises(RateLimited) as refusal:
        await call(0)
    assert refusal.value.retry_after == pytest.approx(per / limit)
    await asyncio.sleep(refusal.value.retry_after)
    assert len(await admitted(call, 1, 2)) == 1


@virtual
async def test_a_pause_saves_up_no_more_than_the_burst():
    call = RateLimit(100, burst=2).wrap(echo)
    await asyncio.sleep(60)
    assert await admitted(call, *"abc") == ["a", "b"]


@virtual
async def test_a_flood_of_new_keys_refills_no_bucket():
    call = RateLimit(1, 60, key=lambda key: key, max_keys=2).wrap(echo)
    assert await admitted(call, *range(20), *range(20)) == list(range(20))
    await asyncio.sleep(60)
    assert await admitted(call, *range(20)) == list(range(20))
