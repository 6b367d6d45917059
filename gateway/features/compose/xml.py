"""An XML response as JSON: an attribute is `@name`, text beside one is `#text`, and a repeated element is a list.

It is parsed in slices on the event loop, and not in a thread. So other requests go on, shedding sees its cost, and the
work ends when the call is cancelled.
"""

import asyncio
from collections.abc import Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from msgspec import Raw

from gateway.http.charsets import as_utf8
from gateway.http.messages import Headers
from gateway.values.codec import MAX_DEPTH, encode

MAX_TAG = 2**20
"""Bytes in one tag or comment, which expat reads again from its start with each slice."""
MAX_NAMES = 50_000
"""Different names of elements and attributes. Each takes some hundred bytes, and an object is encoded in one turn."""
MAX_DECLARED_ATTRIBUTES = 100
"""In a DTD. expat goes through them for each element."""

_SLICE = 1024
_TURN = 16 * 1024
"""The bytes read, or made, in one turn of the event loop."""
_LARGE = 64 * 1024


async def read_xml(body: bytes, headers: Headers, limit: int) -> bytes:
    """Raises ValueError for what is not XML, or is larger than `limit` bytes as JSON."""
    converter = _Converter(limit)
    for _ in converter.turns(body, headers):
        await asyncio.sleep(0)
    return converter.json()


def xml_to_json(body: bytes, headers: Headers, limit: int = 10 * 2**20) -> bytes:
    """`read_xml`, for a caller that cannot wait."""
    converter = _Converter(limit)
    for _ in converter.turns(body, headers):
        pass
    return converter.json()


class _Element:
    """An element that is still open. Its small children are kept as JSON, which takes far less memory than values."""

    __slots__ = ("attributes", "children", "repeated", "start", "text")

    def __init__(self, attributes: dict[str, str], start: int) -> None:
        self.attributes = attributes
        self.start = start
        self.text: list[str] = []
        self.children: dict[str, list[Any]] = {}
        self.repeated: set[str] = set()

    def add(self, name: str, child: Any, is_large: bool) -> None:
        """A large child stays a value, or each of its ancestors would copy it."""
        members = self.children.setdefault(name, [])
        if members:
            self.repeated.add(name)
        if is_large:
            members.append(child)
        elif members and type(members[-1]) is bytearray:
            members[-1] += b"," + encode(child)
        else:
            members.append(bytearray(encode(child)))

    def value(self) -> Any:
        text = "".join(self.text).strip()
        if not self.attributes and not self.children:
            return text or None
        fields: dict[str, Any] = {"@" + name: value for name, value in self.attributes.items()}
        for name, members in self.children.items():
            values = [Raw(each) if type(each) is bytearray else each for each in members]
            fields[name] = values if name in self.repeated else values[0]
        if text:
            fields["#text"] = text
        return fields


class _Converter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        """At most the size of the JSON so far, but for white space. A DTD's defaults can make it far exceed the XML."""
        self._declared = 0
        self._open = [_Element({}, 0)]

    def turns(self, body: bytes, headers: Headers) -> Iterator[None]:
        """Parses the document, and yields whenever others should have a turn."""
        parser = expat.ParserCreate("utf-8")
        body = as_utf8(body, headers)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler, parser.AttlistDeclHandler = self._entity, self._declare_attribute
        fed = unparsed = turn_began = 0
        try:
            while fed < len(body):
                piece = body[fed : fed + max(_SLICE, min(unparsed, _TURN))]
                parser.Parse(piece, False)
                fed += len(piece)
                if (unparsed := fed - parser.CurrentByteIndex) > MAX_TAG:
                    raise ValueError(f"its XML has a tag or a comment of over {MAX_TAG} bytes")
                if len(parser.intern) > MAX_NAMES:
                    raise ValueError(f"its XML has over {MAX_NAMES} different names")
                if fed + self._size - turn_began > _TURN:
                    turn_began = fed + self._size
                    yield
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError):
            raise ValueError("it is not well-formed XML") from None

    def json(self) -> bytes:
        data = encode(self._open[0].value())
        if len(data) > self._limit:
            self._too_large()
        return data

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_DEPTH:
            raise ValueError("its XML is nested too deep")
        self._open.append(_Element(attributes, self._size))
        self._size += 3 if name in self._open[-2].children else 3 + len(name)
        for key, value in attributes.items():
            self._size += len(key) + len(value) + 7
        if self._size > self._limit:
            self._too_large()

    def _text(self, text: str) -> None:
        self._open[-1].text.append(text)
        self._size += len(text)

    def _end(self, name: str) -> None:
        element = self._open.pop()
        self._open[-1].add(name, element.value(), is_large=self._size - element.start > _LARGE)

    def _declare_attribute(self, *_: object) -> None:
        self._declared += 1
        if self._declared > MAX_DECLARED_ATTRIBUTES:
            raise ValueError(f"its XML declares over {MAX_DECLARED_ATTRIBUTES} attributes")

    def _entity(self, *_: object) -> NoReturn:
        raise ValueError("its XML declares entities, which can expand without bound")

    def _too_large(self) -> NoReturn:
        raise ValueError(f"its XML is larger than {self._limit} bytes as JSON")
