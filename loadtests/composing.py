"""How the cost of a fan-out grows with its items."""

import tracemalloc
from collections.abc import AsyncIterator
from statistics import median

from gateway.config import load_config
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import simulate
from loadtests.load import Check
from loadtests.rig import Rig


async def fan_out(rig: Rig) -> AsyncIterator[Check]:
    """The gateway runs in this process, so that its allocations can be traced."""
    steps = {
        "list": {"upstream": "up", "path": "/?items={{ query.n }}", "into": False},
        "each": {"upstream": "up", "path": "/?id={{ item }}", "each": "{{ steps.list }}", "into": "all"},
    }
    config = {
        "version": 1,
        "upstreams": {"up": {"urls": rig.service().url}},
        "routes": [{"path": "/", "compose": steps}],
    }
    gateway = Gateway(load_config(config))

    async def seconds(items: int) -> float:
        outcome = await simulate(gateway, f"/?n={items}")
        assert len(outcome.json()["all"]) == items
        return outcome.seconds

    async def kib(items: int) -> float:
        tracemalloc.start()
        await seconds(items)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1024

    times = [
        1000 * median(each)
        for each in zip(*[(await seconds(100), await seconds(1000)) for _ in range(15)], strict=True)
    ]
    for name, (small, large), unit in (("Time", times, "ms"), ("Memory", [await kib(100), await kib(1000)], "KiB")):
        figure = f"{large / small:.1f}x: {large:.0f} against {small:.0f} {unit}"
        yield Check(f"{name} of a fan-out over 1,000 items, against 100", figure, "about 10x", large / small < 13)
    await gateway.stop()
