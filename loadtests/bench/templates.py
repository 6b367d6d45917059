"""Times a compiled template against the `jmespath` interpreter, in one process."""

import json
import time
from collections.abc import Callable
from typing import Any

import jmespath

from gateway.templates.expression import Expression
from gateway.values import decode

SOURCE = "sort_by(rows[?open], &price)[].{id: id, name: name, price: price}"
ROWS = [{"id": n, "name": f"dish {n}", "open": n % 3 > 0, "price": n * 37 % 100 + 0.25} for n in range(80)]
ROUNDS, CALLS = 40, 50


def microseconds(evaluate: Callable[[Any], Any], value: Any) -> float:
    start = time.process_time()
    for _ in range(CALLS):
        evaluate(value)
    return (time.process_time() - start) / CALLS * 1e6


def main() -> None:
    data = json.dumps({"rows": ROWS}).encode()
    ours, theirs = (Expression(SOURCE).evaluate, decode(data)), (jmespath.compile(SOURCE).search, json.loads(data))
    if ours[0](ours[1]) != theirs[0](theirs[1]):
        raise SystemExit("The two results differ.")
    rounds = [(microseconds(*ours), microseconds(*theirs)) for _ in range(ROUNDS)]
    compiled, interpreted = map(min, zip(*rounds, strict=True))
    print(f"{SOURCE}\ncompiled {compiled:.0f} us, jmespath {interpreted:.0f} us: {interpreted / compiled:.1f}x")


if __name__ == "__main__":
    main()
