"""Keeps a request from reaching, through one route, what another route guards.

The gateway routes by the path as it is written, and an upstream may be more lenient. So a call is compared, as it is
sent, with the paths that the other routes send to the same service. Most calls resemble no guarded path, and cost one
look-up in a tree.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote_to_bytes

from gateway.http.choices import ByHost
from gateway.http.conditions import Conditions, Pair, lenient_pairs
from gateway.http.errors import ClientError
from gateway.http.messages import Request, header, tokens
from gateway.http.paths import BLANK, field_name, fold, interpretations
from gateway.http.reasons import BAD_REQUEST
from gateway.http.routing import Param, host_rank, lacks, serves
from gateway.http.shapes import LenientTree, Shape
from gateway.http.streams import Stream

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_UNUSUAL = re.compile(rb"[%;\\]|/[/.]")
_NUMBER = re.compile(rb"[+-]?\s*(0x[\da-f]+|#[\da-f]+|\d[\d_,]*(e[+-]?\d{1,3})?)(\..*)?", re.DOTALL)
_HEADERS = frozenset({b"x-http-method-override", b"x-http-method", b"x-method-override"})
_WORD = b"".join(rb"(?:%c|(?:%%|\\u00)(?:%x|%x))" % (letter, letter, letter - 32) for letter in b"method")
_NAME = rb"(?:[_.]|%5f|%2e|\\u005f)" + _WORD  # PHP reads a dot in a name as _
_FORM = re.compile(rb"(?:[&;+ ]|%20)" + _NAME + rb"(?:=([a-z]{1,20})(?=&)|(?=[=\[]|%5b|%00))", re.IGNORECASE)
_PART = re.compile(
    rb"(?:name\*?=|content-id:)(?:[\s\"'\\]{20}|(?:utf-8)?[\s\"'\\]{0,19}"
    + _NAME
    + rb"\b(?:\"?\r\n\r\n([a-z]{1,20})(?=\r\n--))?)",
    re.IGNORECASE,
)
_JSON = re.compile(rb'"' + _NAME + rb'"(?:\s{0,9}:\s{0,9}"([a-z]{1,20})")?', re.IGNORECASE)
_LONGEST_FIELD = 128


@dataclass(frozen=True, eq=False)
class Area:
    """The requests that a service gets from one route, or that a route keeps from it, and that route's guards."""

    shape: Shape
    methods: frozenset[str] | None = None
    host: str | None = None
    conditions: Conditions | None = None
    guards: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def rank(self) -> list[tuple[int, ...]]:
        return self.shape.rank

    @cached_property
    def tie_rank(self) -> tuple[int, ...]:
        """Among areas with one path, less for the one that the router prefers."""
        return (*host_rank(self.host), -len(self.conditions or ()), self.methods is None)

    def takes(self, method: str) -> bool:
        return self.methods is None or method in self.methods


class _Alike:
    """Areas with one path and host."""

    def __init__(self) -> None:
        self._plain: list[Area] = []
        self._wanting: dict[Pair, list[tuple[Area, frozenset[Pair]]]] = {}
        self._fields: set[tuple[bool, bytes]] = set()

    def add(self, area: Area) -> None:
        if area.conditions is None:
            self._plain.append(area)
            return
        pairs = area.conditions.lenient
        rarest = min(sorted(pairs), key=lambda pair: len(self._wanting.get(pair, ())))
        self._wanting.setdefault(rarest, []).append((area, pairs))
        self._fields.update(pair[:2] for pair in pairs)

    def find(self, call: Request) -> list[Area]:
        if not self._wanting:
            return self._plain
        given = lenient_pairs(call, self._fields)
        return self._plain + [area for pair in given for area, pairs in self._wanting.get(pair, ()) if pairs <= given]


class _AreaTree:
    def __init__(self) -> None:
        self._tree: LenientTree[ByHost[_Alike]] = LenientTree()
        self._by_shape: dict[Shape, ByHost[_Alike]] = {}

    def add(self, area: Area) -> None:
        if area.shape not in self._by_shape:
            self._by_shape[area.shape] = ByHost(_Alike)
            self._tree.add(area.shape, self._by_shape[area.shape])
        self._by_shape[area.shape].of(area.host).add(area)

    def find(self, segments: list[bytes], call: Request, hosts: Iterable[bytes | None]) -> list[Area]:
        """Those on any of the hosts that an upstream could take the call to be in."""
        if not (found := self._tree.find(segments)):
            return []
        groups = dict.fromkeys(alike for each in found for host in set(hosts) for alike in each.serving(host))
        return [area for alike in groups for area in alike.find(call)]


class Areas:
    """Those of one service."""

    def __init__(self, areas: Iterable[Area]) -> None:
        self.unconditional, self.guarded = _AreaTree(), _AreaTree()
        self.guards: list[Mapping[str, object]] = []
        for area in areas:
            if area.conditions is None:
                self.unconditional.add(area)
            if area.guards:
                self.guarded.add(area)
                if area.guards not in self.guards[-8:]:  # only to save work, so repeats do no harm
                    self.guards.append(area.guards)

    def has_more_guards_than(self, guards: Mapping[str, object]) -> bool:
        return any(lacks(guards, required) for required in self.guards)


class Protection:
    """Checks one route's calls to one service. `own` is that route's area, and `base` the endpoint's base path."""

    def __init__(self, areas: Areas, own: Area, base: bytes) -> None:
        self._areas, self._own, self._base = areas, own, base
        self._lacks: dict[Area, bool] = {}

    def check(self, call: Request, host: bytes | None) -> None:
        """Raises ClientError. `host` is the client's."""
        hosts = (host, call.context.origin.authority)  # the second is sent as X-Forwarded-Host
        for at, segments in enumerate(_readings(self._base + call.path)):
            found = self._areas.guarded.find(segments, call, hosts)
            if found and (rivals := list(filter(self._is_stricter, found))):
                self._judge(call, hosts, segments, rivals, is_as_sent=at == 0)

    def _is_stricter(self, area: Area) -> bool:
        if area not in self._lacks:
            self._lacks[area] = bool(lacks(self._own.guards, area.guards))
        return self._lacks[area]

    def _judge(
        self,
        call: Request,
        hosts: tuple[bytes | None, ...],
        segments: list[bytes],
        rivals: list[Area],
        is_as_sent: bool,
    ) -> None:
        """A guarded area gives way only to a more specific one that this route's guards are enough for."""
        own = self._own
        allowed = [own] if is_as_sent or own.shape.matches(segments) else []
        allowed += [
            area
            for area in self._areas.unconditional.find(segments, call, hosts)
            if not self._is_stricter(area)
            and area.shape.matches(segments)
            and all(serves(area.host, host) for host in hosts)
        ]

        taking: dict[str | None, list[Area]] = {}
        for rival in rivals:
            for each in rival.methods or [None]:
                taking.setdefault(each, []).append(rival)

        def guarding(method: str) -> list[Area]:
            open_areas = [area for area in allowed if area.takes(method)]
            return [
                rival
                for rival in (*taking.get(method, ()), *taking.get(None, ()))
                if all(_prevails(rival, area, segments, area is own and method == call.method) for area in open_areas)
            ]

        if guarding(call.method):
            raise ambiguous()
        methods = _METHODS.union(filter(None, taking))
        guarded = {method: found for method in methods if (found := guarding(method))}
        is_unknown = call.method not in methods and own.methods is None  # many handlers serve any such method
        keys = (key for each in guarded.values() for area in each for key in area.guards)
        if is_unknown and any(key == "auth" or key.startswith("require") for key in keys):
            raise ambiguous()
        if guarded:
            refuse_overrides(call, methods - guarded.keys())


def _prevails(rival: Area, area: Area, segments: list[bytes], is_taken: bool) -> bool:
    """`is_taken` says that `area` is the one that the router chose, for the method in question."""
    if rival.rank != area.rank:
        return rival.rank > area.rank and not _is_name(rival, area, segments)
    if is_taken and rival.conditions is None and rival.host == area.host:
        return False  # two routes to one path, which the file had to state
    return rival.shape.matches(segments) and rival.tie_rank <= area.tie_rank


def _is_name(rival: Area, area: Area, segments: list[bytes]) -> bool:
    """A service with both `{id:int}` and `{name}` in one place tells 3d-prints from 3."""
    return any(
        isinstance(theirs, Param)
        and isinstance(ours, Param)
        and theirs.integer
        and not theirs.text_length
        and not _NUMBER.fullmatch(fold(segment))
        for theirs, ours, segment in zip(rival.shape.segments, area.shape.segments, segments, strict=False)
    )


def _readings(path: bytes) -> Iterator[list[bytes]]:
    """The path's segments as they are sent, and then each other way to divide it."""
    sent = path[1:].split(b"/")
    if not _UNUSUAL.search(path):
        yield sent
        return
    seen = []
    for segments in ([unquote_to_bytes(each) for each in sent], *interpretations(path)):
        is_padded = any(each and not each.strip(BLANK) for each in segments)
        for each in (segments, [each for each in segments if each.strip(BLANK)] or [b""])[: 1 + is_padded]:
            if each not in seen:
                seen.append(each)
                yield each


def ambiguous() -> ClientError:
    return ClientError(BAD_REQUEST, "The upstream could take this request for one that another route guards.")


def refuse_overrides(call: Request, harmless: Container[str]) -> None:
    """A request can ask a framework to take it for one with another method, in a header, the query or the body.

    Raises ClientError, here or from the body's stream, if the call names a method that is not `harmless`.
    """
    named = [each for name, value in call.headers if field_name(name) in _HEADERS for each in tokens(value)]
    if any(method.decode("latin-1").upper() not in harmless for method in named):
        raise ambiguous()
    if any(method not in harmless for method, _ in _named(_FORM, b"&" + call.query + b"&")):
        raise ambiguous()
    if not call.body:
        return
    kind = (header(call.headers, b"content-type") or b"").lower()
    fields = [each for word, each in ((b"urlencoded", _FORM), (b"multipart", _PART), (b"json", _JSON)) if word in kind]
    if not kind.partition(b";")[0].strip():  # Rack reads a POST with no type as a form
        fields.append(_FORM)
    if fields and fields != [_JSON] and set(tokens(header(call.headers, b"content-encoding"))) - {b"identity"}:
        raise ambiguous()
    for pattern in fields:
        if isinstance(call.body, Stream):
            call.body = _Watched(call.body, pattern, harmless)
        elif any(method not in harmless for method, _ in _named(pattern, b"&" + call.body + b"&")):
            raise ambiguous()


def _named(field: re.Pattern[bytes], data: bytes) -> Iterator[tuple[str, int]]:
    """Each `_method` field's value, which is empty unless it is plainly written, and where the field starts."""
    return (((found[1] or b"").decode().upper(), found.start()) for found in field.finditer(data))


class _Watched(Stream):
    """A body that fails before its end if it has a `_method` field that is not harmless."""

    def __init__(self, body: Stream, field: re.Pattern[bytes], harmless: Container[str]) -> None:
        super().__init__(body.length)
        self._body, self._field, self._harmless = body, field, harmless
        self._tail, self._size = b"&", 0
        self.when_closed(body.close)

    async def _next(self) -> bytes:
        chunk = await self._body.read()
        self._size += len(chunk)
        is_last = not chunk or self._size == self.length
        window = self._tail + chunk + b"&" * is_last
        # A field near the end may be cut, so it is judged with the next chunk.
        judged = len(window) if is_last else max(0, len(window) - _LONGEST_FIELD)
        if any(at < judged and method not in self._harmless for method, at in _named(self._field, window)):
            raise ambiguous()
        self._tail = window[judged:]
        return chunk
