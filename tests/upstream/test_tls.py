import asyncio
import socket
import ssl
from contextlib import suppress

import hypercorn.asyncio
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from gateway.upstream.transport import ConnectionOptions
from tests.upstream.exchanges import fetch, opened
from tests.wire import request


@pytest.fixture
def pem(tmp_path, authority):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("server", "client"):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    return tmp_path


@pytest.mark.parametrize(
    ("tls", "status"),
    [
        ("{ca: ca.pem, cert: client.pem}", 200),
        ("{verify: false, cert: client.pem}", 200),
        ("{ca: ca.pem}", 502),
        ("{cert: client.pem}", 502),
    ],
)
async def test_a_private_ca_and_a_client_certificate(proxy, upstream, pem, tls, status):
    demanding = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem / "ca.pem")
    demanding.load_cert_chain(pem / "server.pem")
    demanding.verify_mode = ssl.CERT_REQUIRED
    assert (await (await proxy(await upstream(tls=demanding), upstream=f"tls: {tls}")).get()).status == status


def without_key_usage(authority):
    """The CA's certificate as a plain `openssl req -x509` would have made it."""
    full = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    extensions = [each for each in full.extensions if not isinstance(each.value, x509.KeyUsage)]
    validity = (full.not_valid_before_utc.replace(tzinfo=None), full.not_valid_after_utc.replace(tzinfo=None))
    builder = x509.CertificateBuilder(full.issuer, full.subject, key.public_key(), 1, *validity, extensions)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize("kind", ["plain", "intermediate"])
async def test_a_ca_that_curl_accepts_is_accepted(proxy, upstream, authority, tmp_path, monkeypatch, kind):
    issuer = authority if kind == "plain" else authority.create_child_ca()
    (tmp_path / "ca.pem").write_bytes(without_key_usage(issuer) if kind == "plain" else issuer.cert_pem.bytes())
    serving, create = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context
    issuer.issue_cert("127.0.0.1").configure_cert(serving)

    def strict_as_on_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_as_on_python_3_13)
    assert (await (await proxy(await upstream(tls=serving), upstream="tls: {ca: ca.pem}")).get()).status == 200


async def test_the_listener_serves_tls_and_a_reload_renews_its_certificate(serve, upstream, pem):
    server = await upstream()
    text = f"tls: {{cert: server.pem}}\nupstreams: {{up: {{urls: '{server.url}'}}}}\nroutes: [{{path: /, proxy: {{upstream: up}}}}]"
    gateway = await serve(text)
    peer = await gateway.connect(request(), ssl=ssl.create_default_context(cafile=pem / "ca.pem"))
    assert (await peer.answer()).body == b"ok"
    assert server.requests[0]["x-forwarded-proto"] == "https"
    assert server.requests[0]["x-forwarded-port"] == "443"

    renewed, trusting = trustme.CA(), ssl.create_default_context()
    renewed.configure_trust(trusting)
    renewed.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem / "server.pem")
    assert await gateway.reload(text) == []
    assert (await (await gateway.connect(request(), ssl=trusting)).answer()).body == b"ok"


async def test_a_call_cancelled_as_its_handshake_ends_logs_nothing(upstream, pem, caplog):
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(pem / "server.pem")

    class AnsweredAtOnce(ssl.SSLContext):
        """As on a busy loop: the server's answer and the cancellation both come before the caller runs again."""

        def wrap_bio(self, incoming, outgoing, **options):
            client = super().wrap_bio(incoming, outgoing, **options)
            for side in (client, serving.wrap_bio(outgoing, incoming, server_side=True)):
                with suppress(ssl.SSLWantReadError):
                    side.do_handshake()
            call.cancel()
            return client

    context = AnsweredAtOnce(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(pem / "ca.pem")
    server = await upstream()
    async with opened("native", f"https://127.0.0.1:{server.port}", ConnectionOptions(tls=context)) as carrier:
        call = asyncio.create_task(fetch(carrier))
        await asyncio.wait([call])
    assert call.cancelled()
    assert caplog.text == ""


async def report_version(scope, receive, send):
    if scope["type"] == "http":
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": f"{scope['http_version']} {len(body)}".encode()})


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_http2_upstreams(serve, pem, scheme):
    sock, config, stop = socket.create_server(("127.0.0.1", 0)), hypercorn.Config(), asyncio.Event()
    port = sock.getsockname()[1]
    config.bind, config.graceful_timeout = f"fd://{sock.detach()}", 0.01
    if scheme == "https":
        config.certfile = config.keyfile = str(pem / "server.pem")
    server = asyncio.create_task(hypercorn.asyncio.serve(report_version, config, shutdown_trigger=stop.wait))
    tls = "tls: {ca: ca.pem}" if scheme == "https" else ""
    gateway = await serve(f"""
        upstreams: {{up: {{urls: "{scheme}://127.0.0.1:{port}", transport: httpx, http2: true, {tls}}}}}
        routes: [{{path: /, proxy: {{upstream: up}}}}]
    """)
    answers = await asyncio.gather(*(gateway.get("/", "POST", body=b"x" * size) for size in (0, 1, 2, 300_000)))
    assert [answer.body for answer in answers] == [b"2 0", b"2 1", b"2 2", b"2 300000"]
    await gateway.stop()
    stop.set()
    await server
