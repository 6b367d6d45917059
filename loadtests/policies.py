"""Load tests that compare a run with each policy on to the same run with it off."""

import asyncio
import time
from collections.abc import AsyncIterator
from statistics import median

from loadtests.load import Check, Reply, failed, hits, p99_ms, steady
from loadtests.proxying import forwarding
from loadtests.rig import Rig


async def retry_budget(rig: Rig) -> AsyncIterator[Check]:
    service, load = rig.service(), {}
    for budget in ("true", "false"):
        gateway = rig.gateway(forwarding(service, options=f"retry: {{attempts: 3}}, breaker: false, budget: {budget}"))
        replies = await steady(gateway, f"/{budget}?status=500", 300, 12)
        load[budget] = await hits(service, f"/{budget}") / len(replies)
    figure = f"{load['true']:.2f}x; {load['false']:.2f}x with no budget"
    yield Check(
        "Load on an upstream that fails every call, with three attempts", figure, "at most 1.25x", load["true"] <= 1.25
    )


async def hedging(rig: Rig) -> AsyncIterator[Check]:
    services, runs = (rig.service(), rig.service()), []
    for name, hedge in (("on", "{delay: 30ms}"), ("off", "false")):
        gateway = rig.gateway(forwarding(*services, options=f"hedge: {hedge}"))
        replies = await steady(gateway, f"/{name}?delay=0.02&tail=0.05", 300, 12)
        calls = sum([await hits(service, f"/{name}") for service in services])
        runs.append((p99_ms(replies), calls / len(replies) - 1, failed(replies)))
    (on, extra, errors), (off, _, _) = runs
    figure = f"{off / on:.1f}x: {on:.0f} against {off:.0f} ms"
    yield Check(
        "Cut in p99 by hedging, when 5% of calls take 200 ms and the rest 20", figure, "at least 3x", off / on >= 3
    )
    yield Check("Calls added by that hedging", f"{extra:.1%}", "under 10%", extra < 0.1 and not errors)


async def adaptive(rig: Rig) -> AsyncIterator[Check]:
    target, capacity, runs = "/?delay=0.05&workers=10", 200, []
    for adapts in ("true", "false"):
        service = rig.service()
        gateway = rig.gateway(
            forwarding(service, options=f"timeout: 1s, breaker: false, bulkhead: {{adaptive: {adapts}}}")
        )
        unloaded = 1000 * median(reply.seconds for reply in await steady(service, target, 20, 1))
        began = time.perf_counter()
        replies = await steady(gateway, target, 3 * capacity, 20)
        runs.append(
            ((len(replies) - failed(replies)) / (time.perf_counter() - began) / capacity, p99_ms(replies) / unloaded)
        )
        service.stop()
    (goodput, p99), (goodput_off, p99_off) = runs
    figure = f"{goodput:.0%} of capacity; {goodput_off:.0%} with a fixed limit"
    yield Check(
        "Goodput under `adaptive`, at three times an upstream's capacity", figure, "at least 85%", goodput >= 0.85
    )
    yield Check(
        "Its p99, against the unloaded median", f"{p99:.1f}x; {p99_off:.0f}x with a fixed limit", "within 3x", p99 <= 3
    )


async def hung_neighbour(rig: Rig) -> AsyncIterator[Check]:
    healthy, other, moves = rig.service(), rig.service(), []
    for policies in ("", "timeout: false, breaker: false, bulkhead: false"):
        gateway = rig.gateway(f"""
            limits: {{connections: 2000, drain: 0s}}
            upstreams: {{healthy: {{urls: {healthy.url}}}, other: {{urls: {other.url}, {policies or "timeout: 1s"}}}}}
            routes: [{{path: /healthy, proxy: {{upstream: healthy}}}}, {{path: /other, proxy: {{upstream: other}}}}]
        """)
        runs: list[list[Reply]] = []
        for delay in (0.02, 600):
            beside = asyncio.ensure_future(steady(gateway, f"/other?delay={delay}", 300, 12))
            runs.append(await steady(gateway, "/healthy?delay=0.02", 300, 12))
            beside.cancel()
        gateway.stop()
        moves.append((p99_ms(runs[1]) / p99_ms(runs[0]) - 1, failed(runs[1])))
    (move, errors), (move_off, errors_off) = moves
    figure = f"{move:+.0%} and {errors} failures; {move_off:+.0%} and {errors_off} failures with no policy"
    yield Check(
        "Change in a healthy upstream's p99 when its neighbour hangs", figure, "under 20%", move < 0.2 and not errors
    )


async def shared_limit(rig: Rig) -> AsyncIterator[Check]:
    limit, burst, shares = 200, 20, []
    for redis in (f"redis://127.0.0.1:{rig.redis().port}", "false"):
        text = f"redis: {redis}\nroutes: [{{path: /, respond: {{}}, rate_limit: {{limit: {limit}, burst: {burst}}}}}]"
        replicas = [rig.gateway(text) for _ in range(2)]
        began = time.perf_counter()
        runs = await asyncio.gather(*(steady(replica, "/", 400, 10) for replica in replicas))
        allowed = burst + limit * (time.perf_counter() - began)
        shares.append(sum(len(replies) - failed(replies) for replies in runs) / allowed)
    figure = f"{shares[0]:.1%}; {shares[1]:.0%} without Redis"
    yield Check("What two replicas admit of their one limit", figure, "within 2%", abs(shares[0] - 1) <= 0.02)
