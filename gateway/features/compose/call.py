"""A step's request to its upstream, and how the response becomes the step's value."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeAlias

from gateway.core.steps import StepCall, StepHandler
from gateway.features.compose.parts import PartReader
from gateway.features.pages.following import has_more
from gateway.http import forms
from gateway.http.errors import FAILURES, UpstreamError
from gateway.http.messages import TRANSIENT, USER_AGENT, Handler, Headers, Request, Response, without
from gateway.http.reasons import BAD_STATUS
from gateway.http.reuse import RESTRICTING, note_part, reuse_of
from gateway.http.spool import Spooled
from gateway.resilience import discard
from gateway.templates.bodies import BodyTemplate
from gateway.templates.multipart import UPLOADS, content_type_of
from gateway.templates.template import HeaderTemplates
from gateway.templates.url import UrlTemplate, escape

ACCEPT = {"json": (b"accept", b"application/json"), "xml": (b"accept", b"application/xml, text/xml")}
AGENT = (b"user-agent", USER_AGENT.encode())
_TELLING = RESTRICTING | {b"link"}
"""The headers that `reuse_of` and `has_more` go by. Most responses have none, which one look shows."""
_name = itemgetter(0)

ValueOf: TypeAlias = Callable[[StepCall, Response, bool], Any]
"""Makes a step's value from a response. It is also told whether the status or the Link says that there is more."""


class Answered(Exception):
    """A 4xx. It is not a failure: it ends the composition, and goes to the client as the upstream sent it."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Tolerated(Exception):
    """A 4xx that the step's `tolerate` lists."""

    def __init__(self, response: Response) -> None:
        self.response = response


class NotNow(Answered, UpstreamError):
    """A 408 or a 429, which says nothing of the resource. It is a failure to a step that has a stage to cover one."""

    kind = BAD_STATUS

    def __init__(self, response: Response, is_tolerated: bool) -> None:
        UpstreamError.__init__(self, f"The upstream answered {response.status}.")
        self.response = response
        self.is_tolerated = is_tolerated


class Redirected(UpstreamError):
    kind = BAD_STATUS


def call_headers(forwarded: Headers, format: str, content_type: bytes | None) -> Headers:
    """Each header once: the client's Accept and User-Agent stay if the route forwards them, but not its type."""
    headers = [*without(forwarded, {b"content-type"}), (b"content-type", content_type)] if content_type else forwarded
    given = dict(headers)
    return headers + [pair for pair in (ACCEPT[format], AGENT) if pair[0] not in given]


def own_headers(forward_headers: Iterable[str], format: str) -> Headers | None:
    """What `call_headers` adds to a call with no body, unless that depends on what the client sent."""
    may_be_given = any(name.lower() in ("accept", "user-agent") for name in forward_headers)
    return None if may_be_given else call_headers([], format, None)


@dataclass(frozen=True, slots=True)
class RequestTemplate:
    method: str
    url: UrlTemplate
    headers: HeaderTemplates | None
    body: BodyTemplate | None
    keys_parameter: str | None
    """The query parameter that carries a batch's keys."""
    timeout: float | None
    reader: PartReader
    only_reads: bool
    own_headers: Headers | None
    first_cursor: int | None = None
    """What `cursor` is on the first of pages that are counted."""

    def request_of(self, call: StepCall) -> Request:
        """The call's request. It is rendered once, by the first layer that needs it."""
        if call.request is not None:
            return call.request
        scope, context = call.scope, call.state.request.context
        if call.keys is not None:
            scope = {**scope, "keys": list(call.keys.values())}
        if self.first_cursor is not None and scope.get("cursor") is None:
            scope = {**scope, "cursor": self.first_cursor}
        path, query = self.url.render(scope)
        if self.keys_parameter is not None and call.keys is not None:
            query = b"&".join(filter(None, (query, _keys_pair(self.keys_parameter, call.keys))))
        body: bytes | Spooled | None
        if self.body is None:
            content_type, body = None, b"" if self.method in ("POST", "PUT", "PATCH") else None
        elif self.body.content_type is forms.MULTIPART:
            body = self.body.render({**scope, UPLOADS: forms.UPLOADS.get(context) or {}})
            content_type = content_type_of(body)
        else:
            content_type, body = self.body.content_type, self.body.render(scope)
        if body:
            context.reserve(len(body) if isinstance(body, bytes) else body.held)
        if self.own_headers is None or content_type:
            headers = call_headers(call.state.forwarded, self.reader.format, content_type)
        else:
            headers = call.state.forwarded + self.own_headers
        if self.headers is not None:
            headers = without(headers, self.headers.names) + self.headers.render(scope)
        call.request = Request(
            method=self.method,
            path=path,
            query=query,
            headers=headers,
            body=body,
            context=context,
            timeout=self.timeout,
            reader=self.reader.read,
            step=call.step,
            only_reads=self.only_reads,
        )
        return call.request


def _keys_pair(name: str, texts: Collection[str]) -> bytes:
    is_plain = (together := "".join(texts)).isalnum() and together.isascii()
    return f"{escape(name)}={','.join(texts if is_plain else map(escape, texts))}".encode()


def upstream_call(
    template: RequestTemplate,
    upstream: Handler,
    tolerate: Collection[int],
    value_of: ValueOf,
) -> StepHandler:
    async def send(call: StepCall) -> Any:
        try:
            call.response = response = await upstream(template.request_of(call))
        except FAILURES as error:
            discard(error)  # a step never relays a 5xx
            raise
        if response.status == 200 and _TELLING.isdisjoint(map(_name, response.headers)):
            return value_of(call, response, False)
        note_part(call.state.request.context, reuse_of(response.headers))
        if response.status < 300:
            return value_of(call, response, has_more(response))
        if response.status < 400:
            raise Redirected(f"The upstream answered {response.status}, and a step follows no redirect.")
        if response.status in TRANSIENT:
            raise NotNow(response, response.status in tolerate)
        raise (Tolerated if response.status in tolerate else Answered)(response)

    return send
