"""Templates that give a request's body: JSON, a form, or text."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from xml.sax.saxutils import escape as escape_xml

from gateway.http.charsets import declared_bytes
from gateway.http.errors import BadBody, ClientError
from gateway.http.reasons import BAD_REQUEST
from gateway.http.spool import Spooled
from gateway.openapi.styles import Styles
from gateway.templates.expression import Expression, Scope
from gateway.templates.needs import Read
from gateway.templates.template import Template, reads_of, split, text_needs
from gateway.templates.url import UrlTemplate, escape
from gateway.values import as_text, encode
from gateway.values.needs import Needs

JSON = b"application/json"
FORM = b"application/x-www-form-urlencoded"
TEXT = b"text/plain; charset=utf-8"

_ESCAPES: dict[str, Callable[[str], str]] = {
    "xml": partial(escape_xml, entities={'"': "&quot;", "'": "&apos;"}),
    "urlencoded": escape,
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
}
"""By a word in the Content-Type."""


@dataclass(frozen=True, slots=True)
class BodyTemplate:
    content_type: bytes
    render: Callable[[Scope], bytes | Spooled]
    reads: set[Read]
    needs: Callable[[], Needs]


def json_body(source: Any) -> BodyTemplate:
    template = Template(source)
    return BodyTemplate(JSON, lambda scope: encode(template.render(scope)), template.reads, template.needs)


def form_body(source: Mapping[str, Any] | str, styles: Styles | None = None) -> BodyTemplate:
    """A form is written and escaped as a query is."""
    query = UrlTemplate("/", source, is_form=True, styles=styles)
    return BodyTemplate(FORM, lambda scope: query.render(scope)[1], query.reads, query.needs)


def text_body(source: str, content_type: str) -> BodyTemplate:
    """A value inside other text is escaped for the content type, so that a client's text cannot add markup."""
    parts = split(source)
    kinds = [kind for kind in _ESCAPES if kind in content_type.lower() and len(parts) > 1]
    escaped = _ESCAPES[kinds[0]] if kinds else str

    def text(part: Expression, scope: Scope) -> str:
        return "" if (value := part.evaluate(scope)) is None else escaped(as_text(value))

    labels = [(b"content-type", content_type.encode() or TEXT)]
    errors = "xmlcharrefreplace" if kinds == ["xml"] else "strict"

    def render(scope: Scope) -> bytes:
        whole = "".join([part if isinstance(part, str) else text(part, scope) for part in parts])
        try:
            return declared_bytes(whole, labels, errors)
        except ValueError:
            problem = "The text to send has a character that its charset lacks."
            is_clients = any(isinstance(part, Expression) and part.from_client for part in parts)
            raise ClientError(BAD_REQUEST, problem) if is_clients else BadBody(problem) from None

    return BodyTemplate(TEXT, render, reads_of(parts), partial(text_needs, parts))
