"""Refuses a request in which an upstream could find other values than a guard does, under the names that it reads."""

import json
import re
from collections.abc import Container, Iterable
from typing import Any

from gateway.features.compose.parts import decode_json, memory_of
from gateway.http.bodies import read_json_text, unreadable
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.query import parameters, query_values
from gateway.http.reasons import BAD_REQUEST
from gateway.openapi.query import QuerySchema
from gateway.resilience.deadline import enforce_deadline
from gateway.values.names import Names, find_ambiguity, fold
from gateway.values.partial import Decoder

MAX_PARAMETERS = 1000
"""Express and PHP ignore the parameters after these."""

_PART = re.compile(r"[^\[\]]+")
_AS_PHP = str.maketrans(". ", "__")
_AS_CGI = bytes(byte if bytes([byte]).isalnum() else ord("-") for byte in range(256))
_pairs = json.JSONDecoder(object_pairs_hook=tuple, parse_int=len, parse_float=len).decode


@enforce_deadline
async def read_guarded_json(request: Request, limit: int, decoder: Decoder, names: Iterable[Names]) -> Any:
    """The body as every parser would read it under these names, or None if there is none."""
    text = await read_json_text(request, limit, is_guarded=True)
    if text is None:
        return None
    value = decode_json(text, decoder, request.context)
    request.context.reserve(memory_of(text))
    try:
        pairs = _pairs(text.decode("utf-8-sig"))  # msgspec keeps only the last of two members with one name
    except ValueError as error:
        raise unreadable(error) from None
    for each in names:
        if problem := find_ambiguity(pairs, each):
            raise ClientError(BAD_REQUEST, f"The body {problem}.")
    return value


class QueryCheck:
    """Servers differ on `Role=`, `role[]=`, `;` as a separator, and which of two values counts."""

    def __init__(self, names: Names, schema: QuerySchema | None = None) -> None:
        self._names, self._schema = names, schema
        inside = {name: names.member(name) for name in (schema.objects if schema else ())}
        self._objects = {name: QueryCheck(each) for name, each in inside.items() if each}
        self._paths = {_path(name): name for name in names.named}
        self._depths = sorted({len(path) for path in self._paths})

    def check_spelling(self, query: bytes) -> None:
        if b"#" in query or query.count(b"&") >= MAX_PARAMETERS:
            raise ClientError(BAD_REQUEST, f"The query has a `#`, or more than {MAX_PARAMETERS} parameters.")
        for name, _, sent in parameters(query):
            if b";" in sent:
                names = (name, *query_values(sent.replace(b";", b"&")))
                if self._names.reads_all or any(self.meant(each) is not None for each in names):
                    raise ClientError(BAD_REQUEST, "The query has a `;`. Write `&` to separate, or else `%3B`.")
            elif self._schema and (found := self._schema.in_object(name)) and self.meant(name) in (None, found[0]):
                if (inner := self._objects.get(found[0])) and inner.meant(found[1]) not in (None, found[1]):
                    raise ClientError(BAD_REQUEST, f"The query spells a field of {found[0]!r} in another way.")
            elif name not in self._names.named and (meant := self.meant(name)) is not None:
                raise ClientError(BAD_REQUEST, f"The query spells {meant!r} in another way.")

    def check_repeats(self, query: dict[str, Any], schema: QuerySchema | None) -> None:
        """Only a parameter that the schema declares as a list may be repeated."""
        for name, value in query.items():
            is_named = name in self._names.named
            if type(value) is dict and schema and name in self._objects:
                self._objects[name].check_repeats(value, schema.objects[name])
            if type(value) is list and (is_named or self._names.reads_all) and not (schema and schema.is_list(name)):
                raise ClientError(BAD_REQUEST, f"The query has {repr(name) if is_named else 'a parameter'} twice.")

    def meant(self, name: str) -> str | None:
        """The name that is read, if some server would take this one for it."""
        for path in (_path(name), _path(name.replace("[", "_", 1))) if "[" in name else (_path(name),):
            for depth in self._depths:
                if path[:depth] in self._paths:
                    return self._paths[path[:depth]]
        return None


def _path(name: str) -> tuple[str, ...]:
    """The name's parts, as frameworks that nest parameters read them. PHP also ends a name at a zero byte."""
    return tuple(_PART.findall(fold(name.partition("\0")[0].lstrip()).translate(_AS_PHP)))


class HeaderCheck:
    """CGI and WSGI servers take `X_User` for `X-User`, and servers differ on which of two lines counts."""

    def __init__(self, names: Names) -> None:
        self._named: Container[bytes] = {name.encode() for name in names.named}
        self._folded = {name.encode().translate(_AS_CGI): name for name in names.named}
        self._reads_all = names.reads_all

    def check(self, request: Request) -> None:
        seen = set()
        for name, _ in request.headers:
            meant = self._folded.get(folded := name.translate(_AS_CGI))
            if meant is not None and name not in self._named:
                raise ClientError(BAD_REQUEST, f"The request spells the header {meant!r} in another way.")
            # HTTP/2 splits Cookie into lines, and every server joins them.
            if folded in seen and name != b"cookie" and (meant is not None or self._reads_all):
                raise ClientError(BAD_REQUEST, f"The request has {repr(meant) if meant else 'a header'} twice.")
            seen.add(folded)
