"""Shares each process's episodes through the cluster's store, and shows them as incidents."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from gateway.admin.episodes import QUIET, Episode, EpisodeTracker
from gateway.admin.merging import UNSETTLED, folded, merged
from gateway.admin.report import Counts
from gateway.admin.requests import KEEP_FOR
from gateway.resilience import clock
from gateway.runtime.gateway import Gateway
from gateway.store.replicated import Backend, ClusterStore, Record

Order: TypeAlias = Literal["worst", "latest"]

MAX_PROCESSES = 256
CALM_INTERVAL = 5
"""Seconds between writes while no episode is open. Others need them to know that calls succeed again."""
FOLD_INTERVAL = 30

_CAUSES = {
    "timeout": "Calls timed out",
    "deadline": "Calls ran past their deadline",
    "slow": "Calls took longer than steps wait",
    "slowed": "Calls took much longer than usual",
    "client_left": "Calls hung until clients gave up",
    "connect_failed": "It could not be reached",
    "connection_lost": "Connections were lost",
    "bad_status": "It responded with errors",
    "bad_body": "Its responses could not be used",
    "no_endpoint": "It had no healthy endpoint",
    "bulkhead_full": "Its bulkhead was full",
    "rejected": "A policy refused calls",
    "circuit_open": "Calls were short-circuited",
}
_MARKS = {
    "fault_injected": "A fault was injected",
    "breaker_opened": "Its breaker opened",
    "breaker_forced": "Its breaker was forced open",
}
_CONSEQUENCES = ("circuit_open", "no_endpoint", "bulkhead_full")
_HARMS = ("failed", "degraded", "abandoned", "slow")


class _Episodes(Record):
    episodes: list[Episode]
    succeeded_at: dict[str, int]
    calm: dict[str, dict[int, int]] = msgspec.field(default_factory=dict)


class Incidents:
    def __init__(self, gateway: Gateway, key: str, shared: Sequence[Backend], lasting: Sequence[Backend]) -> None:
        self.tracker = EpisodeTracker(gateway)
        self._key = key
        self._shared = ClusterStore("episodes", _Episodes, shared)
        self._lasting = ClusterStore("episodes", _Episodes, lasting)
        self._is_shared = bool(shared)
        self._has_changed = self._has_calls = False
        self._share_at = self._fold_at = 0.0

    def tick(self, second: int, increments: Mapping[str, Counts]) -> None:
        self._has_changed |= self.tracker.tick(second, increments)
        self._has_calls |= bool(increments)

    async def publish(self, *, has_stopped: bool) -> None:
        """With no trouble on record, nothing is written to the file."""
        now, has_changed, self._has_changed = clock.now(), self._has_changed, False
        if (has_changed or self.tracker.calm) and (now >= self._fold_at or has_stopped):
            self._fold_at = now + FOLD_INTERVAL
            has_changed |= await self._fold()
        if has_changed or (has_stopped and self.tracker.episodes):
            await self._lasting.write(self._own())
        elif self._is_shared and self._has_calls and now >= self._share_at:
            self._share_at, self._has_calls = now + CALM_INTERVAL, False
            await self._shared.write(self._own())

    async def _fold(self) -> bool:
        """Returns whether this changed a count that some span needs."""
        spans, since = _spans(await self._records()), clock.now() - UNSETTLED
        before = self.tracker.calm
        after = {name: folded(calls, spans.get(name, ()), since) for name, calls in before.items()}
        self.tracker.calm = {name: calls for name, calls in after.items() if calls}
        return any(max(before[name]) >= since or before[name] != after[name] for name in spans.keys() & before.keys())

    async def listed(self, limit: int, offset: int = 0, order: Order = "worst") -> list[dict[str, Any]]:
        """Those that go on come first in either order."""
        records, now = await self._records(), clock.now()
        incidents = sorted(_incidents(records), key=lambda each: (min(each.end, now - QUIET), each.start), reverse=True)
        if order == "worst":
            incidents.sort(key=lambda each: (now < each.end + QUIET, each.severity), reverse=True)
        return [_view(each, _state(each, records, now)) for each in incidents[offset : offset + limit]]

    async def of_request(self, request_id: str, second: int, upstreams: Container[str]) -> list[dict[str, Any]]:
        """Those that cite the request, or that went on when it ended because of their upstream."""
        records = await self._records()
        return [
            _view(each, _state(each, records, clock.now()))
            for each in _incidents(records)
            if (each.upstream in upstreams and each.start - 1 <= second < each.end + QUIET)
            or any(sample.id == request_id for sample in each.samples)
        ]

    def _own(self) -> _Episodes:
        return _Episodes(self._key, clock.now(), self.tracker.episodes, self.tracker.succeeded_at, self.tracker.calm)

    async def _records(self) -> list[_Episodes]:
        stored = await self._lasting.trim(MAX_PROCESSES, clock.now() - KEEP_FOR)
        return [*(record for record in stored if record.key != self._key), self._own()]


def _spans(records: Sequence[_Episodes]) -> dict[str, list[Episode]]:
    return merged((each for record in records for each in record.episodes), [record.calm for record in records])


def _incidents(records: Sequence[_Episodes]) -> list[Episode]:
    since = clock.now() - KEEP_FOR
    return [each for spans in _spans(records).values() for each in spans if each.is_incident and each.end > since]


def _state(incident: Episode, records: Iterable[_Episodes], now: float) -> str:
    if now < incident.end + QUIET:
        return "ongoing"
    has_succeeded = any(record.succeeded_at.get(incident.upstream, 0) >= incident.end for record in records)
    return "ended" if has_succeeded else "unknown"


def _cause(incident: Episode) -> str:
    """The commonest failure. Refusals soon outnumber the failures that led to them, so they come last."""
    causes = {reason: count for reason, count in incident.causes.items() if reason != "forced_open"}
    reasons = sorted(causes, key=lambda reason: (reason in _CONSEQUENCES, -causes[reason]))
    sentences = [_CAUSES.get(reason, reason) for reason in reasons[:1]]
    sentences += [words for mark, words in _MARKS.items() if mark in incident.marks]
    return " ".join(f"{sentence}." for sentence in sentences)


def _view(incident: Episode, state: str) -> dict[str, Any]:
    routes = sorted(incident.routes.items(), key=lambda pair: -sum(pair[1].values()))
    return {
        "upstream": incident.upstream,
        "state": state,
        "start": incident.start,
        "end": incident.end,
        "cause": _cause(incident),
        **{mark: mark in incident.marks for mark in _MARKS},
        "calls": max(incident.calls, incident.failures),
        "failures": incident.failures,
        "reasons": incident.causes,
        "routes": [{"name": name} | {harm: counts.get(harm, 0) for harm in _HARMS} for name, counts in routes],
        "samples": msgspec.to_builtins(incident.samples),
    }
