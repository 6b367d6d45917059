"""`compress`: gzip or brotli for the clients that accept one.

A compressed body is another representation, so its ETag gets a suffix. The suffix is taken off a request's conditions,
so upstreams and the cache see only their own tags. A weak tag would be simpler, but never satisfies If-Match.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import DRILL
from gateway.features.compress.codings import ENCODERS, Choice, CompressedStream, compress, negotiate
from gateway.features.compress.config import CompressConfig
from gateway.http.messages import Handler, Headers, Request, Response, header, tokens, without
from gateway.http.writing import SLICE_SIZE
from gateway.model.plan import EdgeLayer
from gateway.telemetry.counters import Counter

COMPRESSED = Counter(
    "gateway_compressed_responses",
    "Responses by coding, and those skipped for lack of an encoder.",
    ("route", "result"),
)
MAX_STREAMS = 128
"""The large or streamed bodies that one process compresses at once. Each encoder takes up to 2 MB."""

_COMPRESSIBLE = re.compile(
    # Server-sent events are small, and would hold an encoder for hours.
    rb"(text/(?!event-stream)[^;\s]+|[^;\s]+\+(json|xml|yaml)|font/(ttf|otf)"
    rb"|application/(x-)?(json|ndjson|jsonl|json-seq|xml|yaml|javascript|wasm))\s*(;|$)",
    re.IGNORECASE,
)
_OF_THE_ORIGINAL = frozenset(b"content-length accept-ranges content-md5 content-digest repr-digest digest".split())
_THE_REST = re.compile(rb"bytes=\s*0*[1-9]\d*-", re.IGNORECASE)
_CONDITIONS = frozenset({b"if-match", b"if-none-match"})


class CompressLayer(EdgeLayer[CompressConfig]):
    key = "compress"
    off_in = DRILL  # a drill reads the bodies
    metrics = (COMPRESSED,)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        compressor = _Compressor(self.settings.min_size, build)

        async def compressed(request: Request) -> Response:
            if request.websocket:
                return await inner(request)
            choice = negotiate(header(request.headers, b"accept-encoding"))
            if _resumes_compressed(request):
                request = _for_the_whole(request)
            response = await inner(_with_original_tags(request, choice))
            if response.status == 206 and choice is not None and _may_resume_compressed(request, response):
                response.close()
                response = await inner(_with_original_tags(_for_the_whole(request), choice))
            content_type = header(response.headers, b"content-type")
            if _COMPRESSIBLE.match(content_type) if content_type else response.status == 304:
                response.headers = _varying(response.headers)
                if choice is not None:
                    compressor.apply(request, response, choice)
            return response

        return compressed


class _Compressor:
    def __init__(self, min_size: int, build: Build) -> None:
        self._min_size = min_size
        self._count: Callable[[str, str], None] = build.counter(COMPRESSED)
        self._streams: set[int] = build.keep("compressed streams", set)

    def apply(self, request: Request, response: Response, choice: Choice) -> None:
        coding, body = choice.coding, response.body
        if response.status == 304:
            return _confirm_tag(request, response, coding)
        length = _length(request, response)
        is_small = length is not None and length < (1 if choice.is_required else self._min_size)
        if is_small or not _may_transform(request, response):
            return None
        headers = [*_tagged(without(response.headers, _OF_THE_ORIGINAL), coding), (b"content-encoding", coding)]
        if isinstance(body, bytes) and 0 < len(body) <= SLICE_SIZE:
            response.body = compress(body, coding)
            headers.append((b"content-length", b"%d" % len(response.body)))
        elif request.method != "HEAD":
            if len(self._streams) >= MAX_STREAMS:
                return self._count(request.context.route, "skipped")
            response.body = stream = CompressedStream(body, coding)
            self._streams.add(key := id(stream))
            stream.when_closed(lambda: self._streams.discard(key))
        else:  # the length is not known, and the server must not take it from this body
            response.close()
            response.body = b""
        response.headers = headers
        return self._count(request.context.route, coding.decode())


def _length(request: Request, response: Response) -> int | None:
    body = response.body
    if request.method == "HEAD" and not (body if isinstance(body, bytes) else body.length):
        declared = header(response.headers, b"content-length") or b""
        return int(declared) if declared.isdigit() and len(declared) <= 20 else None
    return len(body) if isinstance(body, bytes) else body.length


def _may_transform(request: Request, response: Response) -> bool:
    is_whole = response.status not in (204, 205, 206) and header(response.headers, b"content-range") is None
    return is_whole and not _keeps_its_coding(request, response)


def _keeps_its_coding(request: Request, response: Response) -> bool:
    directives = tokens(header(response.headers + request.headers, b"cache-control"))
    return b"no-transform" in directives or header(response.headers, b"content-encoding") is not None


def _resumes_compressed(request: Request) -> bool:
    """Whether it asks for a range of a body that we compressed. A range is of the original, so it would not fit."""
    if request.method != "GET" or header(request.headers, b"range") is None:
        return False
    tags = [value for name, value in request.headers if name in (b"if-range", b"if-match")]
    return any(_suffix(coding) in each for each in tags for coding in ENCODERS)


def _may_resume_compressed(request: Request, partial: Response) -> bool:
    """Whether the client may hold the start of a body that we compressed. A date, unlike a tag, fits every coding."""
    conditions = (header(request.headers, name) for name in (b"if-range", b"if-match", b"if-unmodified-since"))
    given = [each for each in conditions if each and each != b"*"]
    if given:
        may_resume = not any(each.endswith(b'"') for each in given)
    else:  # a range with an end is a reader's, who wants those bytes of the original
        may_resume = _THE_REST.fullmatch(header(request.headers, b"range") or b"") is not None
    if request.method != "GET" or not may_resume or _keeps_its_coding(request, partial):
        return False
    content_type = header(partial.headers, b"content-type")
    is_type_unknown = not content_type or content_type.lower().startswith(b"multipart/byteranges")
    return is_type_unknown or _COMPRESSIBLE.match(content_type or b"") is not None


def _for_the_whole(request: Request) -> Request:
    body = request.body if request.replayable else None  # that of a GET has no meaning (RFC 9110, section 9.3.1)
    return replace(request, headers=without(request.headers, {b"range", b"if-range"}), body=body)


def _varying(headers: Headers) -> Headers:
    vary = header(headers, b"vary")
    if not vary:
        return [*headers, (b"vary", b"Accept-Encoding")]
    if {b"*", b"accept-encoding"}.intersection(tokens(vary)):
        return headers
    return [*without(headers, {b"vary"}), (b"vary", vary + b", Accept-Encoding")]


def _suffix(coding: bytes) -> bytes:
    """With the closing quote. Apache's is `-gzip`, and a tag of its own must not be taken for one of ours."""
    return b'-gw-%b"' % coding


def _tagged(headers: Headers, coding: bytes) -> Headers:
    """A tag that lacks its quotes cannot take a suffix, and is dropped."""
    tags = [(name, tag[:-1] + _suffix(coding)) for name, tag in headers if name == b"etag" and tag.endswith(b'"')]
    return without(headers, {b"etag"}) + tags


def _confirm_tag(request: Request, not_modified: Response, coding: bytes) -> None:
    """A 304 names the representation that the client has."""
    headers = _tagged(not_modified.headers, coding)
    tag = header(headers, b"etag")
    if tag and tag.removeprefix(b"W/") in (header(request.headers, b"if-none-match") or b""):
        not_modified.headers = without(headers, _OF_THE_ORIGINAL)


def _with_original_tags(request: Request, choice: Choice | None) -> Request:
    def original(name: bytes, tags: bytes) -> bytes:
        # A shared cache may list a copy in a coding that this client does not take. A 304 must not select that one.
        selects = name == b"if-none-match" and request.method in ("GET", "HEAD")
        for coding in ENCODERS:
            if not selects or (choice is not None and coding == choice.coding):
                tags = tags.replace(_suffix(coding), b'"')
        return tags

    if not any(name in _CONDITIONS for name, _ in request.headers):
        return request
    headers = [(name, original(name, value) if name in _CONDITIONS else value) for name, value in request.headers]
    return replace(request, headers=headers)
