"""Refuses a form or cookies in which an upstream could find other values than a condition does."""

import re
from collections import Counter
from urllib.parse import unquote

from gateway.features.request.ambiguity import QueryCheck
from gateway.http.charsets import client_text
from gateway.http.errors import ClientError
from gateway.http.forms import Form
from gateway.http.messages import Request, header
from gateway.http.multipart import Part
from gateway.http.query import query_values
from gateway.http.reasons import BAD_REQUEST, UNSUPPORTED_MEDIA_TYPE
from gateway.values.names import Names

_CHARSET = rb'(; ?charset=(utf-8|"utf-8"))?'
_FORM_TYPE = re.compile(
    rb"application/x-www-form-urlencoded%b|multipart/form-data%b"
    rb"""; ?boundary=(?!.*(json|urlencoded|boundary=))([\w'+.-]+|"[\w'+./=:-]+")%b""" % ((_CHARSET,) * 3),
    re.IGNORECASE,
)
_DISPOSITION = re.compile(rb'form-data; ?name=("[^"\\;%\r\n]+"|[\w.-]+)(; ?filename=("[^"\\\r\n]*"|[\w.-]+))?')
_SECOND_NAME = re.compile(rb";\s*name\*?\s*=", re.IGNORECASE)
_PART_HEADERS = {b"content-disposition", b"content-type", b"content-length", b"content-transfer-encoding"}
_OTHER_FORMAT = re.compile(rb"[{<\x00-\x1f]")
"""Browsers escape these. With them, a form could also be JSON or XML to a server that ignores its type."""
_COOKIE_NAME = re.compile(r'(?<![^;,\s"])([^;,\s"=]++)\s*+(?:=|(?=;|$))')
"""Some servers also start a cookie after a comma or a space."""


def _refusal(problem: str) -> ClientError:
    return ClientError(BAD_REQUEST, f"The {problem}.")


def check_framing(request: Request, form: Form) -> None:
    """Only the spelling that browsers and HTTP libraries use is read alike by every server."""
    if not _FORM_TYPE.fullmatch(header(request.headers, b"content-type") or b""):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "The form's Content-Type has unusual parameters.")
    charsets = (part.data for part in form.parts if part.name == "_charset_")
    if not all(isinstance(each, bytes) and each.lower() == b"utf-8" for each in charsets):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "A form must be sent as UTF-8.")
    if form.text is not None:
        if _OTHER_FORMAT.search(form.text):
            raise _refusal("form has a `{`, a `<` or a control character that is not escaped")
        return
    if not form.is_plain:
        raise _refusal("form has text before its first boundary, or a boundary in another place")
    if not all(map(_is_plain, form.parts)):
        raise _refusal("form has a part with unusual headers")


def _is_plain(part: Part) -> bool:
    headers = dict(part.headers)
    disposition = headers[b"content-disposition"]
    return (
        len(headers) == len(part.headers)
        and headers.keys() <= _PART_HEADERS
        and _DISPOSITION.fullmatch(disposition) is not None
        and len(_SECOND_NAME.findall(disposition)) == 1
        and not headers.get(b"content-type", b"").lower().startswith(b"multipart/")
    )


class FormCheck:
    """For what a condition reads of a form's fields, or else of its files."""

    def __init__(self, names: Names, *, of_files: bool) -> None:
        self._names, self._spelling, self._of_files = names, QueryCheck(names), of_files

    def check(self, request: Request, form: Form) -> None:
        if form.text is not None and b";" in form.text:
            raise _refusal("form has a `;`. Write `&` to separate, or else `%3B`")
        seen = set()
        for part in form.parts:
            meant = self._meant(part.name)
            if meant is not None and part.name not in self._names.named:
                raise _refusal(f"form spells {meant!r} in another way")
            if meant is not None and (part.filename is not None) != self._of_files:
                raise _refusal(f"form's {meant!r} must be {'a file' if self._of_files else 'text'}")
            if part.name in seen and part.name not in form.lists and (meant is not None or self._names.reads_all):
                raise _refusal(f"form has {repr(meant) if meant else 'a field'} twice")
            seen.add(part.name)
        for name in query_values(request.query.replace(b";", b"&")):  # servlets, Rails and PHP merge the two
            if (meant := self._meant(name)) is not None:
                raise _refusal(f"query has {meant!r}, which belongs in the form")

    def _meant(self, name: str) -> str | None:
        """Spring and ASP.NET read `a.b` as a field of `a`."""
        return self._spelling.meant(name) or self._spelling.meant(name.replace(".", "["))


class CookieCheck:
    """Servers differ on case, on quotes and escapes, and on which of two cookies counts."""

    def __init__(self, names: Names) -> None:
        self._names, self._spelling = names, QueryCheck(names)

    def check(self, request: Request) -> None:
        text = "; ".join(client_text(value) for name, value in request.headers if name == b"cookie")
        pairs = [pair.partition("=") for pair in text.split(";")]
        given = Counter(name.strip(" \t") for name, equals, _ in pairs if equals)
        for name, _, value in pairs:
            value = value.strip()
            if value.startswith('"') and (value.count('"') != 2 or not value.endswith('"') or value.endswith('\\"')):
                raise _refusal("request has a cookie whose quotes do not match")
            is_read = name.strip() in self._names.named or self._names.reads_all
            if is_read and re.search(r'[\\,\s"]', value[1:-1] if value.startswith('"') else value):
                raise _refusal("request has a cookie with a space, a comma, a quote or a backslash")
            if is_read and given[name.strip()] > 1:
                raise _refusal("request has a cookie twice")
        found = Counter(self._spelling.meant(unquote(name)) for name in _COOKIE_NAME.findall(text))
        for meant, count in found.items():
            if meant is not None and count != given[meant]:
                raise _refusal(f"request spells the cookie {meant!r} in another way")
