"""Paths, prefixes, precedence and headers."""

import pytest

from tests.tools.zuul.importing import reached
from tests.virtual import Service, virtual

SHOP = "zuul.routes.shop.url=http://shop.test\n"


@virtual
async def test_short_and_long_forms_route_together(zuul):
    result = zuul("""
        server.port = 9999
        ribbon.eureka.enabled=false
        zuul.routes.monolito=/**
        monolito.ribbon.listOfServers=http://localhost:8080,localhost:9090
        zuul.routes.pagamentos.url=http://localhost:8081
        zuul.routes.pagamentos.stripPrefix=false
        zuul.routes.distancia.path=/distancia/**
        distancia.ribbon.listOfServers=localhost:8082
    """)
    gateway = result.simulated()
    assert await reached(gateway, "/pagamentos/1?a=b") == ("pagamentos", "/pagamentos/1?a=b")
    assert await reached(gateway, "/distancia/restaurantes") == ("distancia", "/restaurantes")
    assert await reached(gateway, "/restaurantes/1") == ("monolito", "/restaurantes/1")
    assert result.urls("monolito") == ["http://localhost:8080", "http://localhost:9090"]
    assert str(result.config().listen) == "0.0.0.0:9999"
    assert result.notes == ""


@virtual
async def test_a_forward_answers_501_and_does_not_fall_to_the_catch_all(zuul):
    result = zuul(SHOP + "zuul.routes.shop.path=/**\nzuul.routes.local.url=forward:/local")
    assert await reached(result.simulated(), "/local/1") == 501
    assert "a.properties:3: zuul.routes.local.url: forward: ran Java code" in result.notes


def test_a_shadowed_route_is_reported_and_leaves_no_upstream(zuul):
    result = zuul(SHOP + "zuul.routes.cart.path=/shop/cart/**\nzuul.routes.cart.url=http://cart.test")
    assert result.paths == ["/shop/**"]
    assert list(result.config().upstreams) == ["shop"]
    assert "zuul.routes.cart.path, zuul.routes.cart.url: left out, since zuul.routes.shop came first" in result.notes


def test_an_overlap_gets_a_route_of_its_own_for_the_earlier_pattern(zuul):
    result = zuul("zuul.routes.docs.path=/*/docs/**\nzuul.routes.docs.url=http://docs.test\n" + SHOP)
    assert [(route.path, route.proxy.upstream) for route in result.config().routes] == [
        ("/{segment1}/docs/**", "docs"),
        ("/shop/docs/**", "docs"),
        ("/shop/**", "shop"),
    ]


@pytest.mark.parametrize("pattern", ["/**/admin/**", "/shop/*.sql", "/shop/v?", "/shop/{id:[0-9]+}"])
def test_an_ignored_pattern_that_cannot_be_expressed_warns_in_the_notes_and_in_the_file(zuul, pattern):
    result = zuul(f"{SHOP}zuul.ignoredPatterns={pattern}")
    assert "a.properties:2: WARNING: zuul.ignoredPatterns: left out" in result.notes
    assert "requests that Zuul refused can now pass through zuul.routes.shop" in result.notes
    assert "# WARNING: zuul.ignoredPatterns" in result.text


def test_a_pattern_that_cannot_be_expressed_and_overlaps_nothing_is_only_noted(zuul):
    result = zuul("zuul.routes.js=/static/*.js\n" + SHOP)
    assert "zuul.routes.js: left out" in result.notes
    assert result.exposes is False
    assert result.paths == ["/shop/**"]


@virtual
async def test_the_context_path_is_stripped_even_when_the_prefix_is_kept(zuul):
    keys = "server.servlet.context-path=/gw\nzuul.prefix=/api/\nzuul.strip-prefix=no\nzuul.ignored-patterns=/api/shop/x"
    gateway = zuul(SHOP + keys).simulated()
    assert await reached(gateway, "/gw/api/shop/1") == ("shop", "/api/1")
    assert await reached(gateway, "/gw/api/shop/x") == await reached(gateway, "/api/shop/1") == 404


def test_fields_beside_a_short_form_are_reported_and_have_no_effect(zuul):
    result = zuul("zuul.routes.shop=/s/**\nzuul.routes.shop.sensitiveHeaders=")
    assert "Cookie" in result.config().routes[0].proxy.request_headers.remove
    assert "zuul.routes.shop.sensitiveHeaders: left out" in result.notes


@pytest.mark.parametrize(
    ("keys", "passed"),
    [
        ("", {"x-key"}),
        ("zuul.sensitiveHeaders=", {"cookie", "set-cookie", "authorization", "x-key"}),
        ("zuul.sensitive-headers=Cookie , X-Key", {"set-cookie", "authorization"}),
        ("zuul.sensitiveHeaders=Cookie\nzuul.routes.shop.sensitiveHeaders[0]=X-Key", {"cookie", "set-cookie", "authorization"}),
        ("zuul.ignoredHeaders=X-Key\nzuul.routes.shop.sensitiveHeaders=", {"cookie", "set-cookie", "authorization"}),
    ],
)  # fmt: skip
@virtual
async def test_sensitive_headers_are_dropped_both_ways(zuul, keys, passed):
    names = ["cookie", "set-cookie", "authorization", "x-key"]
    shop = Service(headers=[(name.encode(), b"1") for name in names])
    outcome = await zuul(SHOP + keys).simulated(shop=shop).get("/shop", headers=dict.fromkeys(names, "1"))
    for headers in (shop.requests[0].headers, outcome.headers):
        assert {name.decode() for name, _ in headers}.intersection(names) == passed


@virtual
async def test_the_host_and_proxy_header_switches_are_carried_over(zuul):
    shop = Service()
    await zuul(SHOP + "zuul.addHostHeader=true\nzuul.addProxyHeaders=false").simulated(shop=shop).get("/shop")
    assert shop.requests[0].host == b"localhost"
    assert not [name for name, _ in shop.requests[0].headers if name.startswith(b"x-forwarded")]


@pytest.mark.parametrize(
    ("keys", "said"), [("", True), ("zuul.ignoredServices=a*", True), ("zuul.ignoredServices=*", False)]
)
def test_routes_from_discovered_services_are_said_to_be_unknown(zuul, keys, said):
    assert ("/<service>/**" in zuul(SHOP + keys).notes) == said


@pytest.mark.parametrize(
    "key",
    [
        "zuul.servletPath",
        "zuul.routes.shop.stripPrefixes",
        "zuul.routes.shop.retryable",
        "zuul.routes.other.pth",
        "ribbon.eager-load.enabled",
        "ribbon.ReadTimeout",
        "other.ribbon.listOfServers",
        "hystrix.command.default.requestLog.enabled",
        "server.ssl.key-store-password",
        "spring.security.user.password",
    ],
)
def test_a_key_that_is_not_carried_over_is_named_without_its_value(zuul, key):
    result = zuul(f"{SHOP}{key}=hunter2")
    assert any(line.startswith("a.properties:2: ") and key in line for line in result.notes.splitlines())
    assert "hunter2" not in result.notes + result.text
