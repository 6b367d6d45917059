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

from gateway.core.steps import StepCall
from gateway.features.compose.call import RequestTemplate
from gateway.features.compose.parts import decode_within_limits
from gateway.http.messages import TRACING, Headers, Request, Response, digest, without
from gateway.http.reuse import FREELY, Reuse, note_part, reuse_of
from gateway.resilience.cache import Entry, Store
from gateway.templates.expression import Expression, Scope
from gateway.values import encode
from gateway.values.partial import PartialDecoder

_NOT_IN_THE_KEY = TRACING | {b"baggage"}
_OVERHEAD = 400  # bytes that an entry takes beside its body and headers


class _Saved(NamedTuple):
    body: bytes
    status: int
    headers: Headers
    is_truncated: bool
    reuse: Reuse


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

    def find(self, key: Hashable) -> Entry | None:
        entry = self.store.get(key)
        return entry if entry is not None and entry.age <= min(self.max_age, entry.fresh_for) else None

    def save(self, key: Hashable, call: StepCall, value: Any) -> None:
        self._put(key, call, value, _reuse_of(call))

    def _put(self, key: Hashable, call: StepCall, value: Any, reuse: Reuse) -> None:
        """A response that may not be kept also ends the one before it."""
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
        self.store.put(key, Entry(saved, asyncio.get_running_loop().time(), fresh_for, 0, size))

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
        if saved.reuse is not FREELY:
            note_part(context, saved.reuse.after(entry.age))
        if saved.is_truncated:
            call.truncate()
        return value

    def save_records(self, key: bytes, asked: list[str], call: StepCall, records: dict[str, Any]) -> None:
        reuse = _reuse_of(call)
        for text in asked:
            if text in records:
                self._put((key, text), call, records[text], reuse)
            else:
                self.store.remove((key, text))

    def restore_records(self, key: bytes, call: StepCall) -> int:
        """Take the keys that have an entry out of a batch's call. Returns how many there were."""
        entries = {text: entry for text in call.keys or () if (entry := self.find((key, text)))}
        if entries:
            call.known |= {text: self.restore(entry, call) for text, entry in entries.items()}
            call.keys = {text: value for text, value in (call.keys or {}).items() if text not in entries}
            call.request = None
        return len(entries)


def _reuse_of(call: StepCall) -> Reuse:
    stated = [reuse_of(response.headers) for response in (call.response, *call.later_pages) if response is not None]
    return reduce(Reuse.strictest, stated) if stated else FREELY
