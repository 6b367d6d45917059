"""The access log: one line per request. The query string is omitted because it may contain a secret."""

import logging
import time

from gateway.http.messages import Request
from gateway.telemetry.logs import Fields, Writer

log = logging.getLogger("gateway.access")


def log_access(request: Request, status: int, seconds: float) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    context = request.context
    method, path = request.method, request.path[:512].decode("ascii", "backslashreplace")
    fields: Fields = {
        "method": method,
        "path": path,
        "status": status,
        "duration_ms": round(seconds * 10_000) / 10,
        "route": context.route or None,
        "client": context.caller.address,
        "request_id": context.request_id.decode(),
        "attempts": context.outcome.attempts,
    }
    if context.outcome.steps:
        now, longest = time.perf_counter(), -1.0
        for step in context.outcome.steps:
            if (took := (step.ended or now) - step.began) > longest:
                fields["slowest_step"], longest = step.name, took
        fields["slowest_step_ms"] = round(longest * 10_000) / 10
    if context.outcome.reason is not None:
        fields |= {"reason": context.outcome.reason, "upstream": context.outcome.upstream, "step": context.outcome.step}
    if context.outcome.degraded:
        fields["degraded"] = list(map(str, context.outcome.degraded))
    if context.outcome.trace_id is not None:
        fields["trace_id"] = context.outcome.trace_id
    # A LogRecord costs several times as much as the line, so none is made when only our own writer would see it.
    if (writer := _sole_writer()) is not None:
        writer.write(time.time(), "INFO", log.name, f"{method} {path} {status}", fields)
    else:  # log.info would walk the stack to find the caller
        words = (method, path, status)
        log.handle(log.makeRecord(log.name, logging.INFO, "", 0, "%s %s %d", words, None, None, {"fields": fields}))


def skip_access(record: logging.LogRecord) -> bool:
    """The filter for a handler that does not want the access log. No record is made for such a handler's sake."""
    return record.name != log.name


def _sole_writer() -> Writer | None:
    """The Writer of `gateway run`, unless Python code has changed where access lines go."""
    logger = log
    while logger.parent is not None:
        if logger.filters or not logger.propagate:
            return None
        for handler in logger.handlers:
            if skip_access not in handler.filters:
                return None
        logger = logger.parent
    handlers = logger.handlers
    return handlers[0] if len(handlers) == 1 and isinstance(handlers[0], Writer) else None
