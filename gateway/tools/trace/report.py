"""A trace as JSON. The text that the command prints is made from this too."""

import logging
from asyncio import CancelledError
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gateway.core.purged import PURGED, Purged
from gateway.features.compose.call import Answered, NotNow, Tolerated
from gateway.features.compose.parts import NOTHING
from gateway.features.compose.step import SKIPPED
from gateway.http.errors import detail_of, reason_of
from gateway.model.root import Config
from gateway.model.step import StepConfig
from gateway.telemetry.requests import milliseconds
from gateway.templates.expression import BadValue
from gateway.tools.trace.run import Run
from gateway.tools.trace.shown import Shown, content_of
from gateway.tools.trace.watch import SeenCall, SeenStep
from gateway.values import decode, encode

Json = dict[str, Any]

MAX_CALLS = 10
"""Of one step. The failed ones are kept first."""
MAX_LINES = 20


class Report:
    def __init__(self, config: Config, run: Run) -> None:
        self._config = config
        self._run = run
        self._shown = Shown(config, run)

    def json(self) -> Json:
        run, shown, route = self._run, self._shown, self._run.route
        steps = (route and route.compose) or {}
        order = dict.fromkeys([*run.seen.steps, *steps])
        context = run.seen.context
        is_built = route is not None and context is not None and not (context.outcome.reason or context.outcome.step)
        nulls = _nulls(route.response, content_of(run.response)) if route and is_built else ()
        return {
            "method": run.request.method,
            "target": shown.text(run.request.target),
            "route": route and route.name,
            "claims": shown.value(context and context.caller.claims),
            "steps": [self._step(name, steps[name]) for name in order],
            **self._calls(""),
            "purged": self._purged(),
            "response": {
                "status": run.status,
                "duration_ms": milliseconds(run.ended - run.began),
                "complete": run.is_complete,
                **shown.message(run.response),
                "nulls": self._lines(nulls),
            },
            "log": self._lines(map(logging.Formatter().format, run.log)),
        }

    def _purged(self) -> Json:
        """What serving gateways would drop. A trace reaches none of their caches."""
        context = self._run.seen.context
        names, paths = (context and PURGED.get(context)) or Purged()
        return {
            "tags": self._lines([name for name in names if name is not None]),
            "paths": self._lines([path.decode(errors="replace") for path in paths]),
            "everything": None in names,
        }

    def _step(self, name: str, config: StepConfig) -> Json:
        seen = self._run.seen.steps.get(name)
        step = seen or SeenStep()
        marks = sorted(mark for mark in step.call.state.degraded if mark.name == name) if step.call else []
        value = None if step.value is NOTHING or step.value is SKIPPED else decode(encode(step.value))
        outcome = _outcome(step, bool(marks)) if seen else "not_run"
        return {
            "name": name,
            "outcome": outcome,
            **(self._span(step) if seen else {"start_ms": None, "duration_ms": None}),
            "when": config.when,
            **self._calls(name),
            "errors": self._lines(map(_explained, step.errors)),
            "stood_in": [{"reason": mark.reason, "source": mark.source} for mark in marks],
            "value": self._shown.value(value),
            "nulls": self._lines(_null_picks(config, value) if outcome == "ok" else ()),
        }

    def _calls(self, step: str) -> Json:
        calls = [call for call in self._run.seen.calls if call.step == step]
        kept = sorted(calls, key=lambda call: call.error is None and (call.status or 0) < 300)[:MAX_CALLS]
        kept.sort(key=lambda call: call.began)
        return {"calls": list(map(self._call, kept)), "calls_left_out": len(calls) - len(kept)}

    def _call(self, call: SeenCall) -> Json:
        request, response = self._shown.message(call.request), self._shown.message(call.response)
        url, upstream = self._shown.text(call.url), self._config.upstreams[call.upstream]
        if call.is_for_token:  # any part of these may be a credential, under any name
            request["body"] = response["body"] = ""
            url = url.partition("?")[0]
        kinds = {"token": call.is_for_token, "mock": upstream.mock, "fault": upstream.fault and not call.is_for_token}
        return {
            "upstream": call.upstream,
            "notes": [name for name, applies in kinds.items() if applies],
            **self._span(call),
            "request": {"method": call.method, "url": url, **request},
            "response": call.status and {"status": call.status, **response},
            "error": call.error and self._shown.text(_explained(call.error)),
        }

    def _span(self, timed: SeenStep | SeenCall) -> Json:
        duration = timed.ended and milliseconds(timed.ended - timed.began)
        return {"start_ms": milliseconds(timed.began - self._run.began), "duration_ms": duration}

    def _lines(self, lines: Iterator[str] | Sequence[str]) -> list[str]:
        return list(map(self._shown.text, islice(dict.fromkeys(lines), MAX_LINES)))


def _outcome(step: SeenStep, is_degraded: bool) -> str:
    if step.ended is None or isinstance(step.error, CancelledError):
        return "cancelled"
    if step.error is not None:
        return "failed"
    return "skipped" if step.value is SKIPPED else "degraded" if is_degraded else "ok"


def _explained(error: BaseException) -> str:
    if isinstance(error, CancelledError):
        return "cancelled: The gateway stopped waiting for it."
    if isinstance(error, Answered | Tolerated) and not isinstance(error, NotNow):
        kind = "tolerated" if isinstance(error, Tolerated) else "client_error"
        return f"{kind}: The upstream answered {error.response.status}."
    failure = error.as_failure() if isinstance(error, BadValue) else error
    if (reason := reason_of(failure)) == "internal":
        return f"{reason}: {getattr(failure, 'note', '') or repr(error)}"
    detail = detail_of(failure)
    return f"{reason}: {detail} {getattr(failure, 'note', '')}".strip()


def _null_picks(step: StepConfig, value: Any) -> Iterator[str]:
    records = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
    for name, source in (step.pick or {}).items():
        if count := sum(record.get(name, True) is None for record in records):
            share = f" in {count} of {len(records)} items" * isinstance(value, list)
            yield f"{name} is null{share}: it picks `{source}`"


def _nulls(template: Any, value: Any, path: str = "") -> Iterator[str]:
    """The fields of the response whose templates gave null."""
    if isinstance(template, dict) and isinstance(value, dict):
        for name in filter(value.__contains__, template):
            yield from _nulls(template[name], value[name], f"{path}.{name}" if path else name)
    elif isinstance(template, list) and isinstance(value, list):
        for index, pair in enumerate(zip(template, value, strict=False)):
            yield from _nulls(*pair, f"{path}[{index}]")
    elif isinstance(template, str) and value is None:
        yield f"{path or 'the body'} is null: it is `{template}`"
