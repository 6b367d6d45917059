"""OpenTelemetry spans for a request, its steps and its attempts. With tracing off, none of this is in the stack."""

import asyncio
import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from gateway.http.context import Origin
from gateway.http.errors import BadStatus, ClientError, UpstreamTimeout, reason_of, status_of
from gateway.http.messages import TRACING, Handler, Request, Response, header, without
from gateway.resilience import RateLimited
from gateway.telemetry.propagators import MISSING, propagate

log = logging.getLogger("gateway")

A = TypeVar("A")
T = TypeVar("T")
Attributes: TypeAlias = dict[str, str | int]

_KNOWN_METHODS = "CONNECT,DELETE,GET,HEAD,OPTIONS,PATCH,POST,PUT,QUERY,TRACE"


def is_installed() -> bool:
    try:
        return importlib.util.find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ModuleNotFoundError:
        return False


def is_asked_for() -> bool:
    """Whether the standard variables name a collector for traces."""
    get = os.environ.get
    named = get("OTEL_EXPORTER_OTLP_ENDPOINT") or get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    exporters = set(get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split() or ["otlp" if named else "none"])
    if others := exporters - {"otlp", "none"}:
        log.warning("OTEL_TRACES_EXPORTER names %s, but only otlp is supported", ", ".join(sorted(others)))
    if "otlp" not in exporters:
        return False
    if not is_installed():
        log.warning("the OTEL variables ask for traces, but the package's `tracing` extra is not installed")
    return is_installed()


def _provider() -> Any:
    """The program's own, if it has set one up."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if isinstance(own := trace.get_tracer_provider(), TracerProvider):
        return own
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol.lower() != "http/protobuf":
        log.warning("spans are sent as http/protobuf, not %s, so name the collector's HTTP port", protocol)
    is_named = not str(Resource.create().attributes["service.name"]).startswith("unknown_service")
    provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": "gateway"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


class Tracing:
    def __init__(self) -> None:
        if MISSING:
            log.warning("OTEL_PROPAGATORS names propagators that are not installed: %s", ", ".join(MISSING))
        self._provider = _provider()
        known = os.environ.get("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS") or _KNOWN_METHODS
        self._methods = frozenset(known.replace(",", " ").split())
        self._tracer: trace.Tracer = self._provider.get_tracer("gateway")

    def flush(self) -> None:
        self._provider.force_flush(2000)

    def request(self, path: str, handler: Handler, hide: Callable[[str], str]) -> Handler:
        """`hide` takes variables' values out of a path."""
        path = hide(path)

        async def traced(request: Request) -> Response:
            context = request.context
            # A B3 propagator reads both of B3's forms, but its `fields` has only the one that it writes.
            fields = {*propagate.get_global_textmap().fields, *map(bytes.decode, TRACING)}
            carrier = {field: value for field in fields if (value := request.header(field))}
            method, attributes = self._method(request)
            attributes |= _server(context.origin) | _of_client(request, hide) | {"http.route": path}
            outer = otel_context.attach(propagate.extract(carrier, otel_context.get_current()))
            try:
                with self._span(f"{method} {path}", SpanKind.SERVER, attributes) as span:
                    context.outcome.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
                    response = await handler(request)
                    _note_status(span, SpanKind.SERVER, response.status, context.outcome.reason)
                    if context.outcome.degraded:
                        span.set_attribute("gateway.degraded", [" ".join(mark) for mark in context.outcome.degraded])
                    return response
            finally:
                otel_context.detach(outer)

        return traced

    def step(self, name: str, source: Callable[[A], Awaitable[T]]) -> Callable[[A], Awaitable[T]]:
        async def traced(work: A) -> T:
            with self._span(f"step {name}", SpanKind.INTERNAL, {"gateway.step": name}):
                return await source(work)

        return traced

    def attempt(self, upstream: str, handler: Handler, hide: Callable[[str], str]) -> Handler:
        async def traced(request: Request) -> Response:
            method, attributes = self._method(request)
            attributes["gateway.upstream"] = upstream
            if request.tried:
                attributes["http.request.resend_count"] = len(request.tried)
            with self._span(f"{method} {upstream}", SpanKind.CLIENT, attributes) as span:
                carrier: dict[str, str] = {}
                propagate.inject(carrier)
                pairs = [(name.lower().encode(), value.encode()) for name, value in carrier.items()]
                replaced = {name for name, _ in pairs}
                if "traceparent" in carrier:  # a tracestate that was not accepted must not join the new traceparent
                    replaced.add(b"tracestate")
                sent, earlier = replace(request, headers=without(request.headers, replaced) + pairs), len(request.tried)
                origin = None
                try:
                    response = await handler(sent)
                    origin = response.origin
                    _note_status(span, SpanKind.CLIENT, response.status)
                    return response
                except BadStatus as error:
                    origin = error.response.origin
                    raise
                finally:
                    if span.is_recording() and (origin := origin or _first_origin(request.tried[earlier:])):
                        span.set_attributes(_server(origin) | {"url.full": _full_url(origin, request, hide)})

        return traced

    def _method(self, request: Request) -> tuple[str, Attributes]:
        """Its word in a span's name, and its attributes. A client can make up methods without end."""
        if request.method in self._methods:
            return request.method, {"http.request.method": request.method}
        return "HTTP", {"http.request.method": "_OTHER", "http.request.method_original": request.method}

    @contextmanager
    def _span(self, name: str, kind: SpanKind, attributes: Attributes) -> Iterator[Span]:
        """An error is told only by its reason, since its text and its cause may hold an address or a secret."""
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except asyncio.CancelledError as error:
                span.set_attribute("gateway.cancelled", True)
                if error.args and isinstance(error.args[0], UpstreamTimeout):  # it hung until the deadline
                    _note_error(span, reason_of(error.args[0]))
                raise
            except Exception as error:
                if isinstance(error, BadStatus) and (
                    kind is SpanKind.CLIENT or (error.relayed and kind is SpanKind.SERVER)
                ):
                    _note_status(span, kind, error.response.status, reason_of(error))
                elif kind is SpanKind.SERVER:
                    _note_status(span, kind, status_of(error), reason_of(error))
                elif kind is SpanKind.CLIENT or not isinstance(error, ClientError | RateLimited):
                    _note_error(span, reason_of(error))
                raise


def _note_status(span: Span, kind: SpanKind, status: int, reason: str | None = None) -> None:
    """A 4xx is the fault of whoever asked, so it is an error only on a client's span."""
    span.set_attribute("http.response.status_code", status)
    if status >= (400 if kind is SpanKind.CLIENT else 500):
        _note_error(span, reason or str(status))


def _note_error(span: Span, reason: str) -> None:
    span.set_attribute("error.type", reason)
    span.set_status(StatusCode.ERROR)


def _first_origin(endpoints: list[Any]) -> Origin | None:
    return endpoints[0].origin if endpoints else None


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _of_client(request: Request, hide: Callable[[str], str]) -> Attributes:
    found = {
        "url.path": hide(_text(request.path)),
        "url.query": _redacted(request.query, hide),
        "client.address": request.context.caller.address,
        "user_agent.original": _text(header(request.headers, b"user-agent") or b""),
        "gateway.request_id": request.request_id,
    }
    return {name: value for name, value in found.items() if value}


def _redacted(query: bytes, hide: Callable[[str], str]) -> str:
    """Only the names stay, since any value may be a key or a person's data. So may a word with no `=`."""
    pairs = (each.partition("=") for each in _text(query).split("&") if each)
    return "&".join(f"{hide(name)}=REDACTED" if value.strip("=") else "REDACTED" for name, _, value in pairs)


def _full_url(origin: Origin, request: Request, hide: Callable[[str], str]) -> str:
    """A base path that a variable gives may be a secret, as a webhook's is."""
    server, base = _text(b"%b://%b" % origin[:2]), _text(origin.prefix)
    if base and hide(server + base) != server + base:
        base = "/REDACTED"
    path = "" if base and request.at_base else hide(_text(request.path))
    return server + base + path + ("?" + _redacted(request.query, hide) if request.query else "")


def _server(origin: Origin) -> Attributes:
    found: Attributes = {"url.scheme": origin.scheme.decode()}
    with suppress(ValueError):  # a client's Host may hold anything
        server = urlsplit("//" + origin.authority.decode())
        if server.hostname:
            found["server.address"] = server.hostname
            found["server.port"] = server.port or (443 if origin.scheme == b"https" else 80)
    return found
