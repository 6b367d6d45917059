"""OpenTelemetry spans for a request, its steps and its attempts. With tracing off, none of this is in the stack."""

import asyncio
import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from gateway.http.context import Origin
from gateway.http.errors import BadStatus, ClientError, reason_of, status_of
from gateway.http.messages import TRACING, Handler, Request, Response, without
from gateway.resilience import RateLimited
from gateway.telemetry.propagators import MISSING, propagate

log = logging.getLogger("gateway")

A = TypeVar("A")
T = TypeVar("T")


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
            attributes = {"http.request.method": request.method, "http.route": path}
            attributes["url.path"] = hide(request.path.decode())
            attributes["gateway.request_id"] = context.request_id.decode()
            outer = otel_context.attach(propagate.extract(carrier, otel_context.get_current()))
            try:
                with self._span(f"{request.method} {path}", SpanKind.SERVER, attributes) as span:
                    _note_server(span, context.origin)
                    context.outcome.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
                    response = _noted(span, await handler(request))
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

    def attempt(self, upstream: str, handler: Handler) -> Handler:
        async def traced(request: Request) -> Response:
            attributes = {"http.request.method": request.method, "gateway.upstream": upstream}
            with self._span(f"{request.method} {upstream}", SpanKind.CLIENT, attributes) as span:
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
                    return _noted(span, response)
                except BadStatus as error:
                    origin = error.response.origin
                    raise
                finally:
                    _note_server(span, origin or _first_origin(request.tried[earlier:]))

        return traced

    @contextmanager
    def _span(self, name: str, kind: SpanKind, attributes: dict[str, str]) -> Iterator[Span]:
        """An error is told only by its reason, since its text and its cause may hold an address or a secret."""
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except asyncio.CancelledError:
                span.set_attribute("gateway.cancelled", True)
                raise
            except Exception as error:
                if isinstance(error, BadStatus) and (error.relayed or kind is SpanKind.CLIENT):
                    span.set_attribute("http.response.status_code", error.response.status)
                elif kind is SpanKind.SERVER:
                    span.set_attribute("http.response.status_code", status_of(error))
                if not isinstance(error, ClientError | RateLimited):
                    span.set_attribute("error.type", reason_of(error))
                    span.set_status(StatusCode.ERROR)
                raise


def _noted(span: Span, response: Response) -> Response:
    span.set_attribute("http.response.status_code", response.status)
    return response


def _first_origin(endpoints: list[Any]) -> Origin | None:
    return endpoints[0].origin if endpoints else None


def _note_server(span: Span, origin: Origin | None) -> None:
    if origin is None:
        return
    span.set_attribute("url.scheme", origin.scheme.decode())
    with suppress(ValueError):  # a client's Host may hold anything
        server = urlsplit("//" + origin.authority.decode())
        if server.hostname:
            span.set_attribute("server.address", server.hostname)
            span.set_attribute("server.port", server.port or (443 if origin.scheme == b"https" else 80))
