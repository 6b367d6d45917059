"""Runs load tests on loopback, prints each figure beside its target, and exits with 1 if one is missed."""

import argparse
import asyncio
import gc
import sys

from gateway.process.runtime import run_loop
from gateway.server.sockets import allow_many_files
from loadtests import (
    blame,
    composing,
    failover,
    growth,
    memory,
    overload,
    policies,
    proxying,
    redis_load,
    releases,
    upgrade,
    writes,
)
from loadtests.load import report
from loadtests.rig import Rig

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(proxying.big_bodies, proxying.dying_endpoint, proxying.reloads, proxying.abandoned, composing.fan_out),
        *(memory.repeated_part, memory.large_parts, memory.stalled_readers),
        *(overload.overload_2x, overload.overload_5x, overload.priorities),
        *(policies.retry_budget, policies.hedging, policies.adaptive, policies.hung_neighbour, policies.shared_limit),
        *(blame.busy_loop, blame.paused, blame.few_files),
        *(releases.bad_canary, releases.hung_mirror),
        *(writes.checkout_chaos, writes.checkout_chaos_sqlite, writes.idempotency_cost),
        *(growth.many_routes, growth.many_keys, growth.key_reloads),
        *(failover.sentinel_failover, failover.cluster_failover),
        *(upgrade.rolling_upgrade, upgrade.rolling_upgrade_in_turn, redis_load.redis_load),
    )
}


async def main(names: list[str]) -> None:
    missed = False
    print("| Name | Measure | Result | Target |\n|---|---|---|---|")
    gc.disable()  # a collection here takes 0.1 s, which would be measured as the gateway's latency
    for name in names:
        gc.collect()
        with Rig() as rig:
            async with asyncio.timeout(600):
                async for check in SCENARIOS[name](rig):
                    missed |= not report(check, f"`{name}`")
    sys.exit(missed)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(SCENARIOS)}")
chosen = parser.parse_args().names
if unknown := set(chosen) - set(SCENARIOS):
    parser.error(f"no load test is named {', '.join(unknown)}")
allow_many_files()
run_loop(main(chosen or list(SCENARIOS)))
