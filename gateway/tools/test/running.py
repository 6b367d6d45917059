"""Runs tests. Each has its own gateway, clock and random numbers, so none depends on another."""

import asyncio
import gc
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

from gateway.config.document import Keys
from gateway.core.build import Deferring
from gateway.core.layer import GIVEN_CLAIMS
from gateway.http.context import Context
from gateway.http.messages import digest
from gateway.model.root import Config
from gateway.templates.functions.texts import FIXED_UUID
from gateway.tools.clock import VirtualLoop
from gateway.tools.simulation import Simulated, exchange
from gateway.tools.test.coverage import CoveredPlan
from gateway.tools.test.documents import misfits
from gateway.tools.test.format import Case, ClientRequest, Later
from gateway.tools.test.judging import Seen, judge
from gateway.tools.test.matching import Difference
from gateway.tools.test.reading import Written, exchanges, read_tests
from gateway.tools.test.stubs import NO_STUB, Stubbed, content_of
from gateway.values import decode, encode

SETTLE_TIMEOUT = 3600
"""Seconds that work which goes on after a response is waited for."""
_MAX_LOGGED = 1000


@dataclass
class Result:
    test: Written
    seen: list[Seen] = field(default_factory=list)
    """For each request, in order."""
    failures: list[Difference] = field(default_factory=list)
    failed_at: int | None = None
    """The index in `seen` of the first request that failed. Later ones run, and are not judged."""


class Runner:
    """Runs tests on one configuration. `plan.unreached()` gives what none of them has reached."""

    def __init__(self, config: Config) -> None:
        self.config, self.plan = config, CoveredPlan(config)

    def run(self, test: Written) -> Result:
        result, now = Result(test), test.case.now
        loop = partial(VirtualLoop, datetime.fromisoformat(now).timestamp() if now else None)
        with _seeded(), asyncio.Runner(loop_factory=loop) as runner:
            runner.run(self._run(test.case, result))
        gc.collect(0)  # the command postpones this, and each later test would look through this one's dead tasks
        result.failures += self._misfits(test.case)
        return result

    def _misfits(self, case: Case) -> Iterator[Difference]:
        for keys, each in exchanges(case):
            for name, stubs in each.upstreams.items():
                for index, stub in enumerate(() if isinstance(stubs, str) else stubs):
                    for below, text in misfits(self.plan, name, stub):
                        yield (*keys, "upstreams", name, index, *below), text

    async def _run(self, case: Case, result: Result) -> None:
        upstreams, request = Stubbed(self.config, self.plan.note_call), case.request
        gateway = Simulated(self.plan, upstreams.connect)
        try:
            for keys, each in exchanges(case):
                if isinstance(each, Later):
                    await asyncio.sleep(each.after)
                upstreams.use(each.upstreams)
                request = each.request or request
                for _ in range(each.repeat):
                    result.seen.append(seen := await _send(gateway, upstreams, request, len(result.seen) + 1))
                    if result.failed_at is None and (failures := list(self._failures(keys, each, seen))):
                        result.failures, result.failed_at = failures, len(result.seen) - 1
        finally:
            gateway.drain_ends = asyncio.get_running_loop().time()
            with _logging_to([]):
                await gateway.stop()

    def _failures(self, keys: Keys, each: Case | Later, seen: Seen) -> Iterator[Difference]:
        for call in dict.fromkeys(str(call) for call in seen.calls if call.outcome == NO_STUB):
            yield (*keys, "upstreams"), f"no stub fits {call}"
        if each.expect:
            yield from (((*keys, "expect", *at), text) for at, text in judge(each.expect, seen, self.config))


def run_file(config: Config, path: Path) -> list[Result]:
    """What the client and the upstreams saw in each of a file's tests, and what failed. Raises ConfigError."""
    return list(map(Runner(config).run, read_tests(path, config)))


async def _send(gateway: Simulated, upstreams: Stubbed, request: ClientRequest, number: int) -> Seen:
    given = {name.lower(): value for name, value in request.headers.items()}
    content, kind = content_of(request, [(name.encode(), value.encode()) for name, value in given.items() if value])
    token = None if request.claims is None else f"Bearer token-{digest(sorted(request.claims.items())).hex()[:16]}"
    fields = {"x-request-id": f"test-{number}", "content-type": kind, "authorization": token} | given

    def prepare(context: Context) -> None:
        GIVEN_CLAIMS.set(context, decode(encode(request.claims)))
        FIXED_UUID.set(f"00000000-0000-4000-8000-{number:012}")

    headers = {name: value for name, value in fields.items() if value is not None}
    with _logging_to(log := list[logging.LogRecord]()):
        response = await exchange(gateway, request.method, request.path, headers, content, prepare)
        await _settle(gateway)
    calls, upstreams.calls = upstreams.calls, []
    return Seen(f"{request.method} {request.path}", response, calls, log)


async def _settle(gateway: Simulated) -> None:
    """The gateway is never started, so it has no lasting tasks. Any other than this one is a request's."""
    now = asyncio.get_running_loop().time
    ends = now() + SETTLE_TIMEOUT
    services = [each for each in gateway.compiled.build.services if isinstance(each, Deferring)]
    while now() < ends - 1:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=ends - now())
        elif not any([await each.catch_up(ends - now()) for each in services]):
            return


@contextmanager
def _seeded() -> Iterator[None]:
    """For jitter, and for the shares of splits, mirrors and faults."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def _logging_to(records: list[logging.LogRecord]) -> Iterator[None]:
    """Outages are the point of many tests, so the log is shown only with a failure."""
    logger, kept = logging.getLogger("gateway"), BufferingHandler(_MAX_LOGGED)
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(kept)
    try:
        yield
    finally:
        logger.removeHandler(kept)
        logger.propagate = propagates
        records += kept.buffer
