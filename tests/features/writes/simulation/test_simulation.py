"""Two replicas under seeded faults. `make simulate ARGS=SEED` shows all that happens in a seed that fails here."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from gateway.features.writes.lease import Lease
from gateway.features.writes.log import WriteLog
from gateway.features.writes.sequence import Sequence
from tests.features.writes.simulation.invariants import run
from tests.features.writes.simulation.processes import Process, Scheduler
from tests.paths import ROOT


@pytest.mark.parametrize("first", range(0, 250, 50))
def test_no_invariant_is_broken(first):
    fates = Counter()
    for seed in range(first, first + 50):
        broken, of_carts, _ = run(seed)
        assert not broken, f"seed {seed}"
        fates.update(of_carts)
    assert fates.keys() == {"kept", "undone", "listed"}


def test_a_seed_replays_exactly_after_others_and_in_another_process():
    traces = [run(seed)[2] for seed in range(10)]
    script = f"from {run.__module__} import run; print([run(seed)[2] for seed in reversed(range(10))])"
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True)
        == f"{traces[::-1]}\n"
    )


def test_nothing_of_a_stopped_process_runs_until_it_is_resumed():
    scheduler, steps = Scheduler(), []
    process = Process(scheduler)

    async def work():
        try:
            steps.append("began")
            await process.create_future()
        finally:
            steps.append("cleaned up")

    task = process.create_task(work())
    process.after(1, process.stop_now)
    process.call_soon(task.cancel)
    scheduler.run_until(lambda: not scheduler.ready)
    assert steps == ["began"]
    process.resume()
    scheduler.run_until(task.done)
    assert steps == ["began", "cleaned up"]
    scheduler.close()


def at_once(sequence):
    sequence._release(True)


PLANTED = {
    "a new key on a resend": (WriteLog, "key_for", lambda *_: os.urandom(16).hex().encode(), "no_key_is_charged_twice"),
    "no fencing of a paused owner": (Lease, "_is_ours", lambda *_: True, "a_success_is_kept"),
    "a response before its record": (Sequence, "_wait_for_record", at_once, "a_success_is_kept"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught_and_its_seed_fails_the_same_way_again(fault, monkeypatch):
    *planted, invariant = PLANTED[fault]
    monkeypatch.setattr(*planted)
    seed, result = next((seed, result) for seed in range(300) if invariant in (result := run(seed))[0])
    assert run(seed) == result


def test_outcomes_are_handed_in_although_the_record_becomes_a_doubt_just_then():
    broken, _, trace = run(12429)
    assert not broken
    assert any("interrupted" in map(str, event) for event in trace)
