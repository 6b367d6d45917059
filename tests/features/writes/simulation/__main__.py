"""Runs the seeds from FIRST up to END on every core. With FIRST alone, it shows all that happens in that seed."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.features.writes.simulation.invariants import run


def verdict(seed):
    return run(seed)[:2]


def replay(seed):
    broken, _, trace = run(seed)
    for time, *words in trace:
        print(f"{time:9.3f}", *words)
    print(broken or "No invariant is broken.")
    return bool(broken)


def search(seeds):
    failures, totals = 0, Counter()
    with ProcessPoolExecutor() as pool:
        for seed, (broken, fates) in zip(seeds, pool.map(verdict, seeds, chunksize=25), strict=True):
            totals.update(fates)
            if broken:
                failures += 1
                print(f"seed {seed}: {broken}", flush=True)
    print(f"{failures} of {len(seeds)} seeds failed. Orders:", ", ".join(f"{n} {fate}" for fate, n in totals.items()))
    return bool(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    given = parser.parse_args()
    sys.exit(replay(given.first) if given.end is None else search(range(given.first, given.end)))
