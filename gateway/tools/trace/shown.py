"""Makes what a trace saw fit to print: with no secret, and of bounded size."""

from contextlib import suppress
from itertools import islice
from typing import Any

from gateway.http.bodies import decompress
from gateway.http.charsets import as_utf8, header_texts
from gateway.model.root import Config
from gateway.tools.drill.redact import REDACTED, Redactor, text_without_secrets
from gateway.tools.trace.run import Run
from gateway.tools.trace.watch import MAX_KEPT, Message
from gateway.values import decode

MAX_ITEMS = 10
MAX_FIELDS = 100
MAX_TEXT = 2000
MAX_VALUE = 8000
"""About this many characters are shown of one body or value."""


def content_of(message: Message) -> Any:
    """The body as JSON, or else as text."""
    data = bytes(message.body)
    with suppress(ValueError):
        data = decompress(data, message.headers, MAX_KEPT)
        data = as_utf8(data, message.headers)
        return decode(data)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        was_cut = error.reason == "unexpected end of data"
        return data[: error.start].decode() if was_cut else f"({message.size} bytes that are not UTF-8)"


def redactor_for(run: Run, number: object = REDACTED) -> Redactor:
    """It learns from every message first, since a secret may be echoed before the place that names it."""
    redactor = Redactor(run.facts, number)
    request = run.request
    own = Message([(name.encode(), value.encode()) for name, value in request.headers.items()])
    own.add(request.body)
    redactor.learn_query(request.target)
    for call in run.seen.calls:
        redactor.learn_query(call.url)
    exchanged = (each for call in run.seen.calls for each in (call.request, call.response))
    for message in (own, run.response, *exchanged):
        redactor.learn_headers(message.headers)
        redactor.learn(content := content_of(message))
        if isinstance(content, str):
            redactor.learn_text(content)
    return redactor


class Shown:
    def __init__(self, config: Config, run: Run) -> None:
        self._redactor = redactor_for(run)
        self._hide = config.variables.hide
        self._room = 0

    def text(self, text: str) -> str:
        cleaned = text_without_secrets(self._redactor.clean(self._hide(text)))
        return cleaned if len(cleaned) <= MAX_TEXT else f"{cleaned[:MAX_TEXT]}... {len(cleaned) - MAX_TEXT} more"

    def message(self, message: Message) -> dict[str, Any]:
        texts = header_texts(message.headers, lambda value: value.decode(errors="replace"))
        fields = self._redactor.without_secret_headers(texts)
        return {"headers": self.value(fields), "bytes": message.size, "body": self.value(content_of(message))}

    def value(self, value: Any) -> Any:
        self._room = MAX_VALUE
        return self._redactor.clean(self._shortened(self._hide(value)))

    def _shortened(self, value: Any) -> Any:
        """Text is cleaned before it is cut, or the start of a secret could be left."""
        self._room -= 4
        if isinstance(value, dict):
            pairs = islice(value.items(), MAX_FIELDS)
            fields = {self._shortened(name): self._shortened(each) for name, each in pairs if self._room > 0}
            return fields | ({"...": f"{len(value) - len(fields)} more"} if len(fields) < len(value) else {})
        if isinstance(value, list):
            items = [self._shortened(each) for each in value[:MAX_ITEMS] if self._room > 0]
            return items + [f"... {len(value) - len(items)} more"] * (len(items) < len(value))
        if isinstance(value, str):
            self._room -= len(value := self.text(value))
        return value
