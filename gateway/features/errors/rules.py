"""Finds the first rule that fits an error, and makes the client's response from it."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.features.errors.config import ErrorRuleConfig, reads_error
from gateway.features.errors.failure import Failure
from gateway.http.context import Slot
from gateway.http.errors import GatewayError, phrase_of, problem_document
from gateway.http.messages import Request, Response, header, whole, without
from gateway.http.reuse import PRIVATELY, restricted
from gateway.templates.comparing import is_true
from gateway.templates.scope import as_headers, scope_builder
from gateway.templates.template import HeaderTemplates, Template
from gateway.values import encode

log = logging.getLogger("gateway.errors")

FITTED = Slot[int]()
"""The index of the rule that made the response."""
_OF_THE_BODY = frozenset(
    b"content-type content-length content-encoding content-language content-location content-disposition content-md5 "
    b"content-digest repr-digest digest etag last-modified accept-ranges".split()
)


class _Rule:
    def __init__(self, config: ErrorRuleConfig) -> None:
        self.when = Template(config.when or True)
        self._status, self._headers = config.status, HeaderTemplates(config.headers)
        self._body = Template(config.body) if config.has_body else None
        self.asks_of_body = reads_error(self.when.reads, "body")
        self.shows_body = reads_error(self._headers.reads | Template(config.body).reads, "body")

    def apply(self, failure: Failure, scope: dict[str, Any]) -> Response:
        old = failure.response
        status, headers = self._status or old.status, self._headers.render(scope)
        if self._body is None:
            response = _with_status(failure, status)
        elif isinstance(body := self._body.render(scope), str | None):
            response = _replacing(old, whole(status, (body or "").encode(), b"text/plain; charset=utf-8"))
        else:
            response = _replacing(old, whole(status, encode(body)))
        response.headers = without(response.headers, self._headers.names) + headers
        return response


class Rules:
    def __init__(self, configs: Sequence[ErrorRuleConfig]) -> None:
        self._rules = [_Rule(config) for config in configs]
        reads = {read for config in configs for read in config.reads}
        self._scope = scope_builder(reads)
        asked = {read[:2] for read in as_headers(reads) if read[:1] in ((), ("headers",), ("claims",))}
        named = frozenset(read[1].encode() for read in asked if read[:-1] == ("headers",))
        self._reuse = PRIVATELY._replace(vary=named) if asked else None

    async def response(self, failure: Failure, request: Request) -> Response:
        if failure.response.status < 400:  # a function may raise a redirect
            return failure.response
        try:
            response = await self._shaped(failure, request)
        except Exception as error:
            if isinstance(error, GatewayError):
                log.warning("a rule in `errors` of %s failed: %s", request.context.route, error.note or error.reason)
            else:
                log.error("a rule in `errors` of %s failed", request.context.route, exc_info=error)
            response = _plain(failure, request.context.request_id)
        except BaseException:
            failure.response.close()
            raise
        if self._reuse is not None:  # what the upstream let a cache share now depends on who asks
            response.headers = restricted(response.headers, self._reuse)
        return response

    async def _shaped(self, failure: Failure, request: Request) -> Response:
        context, error = request.context, failure.values()
        scope = self._scope(request) | {"error": error}
        for index, rule in enumerate(self._rules):
            if rule.asks_of_body and "body" not in error:
                error["body"] = await failure.body(context)
            if is_true(rule.when.render(scope)):
                if rule.shows_body and "body" not in error:
                    error["body"] = await failure.body(context)
                if failure.is_broken:
                    failure.response = _plain(failure, context.request_id)
                FITTED.set(context, index)
                return rule.apply(failure, scope)
        return _plain(failure, context.request_id) if failure.is_broken else failure.response


def _replacing(old: Response, new: Response) -> Response:
    old.close()
    new.headers += without(old.headers, _OF_THE_BODY)
    return new


def _plain(failure: Failure, request_id: bytes) -> Response:
    if failure.cause.is_problem:
        return failure.response
    failure.cause.is_problem = True
    return _replacing(failure.response, problem_document(failure.response.status, failure.cause, request_id))


def _with_status(failure: Failure, status: int) -> Response:
    """A problem document repeats its status (RFC 9457, section 3.1.2)."""
    old = failure.response
    if status == old.status or not failure.cause.is_problem or not isinstance(old.body, bytes):
        return msgspec.structs.replace(old, status=status)
    problem = msgspec.json.decode(old.body) | {"title": phrase_of(status), "status": status}
    return _replacing(old, whole(status, msgspec.json.encode(problem), header(old.headers, b"content-type") or b""))
