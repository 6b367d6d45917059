"""Shares each process's recorded requests through the cluster's store, and reads them all back."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import msgspec

from gateway.http.pacing import paced
from gateway.resilience import clock
from gateway.runtime.gateway import Gateway
from gateway.store.replicated import Backend, ClusterStore, Record
from gateway.telemetry.requests import Json, RecordedRequest

T = TypeVar("T")

KEEP_FOR = 24 * 3600
"""Seconds for which the store keeps the records of a process that has ended, or has recorded no more."""
MAX_BATCHES = 256

_SAMPLES = "samples"
_DETAILS = ("steps", "attempts", "attempts_left_out", "stand_ins", "slow_after_ms", "fates", "undos")
_Version: TypeAlias = tuple[RecordedRequest, int]
"""A request and its `revision`."""


class _Head(msgspec.Struct, gc=False):
    id: str
    at: float
    kind: str
    route: str | None


class _Batch(Record):
    """One process's requests of one kind. Each stays encoded until it is asked for."""

    process: str
    requests: list[tuple[_Head, msgspec.Raw]]


def _versions(requests: Iterable[RecordedRequest]) -> list[_Version]:
    return [(each, each.revision) for each in requests]


class SharedRequests:
    """The samples that incidents cite go to the `lasting` backends, and the rest only to the `shared` ones."""

    def __init__(
        self, gateway: Gateway, process: str, key: str, shared: Sequence[Backend], lasting: Sequence[Backend]
    ) -> None:
        self._gateway = gateway
        self._recent = gateway.requests
        self._process = process
        self._is_shared = bool(shared)
        self._shared = ClusterStore("requests", _Batch, shared)
        self._lasting = ClusterStore("requests", _Batch, lasting)
        self._prefix = key
        self._published: dict[str, list[_Version]] = {}
        self._encoded: dict[str, dict[_Version, msgspec.Raw]] = {}

    async def publish(self) -> None:
        for kind, requests in (
            self._lists().items() if self._is_shared else [(_SAMPLES, _versions(self._recent.samples))]
        ):
            if requests != self._published.get(kind, []):
                await (self._lasting if kind == _SAMPLES else self._shared).write(await self._batch(kind, requests))
                is_first, self._published[kind] = kind not in self._published, requests
                if is_first:
                    await self._others()

    async def latest(self, limit: int, kind: str | None, route: str | None) -> list[Json]:
        """Summaries, the newest first."""
        route = self._hide(route)
        found = await self._newest(lambda head: kind in (None, head.kind) and route in (None, head.route), limit)
        return [{key: value for key, value in each.items() if key not in _DETAILS} for each in found]

    async def find(self, request_id: str) -> Json | None:
        """The latest with this id, which a client may have sent more than once."""
        return next(iter(await self._newest(lambda head: head.id == request_id, 1)), None)

    async def _newest(self, is_wanted: Callable[[_Head], bool], limit: int) -> list[Json]:
        batches = [*await self._others(), *[await self._batch(*each) for each in self._lists().items()]]
        # A sample may also be among the latest of its kind.
        found = {
            (head.at, head.id, each.process): raw for each in batches for head, raw in each.requests if is_wanted(head)
        }
        return [msgspec.json.decode(found[key]) | {"process": key[2]} for key in sorted(found, reverse=True)[:limit]]

    def _hide(self, value: T) -> T:
        variables = self._gateway.config.variables.compared
        return variables.hide(value) if variables.uses else value

    def _lists(self) -> dict[str, list[_Version]]:
        by_kind = {str(kind): _versions(each) for kind, each in self._recent.by_kind.items()}
        return {_SAMPLES: _versions(self._recent.samples), **by_kind}

    async def _others(self) -> list[_Batch]:
        kept = await self._lasting.trim(MAX_BATCHES, clock.now() - KEEP_FOR)
        return [batch for batch in kept if not batch.key.startswith(f"{self._prefix}/")]

    async def _batch(self, kind: str, recorded: list[_Version]) -> _Batch:
        before = self._encoded.get(kind, {})
        self._encoded[kind] = encoded = {
            each: before.get(each) or msgspec.Raw(msgspec.json.encode(self._hide(each[0].json)))
            async for each in paced(recorded)
        }
        routes = {route: self._hide(route) for route in {each.route for each, _ in recorded}}
        requests = [(_Head(each.id, each.at, each.kind, routes[each.route]), raw) for (each, _), raw in encoded.items()]
        return _Batch(f"{self._prefix}/{kind}", clock.now(), self._process, requests)
