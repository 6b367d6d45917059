"""Taking credentials out of a trace, and out of a drill before it is replayed, so that what is saved replays alike."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote_plus

from gateway.core.layer import Facts

REDACTED = "REDACTED"
SHORTEST = 8
"""A shorter secret is removed only under its name, since the same text could be anything elsewhere."""

_SECRET_NAME = re.compile(
    r"authorization|cookie|token|secret|passw|credential|signature|session|(api|access|private)[-_]?key|^(key|auth|jwt|sig)$|-(key|auth)$",
    re.IGNORECASE,
)
_CURSOR_NAME = re.compile(r"((next|prev|previous)[-_]?)?(next|page|pagination|continuation)[-_]?token", re.IGNORECASE)
_PARAMETER = re.compile(r"(?<![^?&])([^=&?]+)=([^&]*)")
_NAMED_IN_TEXT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,64})(?:"\s{0,8}:\s{0,8}"|"\r\n\r\n|=["']|(?P<bare>=)|>)"""
    r"""(?=(?P<value>(?(bare)[^\s&"'<>;]|[^"<\r\n]){1,4096}))"""
)
"""A name and its value in a URL, a form, XML, or JSON that was cut short."""
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")


def _names_a_secret(name: str) -> bool:
    """Many APIs call a cursor a token. Without it, a list's pages could not be told apart."""
    return bool(_SECRET_NAME.search(name)) and not _CURSOR_NAME.fullmatch(name)


def _is_secret(name: str, value: str) -> bool:
    """`auth.query` may give a token's parameter any name."""
    return _names_a_secret(name) or bool(_JWT.fullmatch(value))


def query_without_secrets(query: str) -> str:
    return _PARAMETER.sub(lambda found: f"{found[1]}={REDACTED}" if _is_secret(*found.groups()) else found[0], query)


def _secrets_in(text: str) -> list[re.Match[str]]:
    found = _NAMED_IN_TEXT.finditer(text)
    return [each for each in found if _is_secret(each["name"], each["value"]) and each["value"].strip()]


def text_without_secrets(text: str) -> str:
    parts, at = [], 0
    for found in _secrets_in(text):
        if found.start("value") >= at:
            parts += [text[at : found.start("value")], REDACTED]
            at = found.end("value")
    return "".join([*parts, text[at:]])


class Redactor:
    """A value under a name like `token` is a secret, and is then removed wherever else it appears."""

    def __init__(self, facts: Facts | None = None, number: object = 0) -> None:
        """`facts` adds the secrets that layers declare. `number` replaces a secret that is a number."""
        self._number = number
        self._secrets: set[str] = set()
        self._headers = {name.lower() for name in facts.secret_headers} if facts else set()
        self.learn([*facts.secrets] if facts else [], "secret")

    def learn_headers(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        for name, value in headers:
            field = name.decode("latin-1")
            texts = [value.decode("latin-1"), value.decode(errors="replace")]
            self.learn(texts, "secret" if field in self._headers else field)

    def without_secret_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: REDACTED if name.lower() in self._headers else value for name, value in headers.items()}

    def learn(self, value: Any, name: str = "") -> None:
        if isinstance(value, dict):
            for key, each in value.items():
                self.learn(each, name if _names_a_secret(name) else key)
        elif isinstance(value, list):
            for each in value:
                self.learn(each, name)
        elif isinstance(value, str) and _is_secret(name, value):
            pieces = [piece for piece in (value, *re.split(r'[\s;="]+', value)) if len(piece) >= SHORTEST]
            self._secrets.update(pieces, (quote(piece, safe="") for piece in pieces))

    def learn_query(self, query: str) -> None:
        for name, value in _PARAMETER.findall(query):
            self.learn([value, unquote_plus(value)], name)

    def learn_text(self, text: str) -> None:
        for found in _secrets_in(text):
            self.learn([found["value"], unquote_plus(found["value"])], "secret")

    def clean(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.clean(each, name if _names_a_secret(name) else key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.clean(each, name) for each in value]
        if not isinstance(value, str):
            return self._number if type(value) is int and _names_a_secret(name) else value
        for secret in sorted(self._secrets, key=len, reverse=True):
            value = value.replace(secret, REDACTED)
        return REDACTED if _names_a_secret(name) else value
