"""Keeps this process's recent failed, degraded and slow requests. No body, query or header is kept."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from heapq import nlargest
from typing import Any, Literal, TypeAlias, get_args

from msgspec.structs import replace

from gateway.http.context import AttemptTime, Context, Degraded, StepTime, Undoing, UndoTime, seconds_of
from gateway.http.messages import Request
from gateway.http.reasons import OVERLOADED
from gateway.resilience import clock

Kind: TypeAlias = Literal["failed", "degraded", "slow", "shed"]
Json: TypeAlias = dict[str, Any]

KEPT = 500
"""Of each kind, so that a flood of one kind does not push out the others."""
MAX_ATTEMPTS = 40
MAX_PATH = 200


class RecordedRequest:
    """Most are pushed out before anyone looks, so `json` is made only when it is read."""

    def __init__(self, kind: Kind, request: Request, status: int, began: float, now: float, slow_after: float) -> None:
        context = request.context
        self.kind = kind
        self.id = context.request_id.decode()
        self.at = clock.now() - (time.perf_counter() - began)
        self.route = context.route or None
        self._asked = (request.method, request.path[:MAX_PATH], status)
        self._outcome = replace(context.outcome, refusal=None, attempt_times=None)  # these may hold much memory
        self._began, self._now, self._slow_after = began, now, slow_after
        self._attempt_count = len(attempts := context.outcome.attempt_times or ())
        self.attempts = _most_telling(attempts, now)

    @property
    def revision(self) -> int:
        """Changes when `json` does, since undos go on after the response."""
        return undoing.revision if (undoing := self._outcome.undoing) else 0

    @property
    def json(self) -> Json:
        (method, path, status), outcome = self._asked, self._outcome
        undoing = outcome.undoing or Undoing()
        return {
            "id": self.id,
            "at": round(self.at, 3),
            "kind": self.kind,
            "method": method[:32],
            "path": path.decode("ascii", "backslashreplace"),
            "route": self.route,
            "status": status,
            "duration_ms": milliseconds(self._now - self._began),
            "reason": outcome.reason,
            "upstream": outcome.upstream if outcome.reason else None,
            "step": outcome.step,
            "trace_id": outcome.trace_id,
            "degraded": list(map(_mark, outcome.degraded)),
            "stand_ins": list(map(_mark, sorted(outcome.stand_ins))),
            "slow_after_ms": milliseconds(self._slow_after),
            "steps": list(map(self._step, outcome.steps or ())),
            "attempts": list(map(self._attempt, self.attempts)),
            "attempts_left_out": self._attempt_count - len(self.attempts),
            "fates": undoing.fates,
            "undos": list(map(self._undo, undoing.attempts)),
        }

    def _span(self, timed: StepTime | AttemptTime) -> Json:
        return {
            "start_ms": milliseconds(timed.began - self._began),
            "duration_ms": milliseconds(seconds_of(timed, self._now)),
        }

    def _step(self, step: StepTime) -> Json:
        return {"name": step.name, **self._span(step), "outcome": step.failure or ("ok" if step.ended else "cancelled")}

    def _undo(self, undo: UndoTime) -> Json:
        return {
            "step": undo.step,
            "upstream": undo.upstream,
            "method": undo.method,
            "start_ms": milliseconds(undo.began - self._began),
            "duration_ms": milliseconds(seconds_of(undo, time.perf_counter())),
            "result": undo.result,
            "is_done": undo.is_done,
        }

    def _attempt(self, attempt: AttemptTime) -> Json:
        was_queued = attempt.outcome == "bulkhead_full"
        waited = (attempt.admitted or (attempt.ended if was_queued else None) or attempt.began) - attempt.began
        return {
            "step": attempt.step or None,
            "upstream": attempt.upstream,
            "endpoint": _endpoint_of(attempt),
            **self._span(attempt),
            "wait_ms": milliseconds(waited),
            "outcome": attempt.outcome if attempt.ended else "unfinished",
            "status": attempt.status,
        }


def milliseconds(seconds: float) -> float:
    return round(max(seconds, 0) * 1000, 1)


def _mark(mark: Degraded) -> Json:
    return {"part": mark.name, "reason": mark.reason, "source": mark.source}


def _most_telling(attempts: Sequence[AttemptTime], now: float) -> Sequence[AttemptTime]:
    """Of a large fan-out, the failed attempts and then the slowest."""
    if len(attempts) <= MAX_ATTEMPTS:
        return tuple(attempts)
    kept = nlargest(MAX_ATTEMPTS, attempts, key=lambda each: (each.has_failed, seconds_of(each, now)))
    return sorted(kept, key=lambda each: each.began)


def _endpoint_of(attempt: AttemptTime) -> str | None:
    origin = attempt.origin or next((endpoint.origin for endpoint in attempt.tried[attempt.first :]), None)
    return origin and (b"%b://%b%b" % origin).decode()


class RecentRequests:
    def __init__(self) -> None:
        self.slow_after = 0.5
        self.by_kind: dict[Kind, deque[RecordedRequest]] = {kind: deque(maxlen=KEPT) for kind in get_args(Kind)}
        self.samples: list[RecordedRequest] = []
        """Those that incidents link to. They outlast the others."""
        self.on_record: Callable[[RecordedRequest, Context, int], None] = lambda recorded, context, status: None

    def observe(self, request: Request, status: int, seconds: float) -> None:
        outcome = request.context.outcome
        is_amiss = outcome.reason is not None or outcome.degraded or (outcome.undoing and outcome.undoing.fates)
        if status < 500 and seconds < self.slow_after and not is_amiss:
            return
        now = time.perf_counter()
        began = now - seconds
        kind: Kind
        if status >= 500 or (outcome.reason and status < 400):  # the latter is a stream that was cut
            kind = "shed" if outcome.reason == OVERLOADED.name else "failed"
        elif outcome.degraded:
            kind = "degraded"
        elif outcome.undoing and outcome.undoing.fates:
            kind = "failed"
        elif (outcome.responded_at or now) - began >= self.slow_after:  # a long download or stream is not slow
            kind = "slow"
        else:
            return
        self.by_kind[kind].append(recorded := RecordedRequest(kind, request, status, began, now, self.slow_after))
        self.on_record(recorded, request.context, status)
