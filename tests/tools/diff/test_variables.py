"""A value from a variable is not printed, however plain it looks and wherever a line quotes it."""

import pytest

from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version

UP = "upstreams: {up: {urls: 'http://up'}}\n"
PROXY = "proxy: {upstream: up}"
USED = f"routes: [{{path: /a, {PROXY}}}]"
AUTH = "auth: {jwks_url: 'https://id/keys', issuer: us}"
VALUES = {"S": "plum", "P": "/hooks/plum", "U": "https://up/hooks/plum/in", "L": "https://a/plum,https://b/plum"}
VALUES |= {"B": "https://up:443", "T": "https://up:443/plum/", "Q": "/plum/{{query.a}}/plum?plum=1"}


def step(keys):
    return UP + f"routes: [{{path: /a, methods: POST, compose: {{a: {{upstream: up, method: POST, {keys}}}}}}}]"


FILES = [
    *(f"upstreams: {{up: {{urls: '{url}'}}}}\n{USED}" for url in ("${U}", "${U}/x", "http://up/${S}", "http://up:80/${S}/", "http://UP${P}", "${L}")),
    "upstreams: {up: {urls: 'http://up', health: {path: '/${S}'}}}\n" + USED,
    "upstreams: {up: {urls: 'http://up', oauth2: {token_url: '${U}', client_id: a, client_secret: b}}}\n" + USED,
    *(UP + f"routes: [{{path: '{path}', {PROXY}}}]" for path in ("${P}", "/${S}/{id}", "/{id}/${S}/", "/x/{id}/${S}/**", "${P}/{id}")),
    UP + f"routes: [{{path: '/{{id}}/${{S}}/{{n}}', {PROXY}}}, {{path: '/**', {AUTH}, {PROXY}}}]",
    UP + f"routes: [{{path: '/x/{{id}}/${{S}}', {AUTH}, {PROXY}}}, {{path: '/**', {PROXY}}}]",
    UP + "routes: [{path: /a, proxy: {upstream: up, rewrite: '${P}'}}]",
    UP + "routes: [{path: '/${S}/**', proxy: {upstream: up, strip_prefix: true}}]",
    UP + f"routes: [{{path: /a, auth: {{jwks_url: 'https://id:443/${{S}}', issuer: '${{U}}'}}, {PROXY}}}]",
    *(step(f"path: '{path}'") for path in ("${P}", "/${S}", "/{{query.a}}/${S}/{{query.b}}", "${P}/{{query.a}}", "${P}?a=b")),
    step("path: /w, undo: {path: '${P}'}"),
    UP + USED + "\ntracing: {endpoint: '${U}'}",
    UP + USED + "\nredis: 'redis://:${S}@cache/1'",
    UP + USED + "\ntracing: {endpoint: 'http://otel/${S}/v1/traces'}",
    "upstreams: {up: {urls: '${B}/${S}'}}\n" + USED,
    "upstreams: {up: {urls: ['${B}${P}', {url: '${U}', weight: 2}]}}\n" + USED,
    "upstreams: {up: {urls: '${B}/a/${S}/${S}'}}\n" + USED,
    "upstreams: {up: {urls: '${T}'}}\n" + USED,
    UP + f"routes: [{{path: '${{P}}/**', {PROXY}}}, {{path: '/hooks/{{a}}/b', {AUTH}, {PROXY}}}]",
    UP + f"routes: [{{path: '/${{S}}/{{a}}/c', {AUTH}, {PROXY}}}, {{path: '/{{b}}/x/{{c}}', {PROXY}}}]",
    UP + f"routes: [{{path: '/a', auth: {{jwks_url: '${{U}}?k=1', issuer: 'https://id/${{S}}'}}, {PROXY}}}]",
    UP + "routes: [{path: /a, respond: {status: 302, headers: {Location: '${U}'}}}]",
    step("path: '/a/${S}?b=c', query: {d: '${S}'}"),
    step("path: '/{{query.a}}${P}'"),
    step("path: '${Q}'"),
    UP + USED + "\nlogin: {issuer: '${U}', client_id: a, client_secret: b, url: 'https://shop/${S}', prefix: '/${S}'}",
]  # fmt: skip


@pytest.mark.parametrize("text", FILES)
def test_a_plain_word_from_a_variable_is_not_printed(tmp_path, monkeypatch, text):
    for name, value in VALUES.items():
        monkeypatch.setenv(name, value)

    def version(text):
        (file := tmp_path / "gateway.yaml").write_text(f"version: 1\n{text}")
        return Version(file)

    secret, written = version(text), text
    for name, value in VALUES.items():
        written = written.replace(f"${{{name}}}", value.replace("plum", "pear"))
    others = [version(written), version(UP + USED), version(UP + "routes: [{path: '/**', respond: {}}]")]
    found = [each for other in others for each in (*compare(other, secret), *compare(secret, other))]
    assert found
    assert [each.detail for each in found if "plum" in f"{each.route} {each.detail}"] == []
