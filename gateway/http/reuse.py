"""What a composition's parts allow a cache to do with whatever is made of them. The strictest part decides."""

import math
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from gateway.http.context import Context, Slot
from gateway.http.freshness import directives, max_age, members, seconds, stated_age, time_to_expiry
from gateway.http.messages import Headers, header, tokens, without

_CONTROLS = frozenset({b"cache-control", b"cdn-cache-control", b"surrogate-control"})  # RFC 9213
_OF_VENDORS = frozenset(
    b"cloudflare-cdn-cache-control vercel-cdn-cache-control netlify-cdn-cache-control akamai-cache-control "
    b"edge-control x-accel-expires".split()
)
"""Each outranks Cache-Control in one CDN or proxy."""
FOR_CDNS = _OF_VENDORS | _CONTROLS - {b"cache-control"}
_LETS_KEEP = FOR_CDNS | {b"cache-control", b"expires"}
_TIMELESS = _CONTROLS | {b"vary"}
RESTRICTING = _TIMELESS | {b"expires", b"set-cookie"}
_FORBIDS_KEEPING = frozenset({b"private", b"no-store", b"no-cache"})
_FORBIDS_STALE = frozenset({b"must-revalidate", b"proxy-revalidate"})
_LIFETIMES = frozenset({b"max-age", b"s-maxage"})
_OUTLIVING = frozenset({b"stale-if-error", b"stale-while-revalidate"})
_OVERRULED = {
    b"private": {b"public", b"s-maxage"},
    b"no-cache": {b"immutable", *_LIFETIMES, *_OUTLIVING},
    b"no-store": {b"public", b"immutable", *_LIFETIMES, *_OUTLIVING},
    b"must-revalidate": {*_OUTLIVING},
    b"proxy-revalidate": {*_OUTLIVING},
}
"""For each restriction, the directives that would undo it."""
_name = itemgetter(0)


class Reuse(NamedTuple):
    restrictions: frozenset[bytes] = frozenset()
    """Directives of Cache-Control."""
    fresh_for: float = math.inf
    """Seconds from now."""
    vary: frozenset[bytes] = frozenset()

    @property
    def may_be_kept(self) -> bool:
        """By a cache that serves many callers, and does not revalidate."""
        return self.restrictions.isdisjoint(_FORBIDS_KEEPING)

    @property
    def may_be_stale(self) -> bool:
        return self.may_be_kept and self.restrictions.isdisjoint(_FORBIDS_STALE)

    def after(self, age: float) -> "Reuse":
        return self._replace(fresh_for=max(0, self.fresh_for - age))

    def strictest(self, other: "Reuse") -> "Reuse":
        return Reuse(
            self.restrictions | other.restrictions, min(self.fresh_for, other.fresh_for), self.vary | other.vary
        )


FREELY = Reuse()
PRIVATELY = Reuse(frozenset({b"private"}))
_NEVER = Reuse(frozenset({b"private", b"no-store"}))


def reuse_of(headers: Headers) -> Reuse:
    """What a response allows. It is `FREELY` itself for one that says nothing."""
    if RESTRICTING.isdisjoint(map(_name, headers)):
        return FREELY
    reuse = _stated(tuple([pair for pair in headers if pair[0] in _TIMELESS]))
    named = dict(headers)
    if b"set-cookie" in named:
        reuse = reuse.strictest(_NEVER)
    if b"expires" in named and reuse.fresh_for == math.inf:
        reuse = reuse._replace(fresh_for=time_to_expiry(headers) or 0)
    return reuse.after(stated_age(headers)) if b"age" in named else reuse


@lru_cache(maxsize=128)
def _stated(fields: tuple[tuple[bytes, bytes], ...]) -> Reuse:
    headers = list(fields)
    said = [directives(headers, name) for name in _CONTROLS]
    vary = frozenset(tokens(header(headers, b"vary"))) - {b"accept-encoding"}  # a part is decompressed
    reuse = Reuse(
        frozenset(name for each in said for name in each if name in _OVERRULED),
        min((age for each in said if (age := max_age(each)) is not None), default=math.inf),
        vary,
    )
    return reuse.strictest(_NEVER) if b"*" in vary else FREELY if reuse == FREELY else reuse


REUSE = Slot[Reuse]()
"""What the parts of a composition allow a cache to do, if any of them says."""


def note_part(context: Context, reuse: Reuse) -> None:
    """The response to this request is made from such a part."""
    if reuse is not FREELY and reuse is not (so_far := REUSE.get(context)):
        REUSE.set(context, reuse if so_far is None else so_far.strictest(reuse))


def restricted(headers: Headers, reuse: Reuse) -> Headers:
    """A response's headers, allowing no more than `reuse` does. They never come to allow more than they did."""
    if reuse.restrictions or reuse.fresh_for < math.inf:
        kept = without(headers, _CONTROLS if reuse.may_be_kept else _LETS_KEEP)
        # A CDN obeys its own fields in place of Cache-Control, so one that may keep nothing is left with none.
        for name in sorted(_CONTROLS) if reuse.may_be_kept else [b"cache-control"]:
            if value := b", ".join(_tightened(headers, name, reuse)):
                kept.append((name, value))
        headers = kept
    if reuse.vary and (missing := reuse.vary.difference(tokens(header(headers, b"vary")))):
        headers = [*headers, (b"vary", b", ".join(sorted(missing)))]
    return headers


def made_private(headers: Headers) -> Headers:
    """Most responses say nothing to caches, or nothing but that they are private."""
    said = [pair for pair in headers if pair[0] in _LETS_KEEP]
    if not said:
        return [*headers, (b"cache-control", b"private")]
    if len(said) == 1 and said[0] in ((b"cache-control", b"private"), (b"cache-control", b"no-store")):
        return headers
    return restricted(headers, PRIVATELY)


def _tightened(headers: Headers, field: bytes, reuse: Reuse) -> list[bytes]:
    overruled = {name for each in reuse.restrictions for name in _OVERRULED[each]}
    said, written = directives(headers, field), members(headers, field)
    found = {name: text for name, text in written.items() if name not in overruled}
    for name in _LIFETIMES & found.keys():
        found[name] = b"%b=%d" % (name, min(seconds(said[name]), reuse.fresh_for))
    if field != b"cache-control":
        return list(found.values())
    if b"max-age" not in overruled and b"max-age" not in found:
        if reuse.fresh_for < 1:
            found[b"max-age"] = b"max-age=0"
        elif (expires_in := time_to_expiry(headers)) is not None:
            found[b"max-age"] = b"max-age=%d" % min(expires_in, reuse.fresh_for)
    # Not must-revalidate, which would invite a shared cache to keep a response to Authorization (RFC 9111, 3.5).
    return list((found | {name: name for name in sorted(reuse.restrictions & _FORBIDS_KEEPING)}).values())
