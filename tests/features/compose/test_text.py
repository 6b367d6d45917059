"""Text arrives as it was, or there is an error."""

import pytest

from tests.virtual import Service, Simulated, composed, virtual


@pytest.mark.parametrize(
    ("body", "content_type", "value"),
    [
        ("São".encode("latin-1"), b"text/plain; charset=ISO-8859-1", "São"),
        ('["São"]'.encode("utf-16"), b'application/json; charset="UTF-16"', ["São"]),
        ("São".encode("latin-1"), b"text/plain", "failed"),
        ("東".encode("shift_jis"), b'text/plain; a=";charset=utf-16"; charset=Shift_JIS', "東"),
        ("€".encode("cp1252"), b"text/plain;charset=windows-1252", "€"),
        *(
            (b"x-", b"text/plain; charset=" + name, "failed")
            for name in (b"klingon", b"punycode", b"idna", b"unicode_escape", b"utf-7", b"zlib", b"rot13")
        ),
    ],
)
@virtual
async def test_a_part_is_read_in_its_charset_live_and_stale(body, content_type, value):
    a = Service(body, headers=[(b"content-type", content_type)])
    gateway = composed("a: {upstream: a, path: /, into: a, stale: 1m, fallback: failed}", a=a)
    for a.status in (200, 500):
        assert (await gateway.get()).json() == {"a": value}


@virtual
async def test_a_requests_body_is_utf8_or_is_refused():
    gateway = composed("a: {upstream: a, path: /}", "methods: POST, response: '{{ body }}'", a=Service({}))
    headers = {"content-type": "application/json; charset=latin1"}
    assert (await gateway.get("/", "POST", headers, '"São"'.encode("latin-1"))).status == 415
    assert (await gateway.get("/", "POST", {}, '"São"'.encode())).json() == "São"


@virtual
async def test_a_clients_bytes_that_are_not_utf_8_pass_into_a_url_and_are_refused_in_json():
    a = Service({})
    gateway = Simulated(
        """routes:
        - {path: '/url/{p}', compose: {a: {upstream: a, path: '/{{ path.p }}?q={{ query.q }}'}}}
        - {path: /json, respond: {body: ['{{ query.q }}']}}""",
        a=a,
    )
    await gateway.get("/url/S%E3o?q=S%E3o")
    assert a.targets == ["/S%E3o?q=S%E3o"]
    assert (await gateway.get("/json?q=S%E3o")).status == 400
    assert (await gateway.get("/json?q=S%C3%A3o&other=%E3")).json() == ["São"]


@virtual
async def test_a_step_sends_each_single_valued_header_once():
    a = Service({})
    step = "a: {upstream: a, path: /, method: POST, body: {}, headers: {X-Request-Id: mine}}"
    await composed(step, "forward_headers: [Accept, Content-Type]", a=a).get(
        headers={"accept": "a/b", "content-type": "c/d"}
    )
    sent = sorted(pair for pair in a.requests[0].headers if not pair[0].startswith(b"x-forwarded"))
    assert sent == [
        (b"accept", b"a/b"),
        (b"content-type", b"application/json"),
        (b"user-agent", b"resilient-gateway"),
        (b"x-request-id", b"mine"),
    ]
