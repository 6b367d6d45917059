"""Decoding only the parts of a JSON document that are needed.

A part that is only passed on stays a `msgspec.Raw`, which the encoder copies out as it came. A part that is not needed
at all is skipped. Both are still checked to be JSON.
"""

import re
from codecs import utf_8_decode
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict, Union

import msgspec
from msgspec import Raw

from gateway.values.codec import Number, decode_checked, decode_unchecked
from gateway.values.needs import KEPT, UNUSED, Needs

Finish: TypeAlias = Callable[[Sequence[Any]], None]

_SLICE = 64 * 1024
_PLAIN_NAME = re.compile(r"[\w -]+", re.ASCII)
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


class _Plan(NamedTuple):
    type: Any
    """What msgspec decodes in one pass."""
    finish: Finish | None = None
    """Decodes, in place, the fields that are read in an object that is also kept whole. One type cannot say both.

    It takes many values at once, so that a long list costs one call.
    """


class Decoder(Protocol):
    @property
    def is_shallow(self) -> bool: ...

    def decode(self, data: bytes) -> Any: ...


class PartialDecoder:
    def __init__(self, needs: Needs) -> None:
        self._decode = _decoder(needs)
        self.is_shallow = _is_shallow(needs)
        """Whether the result takes little more memory than the document."""

    def decode(self, data: bytes) -> Any:
        """Raises ValueError for what is not JSON in UTF-8, or is nested too deep."""
        if not data.isascii():
            _check_utf8(data)  # msgspec does not check the text that it skips
        return decode_checked(data, self._decode)


def _check_utf8(data: bytes) -> None:
    """In slices, since the whole text could take four times the memory of its bytes."""
    start = 0
    while len(data) - start > _SLICE:
        start += utf_8_decode(data[start : start + _SLICE])[1]  # which stops before a character that is cut
    data[start:].decode()


partial_decoder = lru_cache(maxsize=1024)(PartialDecoder)


class LazyDecoder(PartialDecoder):
    """Built on first use. That takes under a millisecond, but for thousands of routes it would double the load time."""

    def __init__(self, find_needs: Callable[[], Needs]) -> None:
        self._find_needs = find_needs

    @cached_property
    def _decode(self) -> Callable[[Any], Any]:  # type: ignore[override]
        return partial_decoder(self._find_needs())._decode

    @cached_property
    def is_shallow(self) -> bool:  # type: ignore[override]
        return _is_shallow(self._find_needs())


class ResponseDecoder(LazyDecoder):
    """For an upstream's JSON, in which half of a surrogate pair becomes U+FFFD.

    JavaScript and Java write one when they cut a text in the middle of an emoji. RFC 8259, section 8.2 allows it, and
    msgspec refuses it even in a field that it skips.
    """

    def decode(self, data: bytes) -> Any:
        try:
            return super().decode(data)
        except msgspec.DecodeError:
            # No UTF-8 holds the byte FF, so it can stand in for an escaped backslash, which begins no escape.
            mended, count = _LONE_SURROGATE.subn(rb"\\ufffd", data.replace(b"\\\\", b"\xff"))
            if not count:
                raise
        return super().decode(mended.replace(b"\xff", b"\\\\"))


def _is_shallow(needs: Needs) -> bool:
    members = (needs.items or UNUSED, needs.any_field)
    return not needs.decoded and not needs.items and not any(member.items or member.values for member in members)


def _decoder(needs: Needs) -> Callable[[Any], Any]:
    if needs.decoded:
        return decode_unchecked
    kind, finish = _plan(needs)
    typed = msgspec.json.Decoder(kind, float_hook=Number).decode

    def decode(data: bytes | Raw) -> Any:
        try:
            value = typed(data)
        except msgspec.ValidationError:  # a decimal where a container was expected; only `Any` keeps its digits
            return decode_unchecked(data)
        if finish is not None:
            finish((value,))
        return value

    return decode


def _plan(needs: Needs) -> _Plan:
    if needs.decoded:
        return _Plan(Any)
    if not needs.opened:
        return _Plan(Raw)
    item, (object_type, finish_object) = _plan(needs.item), _object_plan(needs)
    kind = Union[object_type, list[item.type], str, int, bool, None]  # type: ignore[name-defined,valid-type]  # noqa: UP007
    if finish_object is None and item.finish is None:
        return _Plan(kind)
    finish_item = item.finish

    def finish(values: Sequence[Any]) -> None:
        if finish_object is not None:
            finish_object([value for value in values if type(value) is dict])
        if finish_item is not None:
            finish_item([each for value in values if type(value) is list for each in value])

    return _Plan(kind, finish)


def _object_plan(needs: Needs) -> _Plan:
    if needs.picked and all(map(_PLAIN_NAME.fullmatch, needs.picked)):
        return _Plan(_picked_type(needs.picked))
    if needs.values not in (None, UNUSED):
        member = _plan(needs.any_field)
        return _Plan(dict[str, member.type], member.finish and _for_each_value(member.finish))  # type: ignore[name-defined]
    fields = {name: needs.field(name) for name, own in needs.fields if own != UNUSED}
    # msgspec's TypedDict drops a name that is not ASCII.
    if needs.kept or needs.values or not all(map(str.isascii, fields)):
        decoders = [(name, _decoder(field)) for name, field in fields.items() if field != KEPT]
        return _Plan(dict[str, Raw], _decoding_fields(decoders) if decoders else None)
    plans = {name: _plan(field) for name, field in fields.items()}
    kind = TypedDict("kind", {name: plan.type for name, plan in plans.items()}, total=False)  # type: ignore[misc]
    unfinished = [(name, plan.finish) for name, plan in plans.items() if plan.finish]
    return _Plan(kind, _finishing_fields(unfinished) if unfinished else None)


def _picked_type(names: Sequence[str]) -> type:
    """A struct is decoded straight into its final form, in a fifth of a dict's memory. Like a Raw, it is opaque."""
    renamed = {f"field{at}": name for at, name in enumerate(names)}
    return msgspec.defstruct("Picked", [(field, Raw, None) for field in renamed], rename=renamed, gc=False)


def _for_each_value(finish: Finish) -> Finish:
    return lambda objects: finish([member for value in objects for member in value.values()])


def _decoding_fields(decoders: list[tuple[str, Callable[[Raw], Any]]]) -> Finish:
    def finish(objects: Sequence[dict[str, Any]]) -> None:
        for name, decode in decoders:
            for value in objects:
                if name in value:
                    value[name] = decode(value[name])

    return finish


def _finishing_fields(unfinished: list[tuple[str, Finish]]) -> Finish:
    def finish(objects: Sequence[dict[str, Any]]) -> None:
        for name, finish_field in unfinished:
            finish_field([value.get(name) for value in objects])

    return finish
