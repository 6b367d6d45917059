import asyncio
from hashlib import sha256

import pytest

from tests.virtual import Service, Simulated, virtual

SECRET = "secret: a-secret-of-thirty-two-bytes-or-more"
SETS = "{X-User: '{{ claims.sub }}', X-Role: staff, X-Org: '{{ query.org }}', X-Version: '2', Accept: a/b}"
SENT = dict.fromkeys(["x-user", "x_user", "x.user", "x-role", "x-org", "x-version", "accept"], "forged")
FORWARD = f"forward_headers: [{', '.join(SENT)}]"


def forged(service):
    (request,) = service.requests
    return {name.decode() for name, value in request.headers if value == b"forged"}


@pytest.mark.parametrize(
    "setter",
    [
        f"proxy: {{upstream: app, request_headers: {{set: {SETS}}}}}",
        f"compose: {{a: {{upstream: app, path: /a, headers: {SETS}}}}}",
    ],
)
@pytest.mark.parametrize(
    "route",
    [
        "proxy: {upstream: app}",
        "proxy: {upstream: split}",
        "proxy: {upstream: mirrored}",
        "proxy: {upstream: down}, fallback: {upstream: app}",
        f"compose: {{a: {{upstream: app, path: /b}}}}, {FORWARD}",
        f"compose: {{a: {{upstream: down, secondary: app, path: /b}}}}, {FORWARD}",
    ],
)
@virtual
async def test_an_identity_header_reaches_its_upstream_from_no_client(setter, route):
    app, other = Service({}), Service({})
    text = f"""
        upstreams:
          app: {{urls: 'http://app.test'}}
          other: {{urls: 'http://other.test'}}
          down: {{urls: 'http://down.test'}}
          split: {{split: {{app: 1}}}}
          mirrored: {{urls: 'http://mirrored.test', mirror: {{upstream: app}}}}
        routes:
          - {{path: /a, auth: {{{SECRET}}}, {setter}}}
          - {{path: /b, {route}}}
          - {{path: /c, proxy: {{upstream: other}}}}
    """
    gateway = Simulated(text, app=app, other=other, down=Service(status=500), mirrored=Service({}))
    assert [(await gateway.get(path, headers=SENT)).status for path in ("/b", "/c")] == [200, 200]
    await asyncio.sleep(1)
    assert forged(app) == {"x-version", "accept"}
    assert forged(other) == set(SENT)


@pytest.mark.parametrize("header", ["X-Api-Key", "Authorization"])
@pytest.mark.parametrize(
    "route",
    ["proxy: {upstream: app}", "compose: {a: {upstream: app, path: /b, query: '{{ query }}'}}, forward_headers: [%s]"],
)
@virtual
async def test_the_gateways_own_credentials_pass_through_no_route(tmp_path, header, route):
    keys = tmp_path / "keys.yaml"
    keys.write_text(f"version: 1\nkeys: [{{claims: {{sub: a}}, sha256: '{sha256(b'forged').hexdigest()}'}}]")
    app = Service({})
    text = f"""
        routes:
          - {{path: /keyed, auth: {{api_keys: {{file: '{keys}', header: {header}}}}}, respond: {{}}}}
          - {{path: /socket, auth: {{{SECRET}, query: token}}, respond: {{}}}}
          - {{path: /b, {route.replace("%s", header)}}}
    """
    gateway = Simulated(text, app=app)
    await gateway.get("/b?token=aa.bb.cc&page=2", headers={header: "forged"})
    assert forged(app) == set()
    await gateway.get("/b?token=1234", headers={"authorization": "Basic eA=="})
    assert app.targets == ["/b?page=2", "/b?token=1234"]
    if header == "Authorization":
        assert app.requests[1].header("authorization") == "Basic eA=="


@virtual
async def test_a_route_may_pass_a_withheld_header_on_by_name():
    app = Service()
    text = f"""
        routes:
          - {{path: /a, auth: {{{SECRET}}}, proxy: {{upstream: app, request_headers: {{set: {SETS}}}}}}}
          - {{path: /b, proxy: {{upstream: app, request_headers: {{set: {{X-Org: '{{{{ headers."x-org" }}}}'}}}}}}}}
    """
    await Simulated(text, app=app).get("/b", headers=SENT | {"x-original-url": "forged"})
    assert forged(app) == {"x-org", "x-version", "accept"}
