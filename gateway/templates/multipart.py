"""A multipart form that a step sends, with the client's files in it."""

import re
from collections.abc import Collection, Iterator, Mapping
from hashlib import sha256
from typing import Any, TypeAlias

from gateway.http.charsets import wire_bytes
from gateway.http.errors import BadBody, ClientError
from gateway.http.forms import MULTIPART
from gateway.http.multipart import Part
from gateway.http.reasons import BAD_REQUEST
from gateway.http.spool import Extent, Spooled
from gateway.templates.bodies import BodyTemplate
from gateway.templates.expression import Expression, Scope
from gateway.templates.fields import UnusableName, fields_of
from gateway.templates.template import Template, expressions_in, split
from gateway.values import as_text
from gateway.values.needs import DECODED

UPLOADS = "uploads()"
"""The name under which it is given the request's `forms.UPLOADS`."""

_Uploads: TypeAlias = Mapping[int, tuple[Any, Part]]
_UNQUOTABLE = re.compile(rb'["\\\x00-\x1f\x7f]')


def multipart_body(source: Mapping[str, Any], json_parts: Collection[str] = ()) -> BodyTemplate:
    """A list or an object in one of `json_parts` is sent as JSON, and in any other as nested fields."""
    template = Template(source)
    as_json = {name for name, value in source.items() if _is_json(value)}

    def parts_of(name: str, value: Any, uploads: _Uploads) -> Iterator[tuple[bytes, bytes | Extent]]:
        items = value if isinstance(value, list) else [value]
        if name in json_parts and isinstance(value, dict | list) and not any(id(each) in uploads for each in items):
            yield _part(name, value, uploads, is_json=True)
            return
        for field, each in fields_of(name, value, lambda each: id(each) in uploads):
            if each is not None:
                yield _part(field, each, uploads, is_json=name in as_json)

    def render(scope: Scope) -> bytes | Spooled:
        try:
            parts = [
                part for name, value in template.render(scope).items() for part in parts_of(name, value, scope[UPLOADS])
            ]
        except UnusableName:
            problem = "A key that is empty or holds a bracket cannot name a form's field."
            is_clients = any(each.from_client for each in expressions_in(source))
            raise ClientError(BAD_REQUEST, problem) if is_clients else BadBody(problem) from None
        # No part can hold its own digest, and equal forms stay equal for a cache or a retry.
        digest = sha256()
        for head, data in parts:
            digest.update(head)
            digest.update(data if isinstance(data, bytes) else data.identity)
        delimiter = b"--" + digest.hexdigest()[:40].encode()
        pieces = [piece for head, data in parts for piece in (delimiter, head, data, b"\r\n")]
        pieces += [delimiter, b"--\r\n"]
        held = [piece for piece in pieces if isinstance(piece, bytes)]
        return b"".join(held) if len(held) == len(pieces) else Spooled(pieces, delimiter)

    return BodyTemplate(MULTIPART, render, template.reads, lambda: template.needs(DECODED))


def content_type_of(body: bytes | Spooled) -> bytes:
    return MULTIPART + b"; boundary=" + (body if isinstance(body, bytes) else body.identity)[2:42]


def _is_json(source: Any) -> bool:
    parts = split(source) if isinstance(source, str) else ()
    tree = parts[0].tree if len(parts) == 1 and isinstance(parts[0], Expression) else None
    return tree is not None and tree.kind == "call" and tree.value.name == "to_json"


def _part(name: str, value: Any, uploads: _Uploads, is_json: bool) -> tuple[bytes, bytes | Extent]:
    head = b"\r\nContent-Disposition: form-data; name=" + _quoted(name)
    if id(value) in uploads:
        kind = re.sub(rb"[\x00-\x1f\x7f]", b"", wire_bytes(value["content_type"]))
        head += b"; filename=" + _quoted(value["filename"]) + b"\r\nContent-Type: " + kind
        return head + b"\r\n\r\n", uploads[id(value)][1].data
    if is_json:
        head += b"\r\nContent-Type: application/json"
    return head + b"\r\n\r\n", wire_bytes(as_text(value))


def _quoted(text: str) -> bytes:
    return b'"' + _UNQUOTABLE.sub(lambda found: b"%%%02X" % found[0][0], wire_bytes(text)) + b'"'
