"""Functions on times, which are RFC 3339 text."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

from gateway.templates.comparing import Unusable
from gateway.templates.functions.declaration import function
from gateway.templates.functions.numbers import bounded, shortest
from gateway.templates.types import NUMBER, STRING

NOW = "now()"
"""The name under which a scope holds its request's time."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DOWN = Context(prec=60, rounding=ROUND_FLOOR)
_FINEST = Decimal("1e-30")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d):([0-5]\d|60)(\.\d{1,30})?(Z|[+-]\d\d:[0-5]\d))?", re.ASCII)
_DIRECTIVE = re.compile(r"%(-?[dHIjmMSy]|[aAbBeFfGpTuVwYzZ%])")


def _parse(text: str, zone: tzinfo = UTC) -> tuple[datetime, Decimal]:
    """The whole seconds, and the fraction. A date begins at midnight in the zone, so that it stays that date."""
    if parts := _TIME.fullmatch(text.upper()):
        date, minute, seconds, fraction, offset = parts.groups()
        try:
            start = datetime.fromisoformat(f"{date}T{minute}{offset}" if minute else date)
        except ValueError:
            pass
        else:
            start = start.replace(tzinfo=start.tzinfo or zone)
            return start + timedelta(seconds=int(seconds or 0)), Decimal(fraction or 0)
    raise Unusable("met a time that is neither a date nor RFC 3339 text with an offset, such as 2026-03-02T09:30:00Z")


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Unusable("names an unknown time zone; write it as in America/Sao_Paulo") from None


def _pattern(pattern: str) -> str:
    """The C library's other directives depend on the machine, or take a width."""
    if "%" in _DIRECTIVE.sub("", pattern) or "\0" in pattern:
        raise Unusable("has an unknown % directive in its time format; write %% for a percent sign")
    return pattern


@function("", STRING, reads_root=NOW)
def now(scope: Mapping[str, Any]) -> Any:
    return scope[NOW]


@function("string", NUMBER, steps=100, checks={0: _parse})
def to_epoch(text: str) -> float:
    time, fraction = _parse(text)
    seconds = (time - _EPOCH) // timedelta(seconds=1)
    return shortest(_DOWN.add(seconds, fraction)) if fraction else seconds


@function("number", STRING, steps=100)
def from_epoch(seconds: float) -> str:
    start = math.floor(value := bounded(seconds))
    fraction = f"{_DOWN.quantize(_DOWN.subtract(value, start), _FINEST).copy_abs():f}".strip("0").rstrip(".")
    return f"{(_EPOCH + timedelta(seconds=start)).isoformat().removesuffix('+00:00')}{fraction}Z"


@function("string string string?", STRING, steps=200, text_bytes=1, checks={1: _pattern, 2: _zone})
def format_time(text: str, pattern: str, zone_name: str | None = None) -> str:
    zone = UTC if zone_name is None else _zone(zone_name)
    time, fraction = _parse(text, zone)
    return time.astimezone(zone).replace(microsecond=int(_DOWN.scaleb(fraction, 6))).strftime(_pattern(pattern))
