"""Which values derive from a credential. What a template reads decides that, so no function can disguise one.

Without a `store_key` such a value is not stored. With or without one, it is not shown.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from gateway.http.caller import CREDENTIAL
from gateway.http.messages import Request, header
from gateway.templates.expression import Expression, Scope, expression
from gateway.templates.needs import Read
from gateway.templates.template import expressions_in, split
from gateway.values import encode

REDACTED = "REDACTED"
_NAME = re.compile(rb"authorization|secret|passw|jwt|^(cookie|(access)?token|key|sig|signature|auth|session)$")
_FIELD = (
    r"authorization|secret|passw|passphrase|jwt|cookie|credential|api[-_]?key|token\b|card[-_]?n(?:umber|o\b)"
    r"|\b(?:pin|otp|pwd|cv[cv])\b"
)
_names_secret_field = re.compile(_FIELD, re.IGNORECASE).search
_SCALARS = (str, int, float, type(None))
_KEY = "idempotency-key"


@lru_cache(maxsize=256)
def names_credential(name: str) -> bool:
    """Of a header or a parameter."""
    written = name.lower().encode()
    return bool(CREDENTIAL.search(written) or _NAME.search(written))


@lru_cache(maxsize=256)
def credentials_among(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(filter(names_credential, names))


def holds_credential(json: bytes) -> bool:
    """Whether any field, at any depth, is named as one."""
    return any(text.endswith(":") and _names_secret_field(text) for text in _strings(json.decode(errors="replace")))


_strings = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"(?:\s*:)?').findall


def body_holds_credential(request: Request) -> bool:
    """By the names of its fields. One that is neither JSON nor a form has no names to go by, so it may."""
    body, kind = request.body, (header(request.headers, b"content-type") or b"").lower()
    if not body:
        return False
    if not isinstance(body, bytes) or header(request.headers, b"content-encoding") or b"\0" in body:
        return True
    if b"x-www-form-urlencoded" in kind:
        return any(_names_secret_field(name) for name, _ in parse_qsl(body.decode("latin-1")))
    return b"json" not in kind or holds_credential(body)


def is_anonymous(request: Request) -> bool:
    """Whether a client's request has no credential that a proxy could pass on, under whatever name."""
    caller = request.context.caller
    names = [name.decode("latin-1") for name, _ in caller.headers]
    names += [name for name, _ in parse_qsl(request.query.decode("latin-1"))]
    return caller.claims is None and not any(names_credential(name) for name in names if name != _KEY)


def takes_credential(reads: Iterable[Read], scope: Scope) -> bool:
    """Whether one of these is an object or a list that holds a credential, which no template says."""
    for read in reads:
        value: Any = scope
        for name in read:
            if not isinstance(value, dict):
                break
            value = value.get(name)
        if not isinstance(value, _SCALARS) and holds_credential(encode(value)):
            return True
    return False


class Sources(NamedTuple):
    """The settings of a step through which a credential can pass."""

    headers: Mapping[str, str | None]
    undo_headers: Mapping[str, str | None]
    each: Any
    batch_key: str | None
    pick: Mapping[str, str]
    fallback: Any
    answer_reads: set[Read]
    """What is read to make its value of a response."""


_NO_STEP = Sources({}, {}, None, None, {}, None, set())


class Secrecy:
    """What the templates of one route say."""

    def __init__(
        self,
        steps: Mapping[str, Sources],
        forwarded: Iterable[str],
        headers: Collection[str],
        is_own_secret: Callable[[str], bool],
    ) -> None:
        """`headers` hold a credential whatever they are called. `is_own_secret` finds the gateway's own in a text."""
        self._steps, self._forwarded = steps, {name.lower() for name in forwarded}
        self._headers, self._is_own_secret = {_KEY, *map(str.lower, headers)}, is_own_secret

    def among(self, source: Any, step_name: str | None = None) -> list[str]:
        """The expressions in a setting that derive from a credential."""
        step = _NO_STEP if step_name is None else self._steps[step_name]
        return sorted({each.source for each in expressions_in(source) if self._is_secret(each, step)})

    def headers_of(self, step_name: str, *, of_undo: bool = False) -> list[str]:
        """The names of those that derive from a credential."""
        step = self._steps[step_name]
        written = {name.lower(): value for name, value in step.headers.items()}
        if of_undo:
            written |= {name.lower(): value for name, value in step.undo_headers.items()}
        secret = {name for name in self._forwarded - set(written) if self._is_header(name)}
        for name, value in written.items():
            is_made = name != _KEY and self._is_header(name) and "{{" in (value or "")
            if is_made or self.among(value, step_name):
                secret.add(name)
        return sorted(secret - {_KEY} if of_undo else secret)  # an undo never has the client's key

    def is_read_for_answer(self, step_name: str) -> bool:
        """Whether a credential is needed to make the step's value of a response."""
        step = self._steps[step_name]
        return any(self._reads_secret(read, step, ()) for read in step.answer_reads)

    def _is_header(self, name: str) -> bool:
        """The client's Idempotency-Key counts, since it opens the stored response."""
        return name in self._headers or names_credential(name)

    def _is_secret(self, each: Expression, step: Sources, seen: tuple[Read, ...] = ()) -> bool:
        return self._is_own_secret(each.source) or any(self._reads_secret(read, step, seen) for read in each.reads)

    def _reads_secret(self, read: Read, step: Sources, seen: tuple[Read, ...]) -> bool:
        match read:
            case () | ("headers",) | ("query",) | ("cookies", *_):
                return True
            case ("headers", name, *_):
                return self._is_header(name)
            case ("query" | "path", name, *_) if names_credential(name):
                return True
            case ("item" | "keys", *_):
                sources = [step.each, read[0] == "keys" and step.batch_key]
                made_from = [each for each in expressions_in(sources) if read not in seen]
                if any(self._is_secret(each, step, (*seen, read)) for each in made_from):
                    return True
            case ("steps", *rest) if read not in seen:
                steps = (each for name, each in self._steps.items() if rest[:1] in ([], [name]))
                if any(self._gives_secret(each, rest[1:2], (*seen, read)) for each in steps):
                    return True
        return any(map(_names_secret_field, read[2:] if read[0] in ("steps", "responses") else read[1:]))

    def _gives_secret(self, step: Sources, field: list[str], seen: tuple[Read, ...]) -> bool:
        """An upstream's answer does not derive from what it was sent, but `pick` and `fallback` can pass a value on."""
        picks = [expression(source) for name, source in step.pick.items() if field in ([], [name])]
        if any(_names_secret_field(name) for each in picks for read in each.reads for name in read):
            return True
        if any(self._reads_secret(read, step, seen) for each in picks for read in each.root_reads):
            return True
        return any(self._is_secret(each, step, seen) for each in expressions_in(step.fallback))


class ShownUrl:
    """Hides the segments and parameters of a URL that derive from a credential."""

    def __init__(self, path: str, query: Mapping[str, Any] | str | None, secret: Collection[str]) -> None:
        """`secret` are the expressions that are known to."""
        self._secret = secret
        self._segments: list[list[Expression]] = [[]]
        self._parameters: list[Expression] = []
        into = self._segments[-1]
        for part in split(path):
            if not isinstance(part, str):
                into.append(part)
            elif into is not self._parameters:
                self._segments += [[] for _ in range(part.partition("?")[0].count("/"))]
                into = self._parameters if "?" in part else self._segments[-1]
        named = query.items() if isinstance(query, Mapping) else ()
        self._named = {name: list(expressions_in(value)) for name, value in named}
        self._parameters += expressions_in(query)
        written = list(expressions_in([path, query]))
        self._is_secret = any(each.source in secret for each in written)
        self._reads = {read for each in written for read in each.reads}

    def is_secret(self, scope: Scope) -> bool:
        return self._is_secret or takes_credential(self._reads, scope)

    def of(self, target: str, scope: Scope) -> str:
        def is_secret(written: list[Expression]) -> bool:
            return any(each.source in self._secret or takes_credential(each.reads, scope) for each in written)

        path, mark, query = target.partition("?")
        segments, hidden = path.split("/"), [at for at, each in enumerate(self._segments) if is_secret(each)]
        if hidden and len(segments) != len(self._segments):  # a value had slashes, so the later ones have moved
            hidden = list(range(hidden[0], len(segments)))
        path = "/".join(REDACTED if at in hidden else segment for at, segment in enumerate(segments))
        if query and is_secret(self._parameters):
            plain = {name for name, written in self._named.items() if not is_secret(written)}
            pairs = [(pair, pair.partition("=")[0]) for pair in query.split("&")]
            query = "&".join(
                pair if unquote(name) in plain else REDACTED if pair == name else f"{name}={REDACTED}"
                for pair, name in pairs
            )
        return path + mark + query


def without_credentials(target: str, headers: Iterable[tuple[bytes, bytes]]) -> str:
    """Where no template made the URL, as for a function, all that can be done is to look."""
    for name, value in headers:
        if names_credential(name.decode("latin-1")):
            for piece in re.findall(r'[^\s;,="]{8,}', value.decode("latin-1")):
                target = target.replace(piece, REDACTED).replace(quote(piece, safe=""), REDACTED)
    return target
