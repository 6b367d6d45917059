"""OpenTelemetry's conventions for HTTP spans."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from tests.wire import reply

TEXT = """
    tracing: true
    upstreams: {up: {urls: "%s/v1", retry: {attempts: 2, delay: 0s}}}
    routes:
      - {path: /keyed, methods: POST, idempotency: true, proxy: {upstream: up}}
      - {path: /step, compose: {a: {upstream: up, path: "/bot${BOT}/a"}}}
      - {path: /proxied, proxy: {upstream: up}}
      - {path: /409, proxy: {upstream: up}, errors: [{status: 409}]}
      - {path: /502, proxy: {upstream: up}, errors: [{status: 502}]}
"""


@pytest.fixture
def traced(serve, upstream, monkeypatch):
    """Gives the upstream's URL, the request's span and those of its attempts."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    monkeypatch.setenv("BOT", "hunter2-hunter2")

    async def run(status, *request):
        server = await upstream(reply(status, {}))
        await (await serve(TEXT % server.url)).get(*request)
        *inner, outer = exporter.get_finished_spans()
        return server.url, outer, [each for each in inner if each.kind is SpanKind.CLIENT]

    return run


@pytest.mark.parametrize("status", [200, 404, 429, 503])
@pytest.mark.parametrize("asked", [("/keyed", "POST", b"Idempotency-Key: k"), ("/step",), ("/proxied",)])
async def test_a_5xx_is_an_error_and_so_is_a_4xx_on_an_attempt(traced, asked, status):
    _, request, attempts = await traced(status, *asked)
    assert attempts[0].attributes["http.response.status_code"] == status
    for span, is_error in [(request, status >= 500), (attempts[0], status >= 400)]:
        assert span.status.status_code is (StatusCode.ERROR if is_error else StatusCode.UNSET)
        assert ("error.type" in span.attributes) == is_error


async def test_urls_are_whole_but_for_their_querys_values(traced):
    url, request, attempts = await traced(503, "/proxied?key=secret&word", "GET", b"User-Agent: curl")
    assert [each.attributes["url.full"] for each in attempts] == [f"{url}/v1/proxied?key=REDACTED&REDACTED"] * 2
    assert [each.attributes.get("http.request.resend_count") for each in attempts] == [None, 1]
    got = [request.attributes[name] for name in ("url.query", "client.address", "user_agent.original")]
    assert got == ["key=REDACTED&REDACTED", "127.0.0.1", "curl"]


async def test_a_variable_in_a_path_is_hidden(traced):
    url, _, (attempt,) = await traced(200, "/step")
    assert attempt.attributes["url.full"] == url + "/v1/bot${BOT}/a"


async def test_an_unknown_method_is_other(traced):
    _, request, _ = await traced(200, "/proxied", "PURGE")
    assert (request.name, request.attributes["http.request.method"]) == ("HTTP /proxied", "_OTHER")
    assert request.attributes["http.request.method_original"] == "PURGE"


@pytest.mark.parametrize(("status", "sent"), [(503, 409), (404, 502)])
async def test_a_requests_span_has_the_status_that_an_errors_rule_gives(traced, status, sent):
    _, request, attempts = await traced(status, f"/{sent}")
    assert [each.attributes["http.response.status_code"] for each in (attempts[0], request)] == [status, sent]
    assert (request.status.status_code is StatusCode.ERROR) == (sent >= 500)
