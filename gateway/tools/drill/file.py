"""A drill as it is saved: its requests, the upstreams' answers, and what the client got."""

import re
from pathlib import Path
from typing import Any

import msgspec

from gateway.sources import Unreadable, read_text
from gateway.values import Number, encode
from gateway.values.json_text import parse_json

VERSION = 1
DIES = "gateway dies after "
_LATER_KINDS = (re.compile(r"step \S+ fails|\S+ and \S+ down"), re.compile(DIES))
"""The kinds of scenario that some release did not have."""


class DrillError(Exception):
    """The drill cannot run. The text is for the user."""


class _Strict(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class Recording(_Strict, kw_only=True):
    """An upstream's answer. With no `query`, or no `sent`, it fits a call with any."""

    upstream: str
    method: str = "GET"
    path: str
    query: str | None = None
    sent: Any = None
    status: int = 200
    headers: dict[str, str] = {}
    body: Any = msgspec.UNSET
    text: str = ""
    """The body, when it is not JSON."""

    def content(self) -> bytes:
        return self.text.encode() if self.body is msgspec.UNSET else encode(self.body)


class Outcome(_Strict, kw_only=True, omit_defaults=False):
    scenario: str
    status: int | None
    """None if no answer ever comes."""
    seconds: float | None
    degraded: str | None
    lost: list[str]
    changed: list[str]
    added: list[str]
    unrecorded: list[str]
    """Calls that no recording fits. Each got the nearest one's answer, or failed."""
    body: Any
    writes: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET
    """On a route with `idempotency` or `undo`: the writes by what became of them, as in `writes.FATES`."""


class Asked(_Strict, kw_only=True, omit_defaults=False):
    """A client's request."""

    method: str
    target: str
    headers: dict[str, str]
    body: Any = None
    claims: dict[str, Any] | None = None
    time: str | msgspec.UnsetType = msgspec.UNSET
    """On a route that reads `now()`: when it was recorded, which is the time in every replay."""
    outcomes: list[Outcome] = []

    @property
    def line(self) -> str:
        return f"{self.method} {self.target}"

    def covers(self, scenario: str) -> bool:
        """Whether its outcomes say what to expect of the scenario, if only by leaving it out."""
        kind = next((each for each in _LATER_KINDS if each.match(scenario)), None)
        return kind is None or any(kind.match(outcome.scenario) for outcome in self.outcomes)


class Drill(_Strict, kw_only=True, omit_defaults=False):
    version: int
    requests: list[Asked] = []
    recordings: list[Recording] = []


def as_json(value: object) -> str:
    return msgspec.json.format(encode(value), indent=2).decode() + "\n"


def read_drill(path: Path) -> Drill:
    try:
        text = read_text(path)
        data = parse_json(text)
        if not isinstance(data, dict) or data.get("version") != VERSION:
            raise ValueError(f'this release reads drill files with "version": {VERSION}')
        return msgspec.json.Decoder(Drill, float_hook=Number).decode(text)
    except Unreadable as error:
        raise DrillError(error.in_file(path)) from None
    except ValueError as error:
        raise DrillError(f"{path}: {error}") from None


def write_drill(path: Path, drill: Drill) -> None:
    try:
        if path.is_file() and path.stat().st_size and not re.search(rb'"outcomes"\s*:', path.read_bytes()):
            raise DrillError(f"{path} is not a saved drill, so it was not overwritten")
        path.write_text(as_json(drill), "utf-8")
    except OSError as error:
        raise DrillError(f"{path}: cannot be written: {error.strerror}") from None
