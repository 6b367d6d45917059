"""Log output: text on a terminal and JSON elsewhere. Writes never block a request, and repeats are rate limited."""

import logging
import os
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache, partial
from typing import TypeAlias

import msgspec
from cachetools import LRUCache

from gateway.values.variables import Variables

MAX_WAITING = 20_000
"""The most lines queued for a slow log reader. Further lines are dropped and counted."""
ATOMIC_WRITE_SIZE = 4096
"""Pipe writes up to this size are atomic (PIPE_BUF), so lines from different workers do not interleave."""
REPEATS, PERIOD = 20, 10
"""At most REPEATS similar lines are logged per PERIOD seconds. Further lines are dropped and counted."""

_UNLIMITED = ("gateway", "gateway.access", "gateway.admin")  # lifecycle, access log and admin commands
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_BARE_WORD = re.compile(r"[!#-~]+")
_IN_MESSAGE = frozenset({"method", "path", "status"})

Fields: TypeAlias = dict[str, object]


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _text_line(created: float, level: str, logger: str, message: str, fields: Fields) -> bytes:
    line = f"{_time_of_day(int(created))} {level} {message}"
    for name, value in fields.items():
        if value is not None and name not in _IN_MESSAGE:
            needs_quotes = isinstance(value, list) or (isinstance(value, str) and not _BARE_WORD.fullmatch(value))
            line += f" {name}={msgspec.json.encode(value).decode() if needs_quotes else value}"
    if not line.isprintable():
        line = _CONTROL.sub(lambda found: repr(found[0])[1:-1], line).replace("\n", "\n    ")
    return line.encode(errors="replace")


@lru_cache(maxsize=1)
def _time_of_day(second: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(second))


def _json_line(pid: int, created: float, level: str, logger: str, message: str, fields: Fields) -> bytes:
    when = datetime.fromtimestamp(created, UTC)
    return msgspec.json.encode(
        {"time": when, "level": level.lower(), "logger": logger, "pid": pid, "message": message, **fields}
    )


class FloodFilter(logging.Filter):
    def __init__(self) -> None:
        self._kinds: LRUCache[tuple[str, int, str], tuple[float, int]] = LRUCache(1000)
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name in _UNLIMITED:
            return True
        with self._lock:
            # A line's first argument names its subject, so one noisy upstream does not hide another.
            subject = record.args[:1] if isinstance(record.args, tuple) and not record.exc_info else ()
            kind = (record.pathname, record.lineno, repr(subject)[:200])
            since, count = self._kinds.get(kind, (record.created, 0))
            if record.created - since > PERIOD:
                if count > REPEATS:
                    record.fields = {"similar_dropped": count - REPEATS}
                since, count = record.created, 0
            self._kinds[kind] = (since, count + 1)
        return count < REPEATS


class Writer(logging.Handler):
    """Writes to a file descriptor from a thread, so that a full pipe never blocks the event loop."""

    def __init__(self, descriptor: int, log_format: LogFormat) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter())  # else basicConfig sets one that repeats the level and the logger
        self._encode = _text_line if log_format is LogFormat.TEXT else partial(_json_line, os.getpid())
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self.variables = Variables()
        self._dropped = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record).encode(errors="replace").decode()
            self.write(record.created, record.levelname, record.name, message, getattr(record, "fields", {}))
        except Exception:
            self.handleError(record)

    def write(self, created: float, level: str, logger: str, message: str, fields: Fields) -> None:
        """Queue one line, or drop it if the queue is full."""
        if len(self._lines) >= MAX_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            notice, self._dropped = f"{self._dropped} lines were dropped: the log is read too slowly", 0
            self._lines.append(self._encode(created, "WARNING", "gateway", notice, {}))
        variables = self.variables.compared if logger == "gateway.access" else self.variables
        if variables.uses:
            message, fields = variables.hide(message), variables.hide(fields)
        self._lines.append(self._encode(created, level, logger, message, fields))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2)
        super().close()

    def _run(self) -> None:
        lines, last = self._lines, False
        while not last:
            last = self._closing.wait(0.05)
            while lines:
                batch = [lines.popleft()]
                room = ATOMIC_WRITE_SIZE - len(batch[0]) - 1
                while lines and (room := room - len(lines[0]) - 1) >= 0:
                    batch.append(lines.popleft())
                data = b"\n".join(batch) + b"\n"
                with suppress(OSError):
                    while data:
                        data = data[os.write(self._descriptor, data) :]


def hide_in_logs(variables: Variables) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, Writer):
            handler.variables = variables


def configure_logging(log_format: LogFormat | None) -> None:
    """Send all logs to standard error. With no format given, use text on a terminal and JSON elsewhere."""
    writer = Writer(sys.stderr.fileno(), log_format or (LogFormat.TEXT if sys.stderr.isatty() else LogFormat.JSON))
    writer.addFilter(FloodFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[writer], force=True)
    logging.getLogger("gateway").setLevel(logging.INFO)
    logging.captureWarnings(True)
