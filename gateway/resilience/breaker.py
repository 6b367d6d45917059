"""A breaker stops calling a service that keeps failing. Callers get a quick error, and the service can recover.

aiobreaker holds the state, notifies the listeners and applies `exclude`. Admission and the trip rule are ours,
because its own count only consecutive failures, admit every caller when half-open, let a late result change the
state, and read the wall clock. Its untyped API stays in this file.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from aiobreaker import CircuitBreaker, CircuitBreakerListener, CircuitBreakerState
from aiobreaker.storage import CircuitMemoryStorage

from gateway.resilience.policy import Call, P, Policy, Rejected, T, require
from gateway.resilience.timers import Stopwatch
from gateway.resilience.trip import TripRule
from gateway.resilience.window import Window

log = logging.getLogger("gateway.breaker")

State = Literal["closed", "open", "half_open"]
Mode = Literal["auto", "open", "closed"]
Exclusion = type[Exception] | Callable[[Exception], bool]

_CLOSED, _OPEN, _HALF_OPEN = CircuitBreakerState.CLOSED, CircuitBreakerState.OPEN, CircuitBreakerState.HALF_OPEN
_NAMES: dict[CircuitBreakerState, State] = {_CLOSED: "closed", _OPEN: "open", _HALF_OPEN: "half_open"}


class CircuitOpen(Rejected):
    """The breaker is open, or its one probe is already running."""


class BreakerSnapshot(TypedDict):
    state: State
    mode: Mode
    probe_in: float | None
    calls: int
    failures: int


def _predicate(exclusion: Exclusion) -> Callable[[Exception], bool]:
    """aiobreaker mistakes a class that has a metaclass for a predicate, so it is handed only predicates."""
    if isinstance(exclusion, type):
        return lambda error: isinstance(error, exclusion)
    return exclusion


class _Circuit(CircuitBreaker):  # type: ignore[misc]
    """The state machine. Each change of state begins an epoch, and a result counts only in the epoch it began in."""

    def __init__(self, name: str, rule: TripRule, cooldown: float, exclude: Iterable[Exclusion]) -> None:
        self.storage = CircuitMemoryStorage(_CLOSED)
        super().__init__(name=name, exclude=map(_predicate, exclude), state_storage=self.storage)
        self.rule = rule
        self.cooldown = cooldown
        self.mode: Mode = "auto"
        self.cause = ""
        self.epoch = 0
        self.is_closed = True  # quicker to read on each call than aiobreaker's state
        self.probe_at = 0.0
        self.probing_until = -math.inf

    def admit(self, now: float, is_paced: bool) -> int:
        """Admit the one half-open probe, or raise CircuitOpen. Returns the epoch to pass to `record`."""
        if self.current_state is _OPEN and self.mode == "auto" and now >= self.probe_at:
            self.change_to(_HALF_OPEN, "the cooldown ended", now)
        if self.current_state is _OPEN or now < self.probing_until:
            wait = max(self.probe_at - now, 0) if self.mode == "auto" else self.cooldown
            raise CircuitOpen(f"breaker {self.name} is open", retry_after=wait)
        self.probing_until = now + self.cooldown if is_paced else math.inf
        return self.epoch

    def record(self, epoch: int, error: Exception | None, elapsed: float, now: float) -> None:
        if epoch != self.epoch or self.mode != "auto":
            return
        if self.is_closed:
            if cause := self.rule.record(error, elapsed, now):
                self.change_to(_OPEN, cause, now)
        elif error is not None or self.rule.is_slow(elapsed):
            self.change_to(_OPEN, "the probe failed" if error else "the probe was slow", now)
        else:
            self.change_to(_CLOSED, "the probe succeeded", now)

    def abandon(self, epoch: int) -> None:
        """The call ended with no verdict. If it was the probe, another call may take its place."""
        if epoch == self.epoch:
            self.probing_until = -math.inf

    def change_to(self, state: CircuitBreakerState, cause: str, now: float) -> None:
        self.epoch += 1
        self.probing_until = -math.inf
        if state is _OPEN:
            self.probe_at = now + self.cooldown
        elif state is _CLOSED:
            self.rule.reset()
        if state is not self.current_state:
            self.cause = cause
            self.storage.state, self.is_closed = state, state is _CLOSED
            self.state = state  # notifies the listeners


class _Listener(CircuitBreakerListener):  # type: ignore[misc]
    def __init__(self, on_change: Callable[[State, str], object] | None) -> None:
        self._on_change = on_change

    def state_change(self, circuit: _Circuit, old: Any, new: Any) -> None:
        state = _NAMES[new.state]
        level = logging.WARNING if state == "open" else logging.INFO
        is_probing = state != "closed" and circuit.mode == "auto" and old.state is not _CLOSED
        extra = {"subject": circuit.name, "is_repeat": is_probing}
        log.log(level, "breaker %s is %s: %s", circuit.name, state, circuit.cause, extra=extra)
        if self._on_change is not None:
            try:
                self._on_change(state, circuit.cause)
            except Exception:
                # aiobreaker would raise it in place of the call's own result.
                log.exception("on_change of breaker %s failed", circuit.name)


def would_admit(breaker: "Breaker") -> bool:
    """Whether a call made now would be let through, as a probe or otherwise. Asking changes nothing."""
    circuit = breaker._circuit
    if circuit.is_closed:
        return True
    now = asyncio.get_running_loop().time()
    if circuit.current_state is _OPEN:
        return circuit.mode == "auto" and now >= circuit.probe_at
    return now >= circuit.probing_until


class Breaker(Policy):
    """Opens when calls fail, raises `CircuitOpen` for `cooldown` seconds, and then lets one probe decide.

    It opens when any of these holds:

    - `failure_rate` of at least `min_calls` calls in `window` seconds failed. The rate is 0.5 unless it or
      `consecutive_failures` is given.
    - `consecutive_failures` calls failed in a row.
    - `slow_rate` of at least `min_calls` calls in the window took `slow_call` seconds or more, besides the event
      loop's own lag.
    - One kind of error came as often in the window as `failures` says, such as `{TimedOut: 10}`.

    An error that matches a class or predicate in `exclude` counts as a success. An error that `ignore` accepts, a
    cancellation, and an inner policy's rejection that `failures` does not list count as nothing. `on_change` is told
    each new state and its cause. A call that `paced(*args, **kwargs)` accepts goes at its caller's pace, as an upload
    does: it is never slow, and as a probe it keeps others waiting for one cooldown at most. `cancelled` is given each
    cancellation, and may return a failure to count in its place.
    """

    def __init__(
        self,
        name: str = "breaker",
        *,
        min_calls: int = 20,
        failure_rate: float | None = None,
        window: float = 10,
        cooldown: float = 5,
        consecutive_failures: int | None = None,
        slow_call: float | None = None,
        slow_rate: float = 0.5,
        failures: Mapping[type[Exception], int] | None = None,
        exclude: Iterable[Exclusion] = (),
        ignore: Callable[[Exception], bool] | None = None,
        paced: Callable[..., bool] | None = None,
        on_change: Callable[[State, str], object] | None = None,
        cancelled: Callable[[BaseException], Exception | None] | None = None,
    ) -> None:
        if failure_rate is None and consecutive_failures is None:
            failure_rate = 0.5
        require(window > 0 and cooldown > 0, "window and cooldown must be positive")
        require(all(rate is None or 0 < rate <= 1 for rate in (failure_rate, slow_rate)), "a rate must be in (0, 1]")
        rule = TripRule(
            Window(window), min_calls, failure_rate, consecutive_failures, slow_call, slow_rate, failures or {}
        )
        self._ignore = ignore
        self._paced = paced
        self._cancelled = cancelled
        self._circuit = _Circuit(name, rule, cooldown, exclude)
        self._circuit.add_listener(_Listener(on_change))

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        circuit, rule, paced = self._circuit, self._circuit.rule, self._paced

        async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            loop = asyncio.get_running_loop()
            epoch, is_closed, stopwatch = circuit.epoch, circuit.is_closed, None
            if not is_closed or rule.slow_call is not None:
                is_paced = paced is not None and paced(*args, **kwargs)
                epoch = epoch if is_closed else circuit.admit(loop.time(), is_paced)
                stopwatch = None if is_paced or rule.slow_call is None else Stopwatch()
            try:
                result = await call(*args, **kwargs)
            except BaseException as raised:
                now, lag = loop.time(), stopwatch.stop() if stopwatch else 0
                error = raised if isinstance(raised, Exception) else self._cancelled and self._cancelled(raised)
                if isinstance(error, Exception) and self._counts(error):
                    failure = error if circuit.is_system_error(error) else None
                    circuit.record(epoch, failure, now - stopwatch.began - lag if stopwatch else 0, now)
                else:
                    circuit.abandon(epoch)
                error = failure = None  # the error's traceback keeps this frame
                raise
            now = loop.time()
            if is_closed and stopwatch is None and rule.is_calm and epoch == circuit.epoch and circuit.mode == "auto":
                rule.window.add("calls", now)  # all that `record` would do
            else:
                circuit.record(epoch, None, now - stopwatch.began - stopwatch.stop() if stopwatch else 0, now)
            return result

        return guarded

    def force(self, mode: Mode) -> None:
        """Hold the breaker open or closed, or close it with "auto" and let it decide from then on."""
        circuit = self._circuit
        if mode != circuit.mode or (mode == "auto" and not circuit.is_closed):
            circuit.mode = mode
            cause = "handed back" if mode == "auto" else "forced"
            circuit.change_to(_OPEN if mode == "open" else _CLOSED, cause, asyncio.get_running_loop().time())

    def snapshot(self) -> BreakerSnapshot:
        """The state, the seconds until a probe is allowed, and the counts in the window."""
        circuit, now = self._circuit, asyncio.get_running_loop().time()
        cooling = circuit.current_state is _OPEN and circuit.mode == "auto"
        return {
            "state": _NAMES[circuit.current_state],
            "mode": circuit.mode,
            "probe_in": max(circuit.probe_at - now, 0) if cooling else None,
            "calls": circuit.rule.window.count("calls", now),
            "failures": circuit.rule.window.count("failed", now),
        }

    def _counts(self, error: Exception) -> bool:
        if isinstance(error, Rejected):
            return self._circuit.rule.lists(error)
        return self._ignore is None or not self._ignore(error)
