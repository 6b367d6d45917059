"""How a step's results are kept in a store, for its `cache` and its `stale`.

The key is a digest of all that the call sends, except tracing. A batch has an entry for each key's record.
The stores are shared caches, so they keep only what the upstream lets one keep.
"""

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

from msgspec.msgpack import Decoder

from gateway.core.steps import StepCall
from gateway.features.cache.purges import CURRENT, PURGED, Purges, Slots, Stamp, Standing, next_moment
from gateway.features.cache.shared import Packed, SharedStore
from gateway.features.cache.tags import SOURCES, Tags
from gateway.features.cache.written import WRITTEN
from gateway.features.compose.call import RequestTemplate
from gateway.features.compose.parts import decode_within_limits
from gateway.http.messages import TRACING, Headers, Request, Response, digest, without
from gateway.http.reuse import FREELY, Reuse, note_part, reuse_of
from gateway.resilience.cache import Entry, Store
from gateway.templates.expression import Expression, Scope
from gateway.values import encode
from gateway.values.partial import PartialDecoder

_NOT_IN_THE_KEY = TRACING | {b"baggage"}
_OVERHEAD = 550  # bytes that an entry takes beside its body and headers


class _Saved(NamedTuple):
    body: bytes
    status: int
    headers: Headers
    is_truncated: bool
    reuse: Reuse


_DECODER = Decoder(Packed[_Saved])


class Wanted(NamedTuple):
    """An entry as one call asks for it."""

    key: Hashable
    own: Slots
    """Those of the step's tags."""
    slots: Slots
    """With those of its route."""
    arrived: int
    is_outdated: bool
    """By a write of its own request, whose purge is yet to run."""


@dataclass(frozen=True)
class StoredResults:
    store: Store
    template: RequestTemplate
    max_age: float
    is_for_failures: bool
    """Whether an entry stands in for a failure, and so may be older than its upstream would have it."""
    find_version: Callable[[], Hashable]
    """Equal for the steps that may share entries."""
    keyed_by_claims: bool
    """A policy of the user's may add to the request from the token's claims."""
    sides: Callable[[Request], object] | None
    """The caller's side, if the upstream is a split with `sticky`."""
    also_keyed_by: Sequence[Expression]
    """What decides an entry without being sent: what `pages` and `fail_when` read, and a stored value's `$`."""
    keeps_headers: bool
    shape: Callable[[Any, Scope], Any]
    value_decoder: PartialDecoder | None
    """With this, an entry is the step's value. Otherwise it is the response's body, which other steps can use too."""
    purges: Purges
    tags: Tags | None
    shared: SharedStore | None
    stale_store: Store | None
    """Where the step's `stale` needs a copy of what another replica fetched."""

    @cached_property
    def _version(self) -> Hashable:
        return self.find_version()

    def key(self, call: StepCall) -> bytes:
        """For a batch, the part of the key that its records have in common."""
        request = self.template.request_of(call if call.keys is None else StepCall(call.state, call.scope, keys={}))
        sent = (request.method, request.target, without(request.headers, _NOT_IN_THE_KEY), request.body)
        unsent = [encode(each.evaluate(call.scope)) for each in self.also_keyed_by]
        who = (self.keyed_by_claims and request.context.caller.claims, self.sides and self.sides(request))
        return digest(self._version, sent, unsent, who)

    def wanted(self, call: StepCall) -> Wanted:
        return self._wanted(self.key(call), call, call.scope)

    def wanted_records(self, call: StepCall) -> dict[str, Wanted]:
        key, scope = self.key(call), call.scope
        return {
            text: self._wanted((key, text), call, {**scope, "key": value} if self.tags else scope)
            for text, value in (call.keys or {}).items()
        }

    def _wanted(self, key: Hashable, call: StepCall, scope: Scope) -> Wanted:
        slots = own = self.tags.slots(scope) if self.tags else ()
        context = call.state.request.context
        if (sources := SOURCES.get(context)) is not None:
            sources.of_steps.update(own)
            slots += sources.of_route
        written = WRITTEN.get(context)
        return Wanted(key, own, slots, next_moment(), written is not None and written.outdates(slots))

    def flight(self, wanted: Wanted) -> Hashable:
        """A call that began before a purge is not worth waiting for. Routes with other tags still share a call."""
        return wanted.key, self.purges.latest(wanted.own)

    def standing(self, wanted: Wanted, entry: Entry) -> Standing:
        if wanted.is_outdated and entry.stamp.moment < wanted.arrived:
            return PURGED
        return self.purges.standing(entry.stamp, wanted.slots + entry.stamp.slots, wanted.arrived)

    def find(self, wanted: Wanted) -> Entry | None:
        entry = self.store.get(wanted.key)
        return entry if entry is not None and self._suits(wanted, entry) else None

    def _suits(self, wanted: Wanted, entry: Entry) -> bool:
        if entry.age > min(self.max_age, entry.fresh_for):
            return False
        standing = self.standing(wanted, entry)
        return standing is CURRENT or (self.is_for_failures and standing is not PURGED)

    async def fetch_shared(self, wanted: Sequence[Wanted]) -> bool:
        """Bring what Redis has of these into memory. Returns whether it had any."""
        found = await self.shared.get([each.key for each in wanted], _DECODER) if self.shared else {}
        entries = {each.key: entry for each in wanted if (entry := found.get(each.key)) and self._suits(each, entry)}
        for key, entry in entries.items():
            self.store.put(key, entry)
            if self.stale_store is not None and entry.value.reuse.may_be_stale:
                self.stale_store.put(key, entry._replace(fresh_for=math.inf))
        return bool(entries)

    def save(self, wanted: Wanted, began: Stamp, call: StepCall, value: Any) -> None:
        self._put(wanted, began, call, value, _reuse_of(call))

    def _put(self, wanted: Wanted, began: Stamp, call: StepCall, value: Any, reuse: Reuse) -> None:
        """A response that may not be kept also ends the one before it."""
        key, stamp = wanted.key, began._replace(slots=wanted.own)
        may_keep = reuse.may_be_stale if self.is_for_failures else reuse.may_be_kept and reuse.fresh_for > 0
        if not may_keep or not reuse.vary.isdisjoint(_NOT_IN_THE_KEY):
            self.store.remove(key)
            return
        response = call.response
        assert response is not None and isinstance(response.body, bytes)
        body = response.body if self.value_decoder is None else encode(value)
        headers = response.headers if self.keeps_headers else []
        size = _OVERHEAD + len(body) + sum(len(name) + len(text) + 130 for name, text in headers)
        saved = _Saved(body, response.status, headers, call.is_truncated, reuse)
        fresh_for = math.inf if self.is_for_failures else reuse.fresh_for
        entry = Entry(saved, asyncio.get_running_loop().time(), fresh_for, 0, size + 40 * len(stamp.slots), stamp)
        if self.purges.standing(stamp, wanted.slots, next_moment()) is not PURGED:
            self.store.put(key, entry)
            if self.shared:
                self.shared.put(key, entry, min(self.max_age, fresh_for))
        elif (other := self.store.get(key)) is None or other.stamp.moment < stamp.moment:
            self.store.put(key, entry)  # it serves only the calls that came before it

    def restore(self, entry: Entry, call: StepCall) -> Any:
        """The step's value. Raises BadBody if another step stored the entry, and this one needs another shape."""
        saved: _Saved = entry.value
        context = call.state.request.context
        context.reserve(len(saved.body))  # the value refers to it, even once the store has evicted it
        if self.value_decoder is None:
            value = self.shape(self.template.reader.parse(saved.body, [], context), call.scope)
        else:
            value = decode_within_limits(self.value_decoder, saved.body, context)
        call.response = Response(saved.status, saved.headers, is_stored=True)
        if entry.stamp.slots and (sources := SOURCES.get(context)):  # a step with other tags may have stored it
            sources.of_steps.update(entry.stamp.slots)
        if saved.reuse != FREELY:
            note_part(context, saved.reuse.after(entry.age))
        if saved.is_truncated:
            call.truncate()
        return value

    def save_records(self, asked: dict[str, Wanted], began: Stamp, call: StepCall, records: dict[str, Any]) -> None:
        reuse = _reuse_of(call)
        for text, wanted in asked.items():
            if text in records:
                self._put(wanted, began, call, records[text], reuse)
            else:
                self.store.remove(wanted.key)

    def restore_records(self, wanted: dict[str, Wanted], call: StepCall) -> int:
        """Take the keys that have an entry out of a batch's call. Returns how many there were."""
        entries = {text: entry for text in call.keys or () if (entry := self.find(wanted[text]))}
        if entries:
            call.known |= {text: self.restore(entry, call) for text, entry in entries.items()}
            call.keys = {text: value for text, value in (call.keys or {}).items() if text not in entries}
            call.request = None
        return len(entries)


def _reuse_of(call: StepCall) -> Reuse:
    stated = [reuse_of(response.headers) for response in (call.response, *call.later_pages) if response is not None]
    return reduce(Reuse.strictest, stated) if stated else FREELY
