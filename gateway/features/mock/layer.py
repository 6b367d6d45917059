"""`mock`: responds from the upstream's OpenAPI document in place of the transport, under all of its policies."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.mock.echo import Asked, echoes
from gateway.features.pool.layer import TransportLayer
from gateway.http.errors import BadBody
from gateway.http.messages import Handler, Request, Response, whole
from gateway.http.query import parse_query
from gateway.http.streams import BUFFER_LIMIT, Stream, buffer
from gateway.model.plan import Place, UpstreamLayer
from gateway.openapi.document import ApiDocument, Operation, json_content
from gateway.openapi.normal import Located, NotUnderstood
from gateway.openapi.samples import Sampler
from gateway.values import as_text, encode
from gateway.values.codec import decode_checked

_MAX_ECHOED = 32


class _Sample(NamedTuple):
    status: int
    media_type: str = ""
    value: Any = None
    fits: Callable[[Any], bool] | None = None


def _sample(operation: Operation, sampler: Sampler) -> _Sample:
    """The operation's first success, or else its first response."""
    code, response = min((operation.successes() or operation.responses()).items(), default=("200", None))
    status = int(code) if code.isdigit() else 200
    if response is None or not (contents := response.child("content").members()):
        return _Sample(status)
    content = json_content(response) or next(iter(contents.values()))
    media_type = next(name for name, each in contents.items() if each.value is content.value)
    schema, examples = content.child("schema").value or {}, _examples(content)
    is_json = "json" in media_type or "*" in media_type
    value = examples[0] if examples and not is_json else sampler.sample(schema, examples)
    return _Sample(status, "application/json" if "*" in media_type else media_type, value, sampler.checker(schema))


def _examples(content: Located) -> list[Any]:
    named = [each.child("value") for each in content.child("examples").members().values()]
    return [each.value for each in (content.child("example"), *named) if each.value is not None]


class Mock:
    def __init__(self, document: ApiDocument, base_path: str, batches: Mapping[str, str]) -> None:
        """`batches` gives the field that steps match records by, for each parameter that carries their keys."""
        self._document = document
        self._base_path = base_path
        self._batches = batches
        self._sampler = Sampler(document.definitions)
        self._samples: dict[Operation, _Sample] = {}

    async def respond(self, request: Request) -> Response:
        body, paths = await _small_body(request), self._document.paths
        found = self._document.find(self._base_path, request.path.decode("latin-1"))
        if not found:
            return whole(404, b'{"detail":"The document of this mock has no such path."}')
        methods = (request.method, "GET") if request.method == "HEAD" else (request.method,)
        operation = next((paths[path][method] for path in found for method in methods if method in paths[path]), None)
        if operation is None:
            response = whole(405, b'{"detail":"The document of this mock has no such method."}')
            return response.with_headers({"allow": ", ".join(paths[found[0]])})
        if operation not in self._samples:
            try:
                self._samples[operation] = _sample(operation, self._sampler)
            except NotUnderstood as error:
                failure = BadBody("The mock's document has a part that cannot be read.")
                failure.note = str(error)
                raise failure from None
        return _response(self._samples[operation], list(self._asked(operation, request, body))[:_MAX_ECHOED])

    def _asked(self, operation: Operation, request: Request, body: Any) -> Iterator[Asked]:
        """The path comes last, so that it wins. Its last segment is the id of what it names."""
        sent = parse_query(request.query) | (body if isinstance(body, dict) else {})
        if isinstance(body, list):
            sent["ids"] = body
        for name, given in sent.items():
            values = given if isinstance(given, list) else [given]
            fields = (self._batches.get(name, name), name, name.removesuffix("s"))
            yield Asked(fields, [each for each in values if not isinstance(each, dict | list)])
        segments = zip(reversed(operation.path.split("/")), reversed(request.path.split(b"/")), strict=False)
        for index, (documented, segment) in enumerate(segments):
            if named := re.fullmatch(r"\{([^}]*)\}", documented):
                yield Asked((named[1], "id") if index == 0 else (named[1],), [unquote(segment)])


def _response(sample: _Sample, asked: list[Asked]) -> Response:
    if sample.fits is None:
        return Response(sample.status, [] if sample.status in (204, 304) else [(b"content-length", b"0")])
    value = sample.value
    for each in asked:
        with suppress(UnicodeEncodeError):
            encode(each.values)  # a parameter that is not UTF-8 cannot go in JSON, so it is not echoed
            value = next(filter(sample.fits, echoes(value, each)), value)
    body = encode(value) if "json" in sample.media_type else as_text(value).encode()
    return whole(sample.status, body, sample.media_type.encode())


async def _small_body(request: Request) -> Any:
    """The body's JSON, if it is small and is JSON. An upload is read to its end, as a service would read it."""
    body = await buffer(request.body or b"", BUFFER_LIMIT)
    if isinstance(body, Stream):
        while await body.read():
            pass
        return None
    with suppress(ValueError):
        return decode_checked(body, msgspec.json.decode) if len(body) <= BUFFER_LIMIT else None
    return None


class MockLayer(UpstreamLayer[ApiDocument]):
    key = "mock"
    # A drill fetches from it as from a real service, and then uses the recordings. A test has its own stubs.
    off_in = ("record", "replay", "stubbed")
    is_innermost = True
    # Those of the transport, so that clients are built for the real service.
    reasons = TransportLayer.reasons

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        if edit.keys == ("mock",):
            yield edit.change("breaking", "mock_changed", f"clients get {'made-up' if edit.new else 'real'} data")

    @classmethod
    def read(cls, place: Place) -> ApiDocument | None:
        return place.section.openapi if place.section.mock else None

    def prepare(self) -> Iterator[tuple[int, str]]:
        how = "it responds from its OpenAPI document, and the service is never called"
        yield logging.WARNING, f"{self.place.name} is a mock: {how}"

    def wrap(self, inner: Handler, build: Build) -> Handler:
        batches = {
            step.batch.param: step.batch.match
            for route in self.config.routes
            for step in (route.compose or {}).values()
            if step.upstream == self.place.name and step.batch and step.batch.param
        }
        return Mock(self.settings, self.upstream.base_path, batches).respond

    def describe(self, parent: Node, request: Request) -> None:
        parent.add(self.key, {"openapi": self.settings.path.name}).add(f"{request.method} {request.target.decode()}")

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """That of the real service, so that `check` says the same with and without the mock."""
        return TransportLayer(self.place, self.upstream.transport).worst_case(inner, case)
