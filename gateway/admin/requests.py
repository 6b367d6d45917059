"""Shares each process's recorded requests through the cluster's store, and reads them all back."""

import asyncio
from collections.abc import Callable, Sequence

import msgspec

from gateway.http.pacing import paced
from gateway.resilience import clock
from gateway.store.replicated import Backend, ClusterStore, Record
from gateway.telemetry.requests import Json, RecentRequests, RecordedRequest

INTERVAL = 1
KEEP_FOR = 24 * 3600
"""Seconds for which the store keeps the records of a process that has ended, or has recorded no more."""
MAX_BATCHES = 256

_SAMPLES = "samples"
_DETAILS = ("steps", "attempts", "attempts_left_out")


class _Head(msgspec.Struct, gc=False):
    id: str
    at: float
    kind: str
    route: str | None


class _Batch(Record):
    """One process's requests of one kind. Each stays encoded until it is asked for."""

    process: str
    requests: list[tuple[_Head, msgspec.Raw]]


class SharedRequests:
    def __init__(self, recent: RecentRequests, process: str, backends: Sequence[Backend]) -> None:
        self._recent = recent
        self._process = process
        self._is_shared = bool(backends)
        self._store = ClusterStore("requests", _Batch, backends)
        # A replacement worker has the name of the one that it replaces, and must not overwrite its records.
        self._prefix = f"{process}/{clock.now():.0f}"
        self._published: dict[str, list[RecordedRequest]] = {}
        self._encoded: dict[str, dict[RecordedRequest, msgspec.Raw]] = {}

    async def publish_and_wait(self) -> None:
        await asyncio.sleep(INTERVAL)
        for kind, requests in self._lists().items() if self._is_shared else ():
            if requests != self._published.get(kind, []):
                is_first, self._published[kind] = kind not in self._published, requests
                await self._store.write(await self._batch(kind, requests))
                if is_first:
                    await self._others()

    async def latest(self, limit: int, kind: str | None, route: str | None) -> list[Json]:
        """Summaries, the newest first."""
        found = await self._newest(
            lambda head: head.kind != _SAMPLES and kind in (None, head.kind) and route in (None, head.route), limit
        )
        return [{key: value for key, value in each.items() if key not in _DETAILS} for each in found]

    async def find(self, request_id: str) -> Json | None:
        """The latest with this id, which a client may have sent more than once."""
        for wait in (0, INTERVAL * 1.5)[: 1 + self._is_shared]:  # another process may be about to publish it
            await asyncio.sleep(wait)
            if found := await self._newest(lambda head: head.id == request_id, 1):
                return found[0]
        return None

    async def _newest(self, is_wanted: Callable[[_Head], bool], limit: int) -> list[Json]:
        batches = [*await self._others(), *[await self._batch(*each) for each in self._lists().items()]]
        found = [(head.at, raw, each.process) for each in batches for head, raw in each.requests if is_wanted(head)]
        found.sort(key=lambda each: -each[0])
        return [msgspec.json.decode(raw) | {"process": process} for _, raw, process in found[:limit]]

    def _lists(self) -> dict[str, list[RecordedRequest]]:
        by_kind = {str(kind): list(each) for kind, each in self._recent.by_kind.items()}
        return {_SAMPLES: self._recent.samples, **by_kind}

    async def _others(self) -> list[_Batch]:
        kept = await self._store.trim(MAX_BATCHES, clock.now() - KEEP_FOR)
        return [batch for batch in kept if not batch.key.startswith(f"{self._prefix}/")]

    async def _batch(self, kind: str, recorded: list[RecordedRequest]) -> _Batch:
        before = self._encoded.get(kind, {})
        self._encoded[kind] = encoded = {
            each: before.get(each) or msgspec.Raw(msgspec.json.encode(each.json)) async for each in paced(recorded)
        }
        requests = [(_Head(each.id, each.at, kind, each.route), raw) for each, raw in encoded.items()]
        return _Batch(f"{self._prefix}/{kind}", clock.now(), self._process, requests)
