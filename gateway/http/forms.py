"""The one reading of a client's form, urlencoded or multipart."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from python_multipart.multipart import parse_options_header

from gateway.http.bodies import inflated, read_body
from gateway.http.charsets import client_text
from gateway.http.context import Context, Slot
from gateway.http.errors import ClientError
from gateway.http.messages import Headers, Request, header
from gateway.http.multipart import Part, Scanner, Splitter, check_charset, check_count, malformed
from gateway.http.origins import may_send_forms
from gateway.http.query import parameters
from gateway.http.reasons import FORBIDDEN
from gateway.http.spool import BLOCK, Extent, Room, Spool, Spooled, off_the_loop
from gateway.http.streams import Stream, buffer

URLENCODED, MULTIPART = b"application/x-www-form-urlencoded", b"multipart/form-data"
IN_MEMORY = 2**20
"""A larger multipart body is spooled."""
_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*+[{\["]')

UPLOADS = Slot[dict[int, tuple[dict[str, Any], Part]]](is_inherited=True)
"""Each value in `files` and its part, by the value's id, so that no JSON can pass for a file."""


@dataclass
class Form:
    parts: list[Part]
    text: bytes | None = None
    """Only if it is urlencoded."""
    is_plain: bool = True
    """Whether a multipart form starts with its boundary, and has that nowhere but between its parts."""
    converted: dict[str, Any] | None = None
    """On a route with a schema for them, the fields' converted values and defaults."""
    lists: Container[str] = ()
    """The names that the route declares as lists."""

    def fields(self) -> dict[str, Any]:
        return _by_name((part.name, client_text(_bytes_of(part))) for part in self.parts if part.filename is None)

    def values(self, context: Context) -> dict[str, Any]:
        """`body` and `files`, as templates see them. A browser sends a file with no name if none was chosen."""
        uploads = [(described(part), part) for part in self.parts if part.filename]
        UPLOADS.set(context, {id(each[0]): each for each in uploads})
        files = _by_name(((part.name, value) for value, part in uploads), self.lists)
        return {"body": self.fields() if self.converted is None else self.converted, "files": files}


@dataclass
class Intake:
    """The limits on a request's form, and what has been made of it, so that each layer need not read it again."""

    max_parts: int = 1000
    max_file: int | None = None
    room: Room = field(default_factory=Room)
    spool: Spool | None = None
    digest: bytes | None = None
    """Of a spooled body, without its boundary."""
    form: Form | None = None


INTAKE = Slot[Intake](is_inherited=True)


def _intake(context: Context) -> Intake:
    if (intake := INTAKE.get(context)) is None:
        INTAKE.set(context, intake := Intake())
    return intake


def _bytes_of(part: Part) -> bytes:
    assert isinstance(part.data, bytes)
    return part.data


def described(part: Part) -> dict[str, Any]:
    content_type = client_text(header(part.headers, b"content-type") or b"text/plain")  # RFC 7578, section 4.4
    return {"filename": part.filename, "content_type": content_type, "size": part.size}


def _by_name(pairs: Iterable[tuple[str, Any]], lists: Container[str] = ()) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 and name not in lists else values for name, values in found.items()}


def media_type(headers: Headers) -> bytes:
    return (header(headers, b"content-type") or b"").partition(b";")[0].strip().lower()


def boundary_of(headers: Headers) -> bytes | None:
    if media_type(headers) != MULTIPART:
        return None
    return parse_options_header(header(headers, b"content-type"))[1].get(b"boundary") or None


async def read_form(
    request: Request, limit: int, max_files: Mapping[str, int] | None = None, *, is_expected: bool = False
) -> Form | None:
    """None if the body is no form. The request keeps the body as it was sent.

    `limit` is for what is held in memory, and `max_files` for the files of some fields. Where a form `is_expected`,
    an empty body is one too: a browser sends that when no box is ticked.
    """
    if (kind := media_type(request.headers)) not in (URLENCODED, MULTIPART):
        return None
    intake, boundary = _intake(request.context), boundary_of(request.headers)
    if intake.form is not None:
        return intake.form
    text = None
    if not await _is_large(request, boundary):
        body = await _read_small(request, boundary, limit)
        text = body and inflated(request, body, limit)
        may_be_empty = text.startswith(b"--") if kind == MULTIPART else is_expected and not text
        if _AS_JSON.match(text) or not (b"=" in text or may_be_empty):  # `curl -d` labels JSON as a form
            return None
        request.context.reserve(2 * len(text))
    if not may_send_forms(request):
        raise ClientError(FORBIDDEN, "A page on another origin cannot send a form here.")
    check_charset(request.headers)
    if kind == URLENCODED and text is not None:
        check_count(text.count(b"&") + 1, intake.max_parts)
        fields = [(name, value.encode(errors="surrogateescape")) for name, value, sent in parameters(text) if sent]
        intake.form = Form([Part(name, None, [], data) for name, data in fields], text)
    elif boundary is None:
        raise malformed("its Content-Type has no boundary")
    else:
        own = max_files or {}
        splitter = Splitter(boundary, intake.max_parts, limit, lambda name: own.get(name, intake.max_file))
        await (_split_spooled(request, splitter) if text is None else _split(text, splitter))
        intake.form = Form(splitter.parts, is_plain=splitter.is_plain)
    return intake.form


async def read_or_digest(request: Request, limit: int) -> tuple[bytes, bytes | None]:
    """The whole body and None. For a large multipart body, which it spools, no bytes and the digest."""
    boundary = boundary_of(request.headers)
    if boundary is None or not await _is_large(request, boundary):
        return await _read_small(request, boundary, limit), None
    return b"", _intake(request.context).digest or await _scan(request, Scanner(boundary))


async def _is_large(request: Request, boundary: bytes | None) -> bool:
    """Whether it is a multipart body to spool. It reads a small one. A compressed one is only inflated in memory."""
    if boundary is None or not isinstance(request.body, Stream) or header(request.headers, b"content-encoding"):
        return False
    request.body = await buffer(request.body, IN_MEMORY, reserve=request.context.reserve)
    return isinstance(request.body, Stream)


async def _read_small(request: Request, boundary: bytes | None, limit: int) -> bytes:
    """The limit is not for files."""
    return request.body if boundary and isinstance(request.body, bytes) else await read_body(request, limit)


async def _split(text: bytes, splitter: Splitter) -> None:
    splitter.feed(text)
    splitter.finish()
    for part in splitter.parts:
        if part.filename:
            part.data = text[part.end - part.size : part.end]


async def _split_spooled(request: Request, splitter: Splitter) -> None:
    digest, spool = await _scan(request, splitter), _intake(request.context).spool
    assert spool is not None
    for index, part in enumerate(splitter.parts):
        if part.filename:
            part.data = Extent(spool, part.end - part.size, part.size, b"%b%d" % (digest, index))


async def _scan(request: Request, scanner: Scanner) -> bytes:
    """Show the scanner the whole body, and spool it if that is not yet done. Returns its digest."""
    body, intake, spool = request.body, _intake(request.context), None
    assert isinstance(body, Stream)
    if isinstance(body, Spooled):
        body = body.copy()
    else:
        spool = intake.spool = Spool(intake.room)
    try:
        if spool is not None:
            spool.check_room(body.length or 0)
        request.context.reserve(4 * BLOCK)
        while chunk := await body.read():
            held = scanner.held
            await off_the_loop(scanner.feed, chunk)
            request.context.reserve(2 * (scanner.held - held))
            if spool is not None:
                await spool.append(chunk)
    finally:
        body.close()
    intake.digest = digest = scanner.finish()
    if spool is not None:
        request.body = Spooled([Extent(spool, 0, spool.size, digest)], digest + scanner.delimiter)
    return digest
