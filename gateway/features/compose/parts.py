"""Reading an upstream's response as a value, however it was sent, and what a step keeps of it with `pick`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, cast

from gateway.features.compose.xml import read_xml
from gateway.http.bodies import decompress, read_body, read_json_text, unreadable
from gateway.http.charsets import as_utf8, client_text, header_texts, is_plain_json
from gateway.http.context import Context
from gateway.http.errors import BadBody
from gateway.http.forms import read_form
from gateway.http.messages import Headers, Request, Response, header, without
from gateway.http.streams import BUFFER_LIMIT
from gateway.resilience.deadline import enforce_deadline
from gateway.templates.expression import BadValue, Scope, expression
from gateway.templates.selectors import failure_of, record_needs, scope_needs
from gateway.values.needs import KEPT, OPENED, Needs, of_items, union
from gateway.values.partial import Decoder, PartialDecoder

_BYTES_PER_VALUE = 80
_BYTES_PER_DECIMAL = 64
_BYTES_PER_LIST = 96
_BYTES_PER_OBJECT = 192
_name = itemgetter(0)

NOTHING: Any = object()
"""No value at all, as from an empty response or a tolerated status. JSON's null is a value."""


async def read_whole(response: Response, limit: int) -> bytes:
    """Replace the response's body with all of it, decompressed."""
    if not isinstance(response.body, bytes) or len(response.body) > limit:
        await read_body(response, limit)
    elif response.context is not None:
        response.context.reserve(len(response.body))
    if b"content-encoding" in map(_name, response.headers):
        try:
            response.body = decompress(cast(bytes, response.body), response.headers, limit)
        except ValueError as error:
            raise BadBody(f"The upstream's response cannot be read: {error}.") from None
        response.headers = without(response.headers, {b"content-encoding", b"content-length"})
        if response.context is not None:
            response.context.reserve(len(response.body))
    return cast(bytes, response.body)


def memory_of(data: bytes) -> int:
    """An estimate of what the values of a JSON text take once they are decoded. Its strings' punctuation counts too."""
    size, commas = len(data), data.count(b",")
    scalars = min(_BYTES_PER_VALUE * commas, 11 * size) + _BYTES_PER_DECIMAL * min(data.count(b"."), commas)
    return size + scalars + _BYTES_PER_LIST * data.count(b"[") + _BYTES_PER_OBJECT * data.count(b"{")


def decode_within_limits(decoder: Decoder, data: bytes, context: Context | None) -> Any:
    """Decoded values take several times the memory of their text. An estimate of that is reserved first."""
    if context is not None and not decoder.is_shallow:
        context.reserve(4 * len(data) if len(data) < BUFFER_LIMIT else memory_of(data))
    return decoder.decode(data)


def decode_json(text: bytes, decoder: Decoder, context: Context) -> Any:
    """A client's text. The client chooses its shape, so even a small one is measured."""
    if not decoder.is_shallow:
        context.reserve(memory_of(text))
    try:
        return decoder.decode(text)
    except ValueError as error:
        raise unreadable(error) from None


@enforce_deadline
async def read_content(request: Request, limit: int, decoder: Decoder) -> dict[str, Any]:
    """`body` and `files`, from a client's form or JSON. The request keeps the body as it was sent."""
    if (form := await read_form(request, limit)) is not None:
        return form.values(request.context)
    text = await read_json_text(request, limit)
    return {"body": None if text is None else decode_json(text, decoder, request.context), "files": {}}


@dataclass(frozen=True, slots=True)
class PartReader:
    limit: int
    decoder: PartialDecoder
    text: bool
    """Whether a response that is not JSON, and does not claim to be, is kept as a string."""
    format: str

    async def read(self, response: Response) -> None:
        body, headers, context = response.body, response.headers, response.context
        if type(body) is bytes and len(body) <= self.limit and self.format == "json" and is_plain_json(body, headers):
            if context is not None:
                context.reserve(len(body))
            if response.status < 300:
                response.value = self.parse(body, headers, context)
            return
        body = await read_whole(response, self.limit)
        if response.status < 300:
            body = await self._as_json(body, response.headers)
            response.body, response.value = body, self.parse(body, response.headers, context)

    async def _as_json(self, body: bytes, headers: Headers) -> bytes:
        try:
            if self.format == "json":
                return as_utf8(body, headers)
            return await read_xml(body, headers, self.limit) if body.strip() else body
        except ValueError as error:
            raise BadBody(f"The upstream's response cannot be read: {error}.") from None

    def parse(self, body: bytes, headers: Headers, context: Context | None) -> Any:
        if not body or body.isspace():
            return NOTHING
        try:
            return decode_within_limits(self.decoder, body, context)
        except ValueError:
            if self.text and b"json" not in (header(headers, b"content-type") or b"").lower():
                with suppress(UnicodeDecodeError):
                    return body.decode("utf-8-sig")
            raise BadBody("The upstream's response is not JSON in UTF-8, or is nested too deep.") from None


def status_and_headers(response: Response) -> dict[str, Any]:
    """Repeated lines are joined with commas. Set-Cookie's cannot be (RFC 9110, section 5.3), so it is a list."""
    headers: dict[str, Any] = header_texts(response.headers)
    if "set-cookie" in headers:
        headers["set-cookie"] = [client_text(value) for name, value in response.headers if name == b"set-cookie"]
    return {"status": response.status, "headers": headers}


def with_body(response: Response, body: Any) -> dict[str, Any]:
    return status_and_headers(response) | {"body": body}


class Shape:
    """Picks fields of an object, or of each object in a list. With `merged`, the result must be an object."""

    def __init__(self, pick: Mapping[str, str] | None, merged: bool) -> None:
        self._pick = None if pick is None else [(name, expression(source)) for name, source in pick.items()]
        self._merged = merged
        renames = any(source.fields != (name,) for name, source in self._pick or ())
        self._nulls = None if renames else dict.fromkeys(pick or ())

    def needs(self, wanted: Needs) -> Needs:
        """What is needed of the response, given what is needed of the step's value."""
        if self._pick is None:
            return wanted | OPENED if self._merged else wanted
        picked = wanted | wanted.item
        record = union(OPENED, *(record_needs(source, picked.field(name)) for name, source in self._pick))
        item = record | of_items(wanted.item.item)  # a list inside the list is left as it is
        if self._nulls and wanted.item == KEPT:
            item = item._replace(picked=tuple(self._nulls))
        return record | of_items(item)

    def scope_needs(self, wanted: Needs) -> Needs:
        """What is needed of `$`."""
        picked = wanted | wanted.item
        return union(*(scope_needs(source, picked.field(name)) for name, source in self._pick or ()))

    def apply(self, value: Any, scope: Scope) -> Any:
        if self._merged and type(value) is not dict and value is not NOTHING:
            raise BadBody("The response is not an object, so it cannot be merged. `into` keeps any value.")
        if self._pick is None:
            return value
        if type(value) is not list:
            return self._picked(value, scope)
        is_done = dict not in set(map(type, value))  # as when the decoder has picked the fields
        return value if is_done else self._all_picked(value, scope, self._picked)

    def apply_each(self, values: list[Any], scope: Scope) -> list[Any]:
        """`apply` for each of a batch's records."""
        return values if self._pick is None else self._all_picked(values, scope, self.apply)

    def _all_picked(self, values: list[Any], scope: Scope, pick_one: Callable[[Any, Scope], Any]) -> list[Any]:
        if (nulls := self._nulls) is not None and {dict}.issuperset(map(type, values)):
            # The decoder has usually dropped the other fields, so only the order and the missing ones are left to do.
            names = list(nulls)
            if values and list(values[0]) == names and list(chain.from_iterable(values)) == names * len(values):
                return values
            records = list(map(nulls.__or__, values))
            if sum(map(len, records)) == len(nulls) * len(records):
                return records
        return [pick_one(value, scope) for value in values]

    def _picked(self, value: Any, scope: Scope) -> Any:
        if type(value) is not dict:
            return value
        picked = {}
        for name, source in self._pick or ():
            try:
                picked[name] = source.evaluate(value, scope)
            except BadValue as error:
                raise failure_of(source, error) from None
        return picked
