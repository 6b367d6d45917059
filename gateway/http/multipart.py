"""Splits a multipart form as its bytes arrive. It holds the fields, and of each file only its place in the body."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gateway.http.charsets import charset_of, client_text
from gateway.http.errors import ClientError
from gateway.http.messages import Headers, header
from gateway.http.reasons import BAD_REQUEST, TOO_LARGE, UNSUPPORTED_MEDIA_TYPE
from gateway.http.spool import Extent

MAX_PARAMETERS = 32
"""Of one part. They are slow to parse, and a small form is parsed on the event loop."""


@dataclass(slots=True)
class Part:
    name: str
    filename: str | None
    headers: Headers
    data: bytes | Extent = b""
    size: int = 0
    end: int = 0
    """Where its data ends in the body."""


def check_count(count: int, limit: int) -> None:
    if count > limit:
        raise ClientError(TOO_LARGE, f"The form has more than {limit} fields.")


def check_charset(headers: Headers) -> None:
    if charset_of(headers) not in (None, "utf-8", "ascii"):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "A form must be sent as UTF-8.")


def malformed(problem: str) -> ClientError:
    return ClientError(BAD_REQUEST, f"The body cannot be read as a form: {problem}.")


class Scanner:
    """Hashes a body without its boundary, since a client picks a new one each time that it sends a form."""

    def __init__(self, boundary: bytes) -> None:
        self.delimiter = b"--" + boundary
        self.held = 0
        """The bytes that it keeps."""
        self._hash, self._tail = sha256(), b""

    def feed(self, chunk: bytes) -> None:
        *pieces, last = (self._tail + chunk).split(self.delimiter)
        for piece in pieces:
            self._text(piece)
            self._delimit()
        sure = max(0, len(last) - len(self.delimiter) + 1)  # the rest may be the start of a delimiter
        self._text(last[:sure])
        self._tail = last[sure:]

    def finish(self) -> bytes:
        """Returns the digest."""
        self._text(self._tail)
        return self._hash.digest()

    def _text(self, text: bytes) -> None:
        self._hash.update(text)

    def _delimit(self) -> None:
        self._hash.update(b"--\0")


class Splitter(Scanner):
    def __init__(self, boundary: bytes, max_parts: int, max_held: int, max_file: Callable[[str], int | None]) -> None:
        """`max_file` gives the most bytes for a file of this field."""
        super().__init__(boundary)
        self._max_parts, self._max_held, self._max_file = max_parts, max_held, max_file
        self.parts: list[Part] = []
        self._headers: Headers = []
        self._name, self._value, self._data = bytearray(), bytearray(), bytearray()
        self._max_size: int | None = None
        self._at = self._delimiters = self._line_end = 0
        self._last = b""
        self._has_preamble = self._is_whole = False
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._hold(self._name, data[start:end]),
                    "on_header_value": lambda data, start, end: self._hold(self._value, data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_data,
                    "on_part_data": self._add_data,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError:
            raise malformed("its boundary is too long") from None

    @property
    def is_plain(self) -> bool:
        """Whether it starts with its boundary, and has that nowhere but between its parts."""
        return not self._has_preamble and self._delimiters == len(self.parts) + 1

    def finish(self) -> bytes:
        digest = super().finish()
        if not self._is_whole:
            raise malformed("its last boundary is missing")
        return digest

    def _text(self, text: bytes) -> None:
        super()._text(text)
        self._parse(text)

    def _delimit(self) -> None:
        super()._delimit()
        check_count(self._delimiters, self._max_parts)
        self._has_preamble |= self._at > 0 and not self._delimiters
        self._delimiters += 1
        if self._last == b"\r\n":  # the parser does not say where a part ends
            self._line_end = self._at - 2
        self._parse(self.delimiter)

    def _parse(self, text: bytes) -> None:
        self._at, self._last = self._at + len(text), (self._last + text[-2:])[-2:]
        try:
            self._parser.write(text)
        except FormParserError:
            raise malformed("its parts are malformed") from None

    def _hold(self, kept: bytearray, data: bytes) -> None:
        self.held += len(data)
        if self.held > self._max_held:
            raise ClientError(TOO_LARGE, f"The form's fields are larger than {self._max_held} bytes.")
        kept += data

    def _end_header(self) -> None:
        self._headers.append((bytes(self._name).lower(), bytes(self._value).strip()))
        self._name, self._value = bytearray(), bytearray()

    def _begin_data(self) -> None:
        self.parts.append(part := _part(self._headers))
        self._headers, self._max_size = [], self._max_file(part.name)

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        part = self.parts[-1]
        part.size += end - start
        if part.filename is None:
            self._hold(self._data, data[start:end])
        elif part.size and not part.filename:
            raise malformed("a file has no filename")
        elif self._max_size is not None and part.size > self._max_size:
            raise ClientError(TOO_LARGE, f"A file is larger than {self._max_size} bytes.")

    def _end_part(self) -> None:
        part = self.parts[-1]
        part.data, part.end, self._data = bytes(self._data), self._line_end, bytearray()

    def _end(self) -> None:
        self._is_whole = True


def _part(headers: Headers) -> Part:
    disposition = header(headers, b"content-disposition") or b""
    if disposition.count(b";") > MAX_PARAMETERS:
        raise malformed("a part's Content-Disposition has too many parameters")
    kind, options = parse_options_header(disposition)
    if kind != b"form-data" or b"name" not in options:
        raise malformed("a part has no name")
    if (header(headers, b"content-transfer-encoding") or b"binary").lower() not in (b"binary", b"8bit", b"7bit"):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "A form's parts must have no Content-Transfer-Encoding.")
    if (filename := options.get(b"filename")) is None:
        check_charset(headers)
    return Part(client_text(options[b"name"]), None if filename is None else client_text(filename), headers)
