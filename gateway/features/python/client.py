"""Calling a configured upstream from Python, through its policies."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast
from urllib.parse import quote, unquote_to_bytes, urlencode

from gateway.features.compose.call import call_headers
from gateway.features.compose.parts import read_whole
from gateway.features.compose.xml import read_xml, xml_to_json
from gateway.http.charsets import as_utf8, header_texts
from gateway.http.context import Context
from gateway.http.errors import FAILURES, GatewayError, UpstreamError, kind_of
from gateway.http.messages import TOKEN, Handler, Headers, Request, Response, with_fields
from gateway.http.paths import has_dot_segment
from gateway.http.reasons import GENERAL_REASONS, Reason
from gateway.http.reuse import note_part, reuse_of
from gateway.resilience.policy import discard
from gateway.templates.bodies import FORM, JSON, TEXT
from gateway.templates.fields import fields_of
from gateway.values import encode
from gateway.values.needs import DECODED
from gateway.values.partial import ResponseDecoder

_DECODER = ResponseDecoder(lambda: DECODED)


class UpstreamFailure(UpstreamError):
    """A call timed out, lost its connection, got a 5xx or was refused by a policy. `reason` says which."""

    def __init__(self, upstream: str, reason: str | Reason, detail: str = "") -> None:
        self.kind = {each.name: each for each in GENERAL_REASONS}[reason] if isinstance(reason, str) else reason
        super().__init__(detail or self.kind.detail)
        self.upstream = upstream


@dataclass(frozen=True)
class Answer:
    """An upstream's response, whole and decompressed. Header names are in lower case, and repeated lines are joined."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    cookies: tuple[str, ...] = ()
    """Each Set-Cookie line."""
    format: Literal["json", "xml"] = "json"

    def json(self) -> Any:
        """The body as JSON, or with `format="xml"` converted from XML. Raises ValueError if it is not."""
        headers = [(b"content-type", self.headers.get("content-type", "").encode())]
        return _DECODER.decode((xml_to_json if self.format == "xml" else as_utf8)(self.body, headers))


@dataclass(frozen=True)
class _ConvertedAnswer(Answer):
    """Its XML was converted beforehand, in turns with other requests, which `json` cannot take."""

    converted: bytes | ValueError = b""

    def json(self) -> Any:
        if isinstance(self.converted, ValueError):
            raise self.converted
        return _DECODER.decode(self.converted)


@dataclass(frozen=True)
class Client:
    upstreams: Callable[[str], Handler]
    limit: int
    context: Context
    forwarded: Headers

    async def call(
        self,
        upstream: str,
        path: str,
        *,
        method: str = "GET",
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        content: str | bytes | None = None,
        format: Literal["json", "xml"] = "json",
    ) -> Answer:
        """Call `path` on the upstream of that name. A 4xx is an Answer, and a failure raises UpstreamFailure.

        What cannot stand in a path is escaped, `?` included, and a dot segment is a ValueError.
        """
        if not path.startswith("/") or has_dot_segment(unquote_to_bytes(path)):
            raise ValueError("a path starts with / and has no dot segment")
        if not re.fullmatch(TOKEN, method):
            raise ValueError(f"{method!r} is not a method")
        content_type, body = _body(json, form, content)
        sent = with_fields(call_headers(self.forwarded, format, content_type), headers or {})
        if body is None and method.upper() in ("POST", "PUT", "PATCH"):
            body = b""
        target = quote(path, safe="/%:@!$&'()*+,;=").encode(), _encoded(query or {})
        request = Request(method.upper(), *target, sent, body, self.context, reader=self._read)
        try:
            response = await self.upstreams(upstream)(request)
        except FAILURES as error:
            discard(error)
            detail = error.detail if isinstance(error, GatewayError) else ""
            raise UpstreamFailure(upstream, kind_of(error), detail) from None
        note_part(self.context, reuse_of(response.headers))
        fields = header_texts(response.headers, lambda value: value.decode("latin-1"))
        cookies = tuple(value.decode("latin-1") for name, value in response.headers if name == b"set-cookie")
        data = cast(bytes, response.body)
        if format == "xml":
            converted = await self._converted(data, response.headers)
            return _ConvertedAnswer(response.status, fields, data, cookies, format, converted)
        return Answer(response.status, fields, data, cookies, format)

    async def _converted(self, xml: bytes, headers: Headers) -> bytes | ValueError:
        try:
            return await read_xml(xml, headers, self.limit)
        except ValueError as error:
            return ValueError(str(error))  # without the traceback, which holds the parser

    async def _read(self, response: Response) -> None:
        await read_whole(response, self.limit)


def _encoded(fields: Mapping[str, Any]) -> bytes:
    pairs = [pair for name, value in fields.items() for pair in fields_of(str(name), value)]
    return urlencode(pairs, doseq=True).encode()


def _body(json: Any, form: Mapping[str, Any] | None, content: str | bytes | None) -> tuple[bytes | None, bytes | None]:
    """The content type and the bytes."""
    if sum(given is not None for given in (json, form, content)) > 1:
        raise ValueError("a call takes only one of json, form and content")
    if form is not None:
        return FORM, _encoded(form)
    if content is not None:
        return (TEXT, content.encode()) if isinstance(content, str) else (b"application/octet-stream", content)
    return (None, None) if json is None else (JSON, encode(json))
