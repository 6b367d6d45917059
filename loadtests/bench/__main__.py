"""Runs the gateway and its peers in alternating rounds. Nothing else should be running."""

import argparse
import asyncio
import os
import platform
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from pathlib import Path

from gateway.server.sockets import allow_many_files
from loadtests.bench import caching, logins, node, peers, report
from loadtests.bench.rows import RATIOS, Ratio
from loadtests.bench.startup import startup_seconds
from loadtests.bench.streams import kib_per_stream
from loadtests.bench.workloads import CHECKOUT, JOIN, PICK, PROXY, TWO_CALLS, UNRECORDED_CHECKOUT, merge
from loadtests.bench.wrk import Run, Sample
from loadtests.rig import SOURCE, Rig

ROWS = [*RATIOS, "purge", "streams", "startup"]
PACED = {"paced proxy": "proxy", "Caddy paced proxy": "Caddy proxy"}
"""Runs that repeat another at half of Caddy's top rate."""
STARTUP_ROUNDS = 3


def prepare(rig: Rig, names: Collection[str]) -> dict[str, Run]:
    """Start the servers of these runs. Runs that are compared are neighbours, so that they are close in time."""
    backend = peers.upstream(rig)
    ours, nginx = partial(peers.ours, rig, backend), cache(partial(peers.nginx, rig, backend))
    provider = cache(partial(logins.Provider, rig, backend))
    hits, backends = caching.Hits(rig, backend), node.Backends(rig, backend)
    runs: dict[str, Callable[[], Run]] = {
        "page, 8,000": lambda: backends.our_page(2000, connections=4),
        "page, 800": lambda: backends.our_page(200, connections=4),
        "page": backends.our_page,
        "Node page": backends.node_page,
        "pick, no log": lambda: Run(rig, ours(access_log=False), PICK),
        "Node pick": lambda: Run(rig, backends.node(), PICK),
        "merge, no log": lambda: Run(rig, ours(access_log=False), merge(20)),
        "Node merge": lambda: Run(rig, backends.node(), merge(20)),
        "pick": lambda: Run(rig, ours(access_log=True), PICK),
        "nginx pick": lambda: Run(rig, nginx(access_log=True), PICK),
        "join": lambda: Run(rig, ours(access_log=True), JOIN),
        "nginx join": lambda: Run(rig, nginx(access_log=True), JOIN),
        "nginx merge": lambda: Run(rig, nginx(access_log=True), merge(20)),
        "merge": lambda: Run(rig, ours(access_log=True), merge(20)),
        "merge, 200 KB": lambda: Run(rig, ours(access_log=True), merge(200), connections=4),
        "merge, 2 MB": lambda: Run(rig, ours(access_log=True), merge(2000), connections=4),
        "nginx proxy": lambda: Run(rig, nginx(access_log=False), PROXY),
        "proxy, 1,000 connections": lambda: Run(rig, ours(access_log=False), PROXY, connections=1000),
        "proxy, logged": lambda: Run(rig, ours(access_log=True), PROXY),
        "proxy": lambda: Run(rig, ours(access_log=False), PROXY),
        "Caddy proxy": lambda: Run(rig, peers.caddy(rig, backend), PROXY),
        "Node two calls": lambda: Run(rig, backends.node(), TWO_CALLS),
        "two calls": lambda: Run(rig, ours(access_log=False), TWO_CALLS),
        "nginx two calls": lambda: Run(rig, nginx(access_log=False), TWO_CALLS),
        "proxy, login": lambda: provider().login(),
        "proxy, bearer": lambda: provider().bearer(),
        "hit, tags": hits.tagged,
        "hit": hits.plain,
        "hit in Redis": hits.in_redis,
        "checkout": lambda: Run(rig, peers.checkout(rig, backend), CHECKOUT),
        "checkout, no store": lambda: Run(rig, peers.checkout(rig, backend), UNRECORDED_CHECKOUT),
    }
    return {name: start() for name, start in runs.items() if name in names}


def run_rounds(rig: Rig, names: Collection[str], count: int, seconds: int) -> list[dict[str, Sample]]:
    runs = prepare(rig, {PACED.get(name, name) for name in names})
    for run in runs.values():
        run.measure(2)  # to warm up, and for Node to compile
    rounds = []
    for number in range(count):
        print(f"round {number + 1} of {count}", file=sys.stderr)
        order = -1 if number % 2 else 1
        samples = {name: runs[name].measure(seconds) for name in list(runs)[::order]}
        for name in [name for name in PACED if name in names][::order]:
            samples[name] = runs[PACED[name]].measure(seconds, rate=samples["Caddy proxy"].rate / 2)
        rounds.append(samples)
    return rounds


def compare(ratios: Sequence[Ratio], options: argparse.Namespace) -> list[dict[str, Sample]]:
    with Rig() as rig:
        names = {name for ratio in ratios for name in (ratio.run, ratio.against)}
        rounds = run_rounds(rig, names, options.rounds, options.seconds)
    print("", *report.ratio_table(ratios, rounds), "", *report.run_table(rounds), sep="\n", flush=True)
    return rounds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help=f"startup takes at most {STARTUP_ROUNDS}")
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--against", type=Path, metavar="TREE", help="a source tree to compare startup and hits with")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the node rows in")
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmark needs two cores")
    if options.against and not (options.against / "gateway" / "__main__.py").is_file():
        parser.error(f"{options.against} is not a source tree of the gateway")
    return options


def main() -> None:
    options = parse_options()
    allow_many_files()
    print(f"Python {platform.python_version()}, {options.rounds} rounds of {options.seconds} s")
    chosen = {name: group for name, group in RATIOS.items() if name in options.rows}
    # Node is slower after it has idled, so its rows do not take turns with all the others.
    if against_node := chosen.pop("node", None):
        rounds = compare(against_node, options)
        if options.chart:
            options.chart.write_text(report.chart(rounds))
    if chosen:
        compare([ratio for group in chosen.values() for ratio in group], options)
    if "cache" in options.rows and options.against:
        print("", caching.against_table(options.against, options.rounds, options.seconds), sep="\n")
    if "purge" in options.rows:
        print("", *caching.purge_table(), sep="\n")
    if "streams" in options.rows:
        with Rig() as rig:
            print("", report.streams(asyncio.run(kib_per_stream(rig))), sep="\n")
    if "startup" in options.rows:
        trees = [SOURCE, options.against] if options.against else [SOURCE]
        times = [[startup_seconds(tree) for tree in trees] for _ in range(min(options.rounds, STARTUP_ROUNDS))]
        print("", *report.startup_table(*zip(*times, strict=True)), sep="\n")


main()
