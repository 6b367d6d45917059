import pytest

from tests.virtual import Service, Simulated, virtual


def proxying(path, options, service, url="http://up.test:81", top=""):
    return Simulated(
        f"upstreams: {{up: {{urls: '{url}'}}}}\nroutes: [{{path: '{path}', proxy: {{upstream: up, {options}}}}}]\n{top}",
        up=service,
    )


def sent(service):
    return {name.decode(): value.decode() for name, value in service.requests[-1].headers}


@pytest.mark.parametrize(
    ("path", "options", "asked", "target", "prefix"),
    [
        ("/a/**", "", "/a/b?x=1", "/a/b?x=1", None),
        ("/a/**", "strip_prefix: true", "/a/b%2Fc/?x=1", "/b%2Fc/?x=1", "/a"),
        ("/a/**", "strip_prefix: true", "/a", "/", "/a"),
        ("/a/{t}/**", "strip_prefix: true", "/a/b/c", "/c", "/a/b"),
        ("/api/a/**", "rewrite: /a/**", "/api/a/b", "/a/b", "/api"),
        ("/a/**", "rewrite: /v2/**", "/a", "/v2", None),
        ("/u/{id}", "rewrite: '/users/{{ path.id }}?v=2'", "/u/a%3Fb?x=1", "/users/a%3Fb?v=2&x=1", None),
    ],
)
@virtual
async def test_the_path_is_rewritten_and_the_prefix_told(path, options, asked, target, prefix):
    up = Service()
    await proxying(path, options, up).get(asked)
    assert up.targets == [target]
    assert sent(up).get("x-forwarded-prefix") == prefix


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("http://up.test:81/base/x?y=1#z", "http://front.test/a/x?y=1#z"),
        ("HTTP://UP.test:81/base", "http://front.test/a"),
        ("//up.test:81/base/x", "http://front.test/a/x"),
        ("http://up.test:81/elsewhere", "http://front.test/elsewhere"),
        ("/base/x", "/a/x"),
        ("/basement", "/basement"),
        ("x/y", "x/y"),
        ("https://other.test/base/x", "https://other.test/base/x"),
        ("http://up.test:810/base/x", "http://up.test:810/base/x"),
        ("http://up.test:81@other.test/", "http://up.test:81@other.test/"),
        ("app://callback", "app://callback"),
    ],
)
@virtual
async def test_only_the_upstreams_own_location_is_rewritten(location, expected):
    up = Service(status=302, headers=[(b"location", location.encode())])
    gateway = proxying("/a/**", "strip_prefix: true", up, "http://up.test:81/base")
    answer = await gateway.get("/a/b", headers={"host": "front.test"})
    assert answer.status == 302
    assert answer.header("location") == expected
    assert len(up.requests) == 1


@virtual
async def test_taking_the_base_path_off_cannot_turn_a_path_into_a_host():
    up = Service(status=302, headers=[(b"location", b"/base//other.test")])
    assert (await proxying("/**", "", up, "http://up.test/base").get()).header("location") == "/base//other.test"


@pytest.mark.parametrize(("options", "host"), [("", None), ("preserve_host: true", b"front.test:8443")])
@virtual
async def test_the_host_is_kept_only_when_asked(options, host):
    up = Service()
    await proxying("/**", options, up).get(headers={"host": "front.test:8443"})
    assert up.requests[0].host == host


@virtual
async def test_headers_are_set_and_removed_both_ways_even_on_a_500():
    up = Service(status=500, headers=[(b"server", b"x"), (b"x-frame-options", b"allow")])
    options = """request_headers: {set: {X-Tenant: "{{ query.t }}", X-User: "{{ query.u }}"}, remove: Cookie},
      response_headers: {set: {X-Frame-Options: DENY}, remove: [Server]}"""
    answer = await proxying("/**", options, up).get("/?t=7", headers={"cookie": "a", "x-user": "forged"})
    assert [sent(up).get(name) for name in ("x-tenant", "x-user", "cookie")] == ["7", None, None]
    assert answer.status == 500
    assert answer.header("server") is None
    assert answer.header("x-frame-options") == "DENY"


@virtual
async def test_a_value_cannot_add_a_header_line():
    up = Service()
    answer = await proxying("/**", "request_headers: {set: {X-T: '{{ query.t }}'}}", up).get("/?t=a%0D%0AX-Admin:1")
    assert answer.status == 400
    assert up.requests == []


CLAIMED = {
    "host": "inner.test:9999",
    "x-forwarded-for": "198.51.100.1, 203.0.113.9:5000, 127.0.0.2",
    "x-forwarded-host": "shop.test",
    "x-forwarded-port": "8443",
    "x-forwarded-proto": "https",
    "x-forwarded-prefix": "/edge/",
    "forwarded": "for=198.51.100.1",
    "x-real-ip": "198.51.100.1",
}


@virtual
async def test_forwarding_headers_from_a_stranger_are_replaced():
    up = Service()
    await proxying("/**", "", up, top="trusted_proxies: [192.0.2.0/24]").get(headers=CLAIMED)
    assert {name: value for name, value in sent(up).items() if name in CLAIMED} == {
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": "inner.test:9999",
        "x-forwarded-port": "9999",
        "x-forwarded-proto": "http",
    }


@virtual
async def test_forwarding_headers_from_a_trusted_proxy_are_believed():
    up = Service(status=201, headers=[(b"location", b"http://up.test:81/new")])
    answer = await proxying("/a/**", "strip_prefix: true", up, top="trusted_proxies: 127.0.0.0/8").get(
        "/a", headers=CLAIMED
    )
    assert [sent(up)[f"x-forwarded-{name}"] for name in ("for", "host", "port", "proto", "prefix")] == [
        "198.51.100.1, 203.0.113.9:5000, 127.0.0.2, 127.0.0.1",
        "shop.test:8443",
        "8443",
        "https",
        "/edge/a",
    ]
    assert up.requests[0].context.caller.address == "203.0.113.9"
    assert answer.header("location") == "https://shop.test:8443/edge/a/new"


STRIP, KEEP_HOST = "strip_prefix: true", "strip_prefix: true, preserve_host: true"
BEHIND_TLS = {"x-forwarded-proto": "https", "x-forwarded-prefix": "/edge"}


async def relayed(name, value, options=STRIP, base="", asked="/app/x", headers=None, path="/app/**"):
    up = Service(status=302, headers=[(name.encode(), value.encode())])
    gateway = proxying(path, options, up, f"http://up.corp.test:81{base}", "trusted_proxies: 127.0.0.1")
    return (await gateway.get(asked, headers={"host": "front.test", **(headers or {})})).header(name)


@pytest.mark.parametrize(
    ("options", "base", "location", "expected"),
    [
        (STRIP, "", "/app/login", "/app/login"),
        (STRIP, "", "/app", "/app"),
        (STRIP, "", "/apple", "/app/apple"),
        (STRIP, "", "http://up.corp.test:81/app/login", "http://front.test/app/login"),
        (STRIP, "", "http://front.test/sso", "http://front.test/sso"),
        (STRIP, "/shop", "/app/login", "/app/login"),
        (STRIP, "/shop", "/app/shop/login", "/app/login"),
        (STRIP, "/shop", "http://front.test/shop/login", "http://front.test/app/login"),
        (STRIP, "/app", "/app/login", "/app/login"),
        (STRIP, "/app/v1", "/app/v1/login", "/app/login"),
        ("rewrite: /v2/**", "", "/v2/login", "/app/login"),
        (KEEP_HOST, "", "http://front.test/login", "http://front.test/app/login"),
        (KEEP_HOST, "", "http://front.test:80/app/login", "http://front.test/app/login"),
        (KEEP_HOST, "", "https://front.test/login", "https://front.test/app/login"),
        (KEEP_HOST, "", "http://front.test:9000/login", "http://front.test:9000/login"),
        (STRIP + ", request_headers: {remove: X-Forwarded-Prefix}", "", "/app/login", "/app/app/login"),
        (STRIP + ", request_headers: {set: {X-Forwarded-Prefix: /out/}}", "", "/out/login", "/out/login"),
    ],
)
@virtual
async def test_a_location_gets_the_prefix_exactly_once(options, base, location, expected):
    assert await relayed("location", location, options, base) == expected


@pytest.mark.parametrize(
    ("options", "location", "expected"),
    [
        (STRIP, "/login", "/edge/app/login"),
        (STRIP, "/edge/app/login", "/edge/app/login"),
        (STRIP, "https://up.corp.test:81/login", "https://front.test/edge/app/login"),
        (KEEP_HOST, "http://front.test/login", "https://front.test/edge/app/login"),
        ("", "/edge/app/login", "/edge/app/login"),
        ("rewrite: /v2/**", "/edge/v2/login", "/edge/app/login"),
    ],
)
@virtual
async def test_a_trusted_proxys_prefix_and_scheme_are_restored_once(options, location, expected):
    assert await relayed("location", location, options, headers=BEHIND_TLS) == expected


@pytest.mark.parametrize("location", ["/app/7", "/app/app/7"])
@virtual
async def test_an_upstream_may_have_a_path_named_like_its_prefix(location):
    assert await relayed("location", location, asked="/app/app") == "/app/app/7"


@pytest.mark.parametrize(
    ("base", "asked", "location", "expected"),
    [
        ("", "/app", "login?a=b:c", "/app/login?a=b:c"),
        ("", "/app/", "login", "login"),
        ("/shop", "/app", "shop/", "/app/"),
        ("", "/app", "?page=2", "?page=2"),
        ("", "/app", "mailto:a@b.test", "mailto:a@b.test"),
    ],
)
@virtual
async def test_a_relative_location_stays_below_the_prefix(base, asked, location, expected):
    assert await relayed("location", location, base=base, asked=asked) == expected


ADDRESSES = [
    ("content-location", "/shop/a.json", "/app/a.json"),
    (
        "link",
        '<http://up.corp.test:81/shop/l?p=2,3>; rel="next"; title="a, </shop/b>", <//cdn.test/shop>, </shop/c>; anchor="/shop/d"',
        '<http://front.test/app/l?p=2,3>; rel="next"; title="a, </shop/b>", <//cdn.test/shop>, </app/c>; anchor="/app/d"',
    ),
    ("refresh", "5; url=/shop/a", "5; url=/app/a"),
    ("refresh", "0;URL='http://up.corp.test:81/shop'", "0;URL='http://front.test/app'"),
    ("refresh", "5", "5"),
    ("set-cookie", "path=/shop; Path=/shop; HttpOnly", "path=/shop; Path=/app; HttpOnly"),
    ("set-cookie", "a=1;path=/shop/cart/", "a=1;path=/app/cart/"),
    ("set-cookie", "__Host-a=1; Path=/; Secure", "__Host-a=1; Path=/; Secure"),
    ("set-cookie", "a=1; Path=/shopping", "a=1; Path=/shopping"),
    ("set-cookie", "a=1; Domain=UP.corp.test; Secure", "a=1; Secure"),
    ("set-cookie", "a=1; Domain=.corp.test", "a=1"),
    ("set-cookie", "a=1; Domain=front.test", "a=1; Domain=front.test"),
    ("set-cookie", "a=1; Domain=other.test", "a=1; Domain=other.test"),
]


@pytest.mark.parametrize(("name", "value", "expected"), ADDRESSES)
@virtual
async def test_every_header_with_an_address_is_rewritten_unless_that_is_off(name, value, expected):
    assert await relayed(name, value, base="/shop") == expected
    assert await relayed(name, value, STRIP + ", rewrite_urls: false", "/shop") == value


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [("", "/", "/"), ("", "/admin", "/app/admin"), ("", "/app/admin", "/app/admin"), ("/shop/v2", "/shop", "/app")],
)
@virtual
async def test_a_cookie_comes_back_where_the_upstream_meant_it_to(base, path, expected):
    assert await relayed("set-cookie", f"a=1; Path={path}", base=base) == f"a=1; Path={expected}"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("set-cookie", "a=1; Path=/b", "a=1; Path=/t%3BSecure%3E/b"), ("link", "</b>", "</t;Secure%3E/b>")],
)
@virtual
async def test_a_prefix_that_the_client_chose_cannot_end_its_field(name, value, expected):
    assert await relayed(name, value, asked="/t;Secure%3E/x", path="/{tenant}/**") == expected


@pytest.mark.parametrize(
    ("base", "asked", "target"),
    [("/orders", "/app?x=1", "/orders?x=1"), ("/orders", "/app/?x=1", "/orders/?x=1"), ("", "/app?x=1", "/?x=1")],
)
async def test_the_prefix_alone_is_sent_as_the_base_path_alone(serve, cli, upstream, transport, base, asked, target):
    server = await upstream()
    text = f"""
        upstreams: {{up: {{urls: "{server.url}{base}", transport: {transport}}}}}
        routes: [{{path: /app/**, proxy: {{upstream: up, strip_prefix: true}}}}]
    """
    await (await serve(text)).get(asked)
    assert server.requests[0].target == target
    assert f"GET {server.url}{target}" in (await cli("explain", text, "GET", asked)).output


async def test_explain_shows_whether_urls_are_rewritten(cli):
    text = "upstreams: {up: {urls: 'http://up.test'}}\nroutes: [{path: /, proxy: {upstream: up, rewrite_urls: false}}]"
    assert "rewrite_urls=false" in (await cli("explain", text, "GET", "/")).output


async def test_check_tells_parameters_apart_by_the_text_around_them(cli):
    def routes(*paths):
        return "routes: [" + ", ".join(f"{{path: '{path}', respond: {{}}}}" for path in paths) + "]"

    distinct = await cli("check", routes("/v1/{lang}.json", "/v1/{lang}.xml", "/v1/{lang}"), "--strict")
    assert distinct.exit_code == 0
    assert "/v1/{lang}.json" in distinct.output
    assert "can never match" in (await cli("check", routes("/v1/{lang}.json", "/v1/{other}.json"))).output
