"""The target that looks for slow inputs.

Measuring coverage slows Python several times. So the fuzzer's process runs each input as it is, and a second process,
with no instrumentation, runs it pumped and times it.
"""

import gc
import subprocess
import sys
from functools import cache

from loadtests.fuzz.cost import MAX_TURN, rig
from loadtests.fuzz.pumping import INFLATED, marked


@cache
def _meter() -> "subprocess.Popen[str]":
    """It inherits the cap on memory, and ends when its input does."""
    return subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _longest_turn(data: bytes) -> float:
    meter = _meter()
    assert meter.stdin is not None and meter.stdout is not None
    print(data.hex(), file=meter.stdin, flush=True)
    answer = meter.stdout.readline()
    assert answer, f"the gateway failed, or ran out of memory, on {data!r}"
    return float(answer)


def exchanges(data: bytes) -> None:
    rig().run(data, scale=0)
    if b"\xfe" not in data:
        data = marked(data)
    if _longest_turn(data) > MAX_TURN:  # a first use may import a module
        seconds = _longest_turn(data)
        assert seconds <= MAX_TURN, f"the loop was held for {seconds:.2f} s by {data!r}"


if __name__ == "__main__":
    rig()
    gc.freeze()  # as `gateway run` does, with a threshold like its own
    gc.set_threshold(20_000)
    for line in sys.stdin:
        sent = bytes.fromhex(line)
        skips = range(len(INFLATED) if b"gzip" in sent else 1)
        print(max(rig().run(sent, inflated=INFLATED[skip:])[1] for skip in skips), flush=True)
