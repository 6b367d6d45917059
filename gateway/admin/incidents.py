"""Shares each process's episodes through the cluster's store, and merges those that overlap into incidents."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from gateway.admin.episodes import QUIET, Episode, EpisodeTracker
from gateway.admin.report import Counts
from gateway.admin.requests import KEEP_FOR
from gateway.resilience import clock
from gateway.runtime.gateway import Gateway
from gateway.store.replicated import Backend, ClusterStore, Record

MAX_PROCESSES = 256
CALM_INTERVAL = 5
"""Seconds between writes while no episode is open. Others need them to know that calls succeed again."""

_CAUSES = {
    "timeout": "Calls timed out",
    "deadline": "Calls ran past their deadline",
    "slow": "Calls took longer than steps wait",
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
_HARMS = ("failed", "degraded", "abandoned")


class _Episodes(Record):
    episodes: list[Episode]
    succeeded_at: dict[str, int]


class Incidents:
    def __init__(self, gateway: Gateway, process: str, backends: Sequence[Backend]) -> None:
        self._tracker = EpisodeTracker(gateway)
        self._store = ClusterStore("episodes", _Episodes, backends)
        self._is_shared = bool(backends)
        # A replacement worker has the name of the one that it replaces, and must not overwrite its record.
        self._key = f"{process}/{clock.now():.3f}"
        self._has_published = False

    async def tick(self, second: int, increments: Mapping[str, Counts]) -> None:
        has_changed = self._tracker.tick(second, increments)
        has_succeeded = max(self._tracker.succeeded_at.values(), default=0) > second - CALM_INTERVAL
        if self._is_shared and (has_changed or (has_succeeded and second % CALM_INTERVAL == 0)):
            await self._store.write(self._own())
            if not self._has_published:
                self._has_published = True
                await self._records()

    async def latest(self, limit: int) -> list[dict[str, Any]]:
        """Those that go on, and then the others by their end, the newest first."""
        records, now = await self._records(), clock.now()
        merged = _merged(episode for record in records for episode in record.episodes)
        incidents = [each for each in merged if each.is_incident and each.end > now - KEEP_FOR]
        incidents.sort(key=lambda each: (-min(each.end, now - QUIET), -each.start))
        return [_view(each, _state(each, records, now)) for each in incidents[:limit]]

    def _own(self) -> _Episodes:
        return _Episodes(self._key, clock.now(), self._tracker.episodes, self._tracker.succeeded_at)

    async def _records(self) -> list[_Episodes]:
        stored = await self._store.trim(MAX_PROCESSES, clock.now() - KEEP_FOR)
        return [*(record for record in stored if record.key != self._key), self._own()]


def _merged(episodes: Iterable[Episode]) -> list[Episode]:
    merged: list[Episode] = []
    for episode in sorted(episodes, key=lambda each: (each.upstream, each.start)):
        if not merged or merged[-1].upstream != episode.upstream or episode.start >= merged[-1].end + QUIET:
            merged.append(Episode(episode.upstream, episode.start, episode.end))
        whole = merged[-1]
        whole.end = max(whole.end, episode.end)
        whole.marks |= episode.marks
        whole.add_calls(episode.calls, episode.causes)
        whole.add_requests(episode.routes, episode.samples)
    return merged


def _state(incident: Episode, records: Iterable[_Episodes], now: float) -> str:
    if now < incident.end + QUIET:
        return "ongoing"
    has_succeeded = any(record.succeeded_at.get(incident.upstream, 0) >= incident.end for record in records)
    return "ended" if has_succeeded else "unknown"


def _cause(incident: Episode) -> str:
    """The commonest failure. Refusals soon outnumber the failures that led to them, so they come last."""
    reasons = sorted(incident.causes, key=lambda reason: (reason in _CONSEQUENCES, -incident.causes[reason]))
    sentences = [_CAUSES.get(reason, reason) for reason in reasons[:1]]
    sentences += [words for mark, words in _MARKS.items() if mark in incident.marks]
    return " ".join(f"{sentence}." for sentence in sentences)


def _view(incident: Episode, state: str) -> dict[str, Any]:
    routes = sorted(incident.routes.items(), key=lambda pair: -sum(pair[1].values()))
    failures = sum(count for reason, count in incident.causes.items() if reason != "slow")
    return {
        "upstream": incident.upstream,
        "state": state,
        "start": incident.start,
        "end": incident.end,
        "cause": _cause(incident),
        **{mark: mark in incident.marks for mark in _MARKS},
        "calls": max(incident.calls, failures),
        "failures": failures,
        "reasons": incident.causes,
        "routes": [{"name": name} | {harm: counts.get(harm, 0) for harm in _HARMS} for name, counts in routes],
        "samples": msgspec.to_builtins(incident.samples),
    }
