"""Endpoints, timeouts, retries, breakers and bulkheads."""

import pytest

from tests.virtual import Service, virtual

SHOP = "zuul.ignoredServices=*\nzuul.routes.shop=/shop/**\nshop.ribbon.listOfServers=a.test:1\n"
HYSTRIX = "hystrix.command.default.execution.isolation.thread.timeoutInMilliseconds"


def test_a_service_has_the_defaults_of_ribbon_and_hystrix_written_out(zuul):
    result = zuul(SHOP)
    shop = result.upstream("shop")
    assert shop.timeout == 1
    assert shop.connect_timeout == 1
    assert shop.retry is None
    assert "min_calls: 20, failure_rate: 0.5, window: 10s, cooldown: 5s" in result.text
    assert "max_concurrent: 100" in result.text


def test_a_url_has_the_host_timeouts_and_no_breaker(zuul):
    keys = "zuul.routes.shop.url=https://shop.test/base\n"
    shop = zuul(keys).upstream("shop")
    assert shop.timeout == 10
    assert shop.connect_timeout == 2
    assert shop.breaker is None
    assert shop.tls.verify is True
    shop = zuul(keys + "zuul.host.socket-timeout-millis=0\nzuul.sslHostnameValidationEnabled=false").upstream("shop")
    assert shop.timeout is None
    assert shop.tls.verify is False


def test_a_services_own_keys_win_over_the_shared_ones(zuul):
    result = zuul(SHOP + "shop.ribbon.ReadTimeout=2500\nribbon.ReadTimeout=9000\nribbon.ConnectTimeout=300\n"
        "hystrix.command.default.circuitBreaker.errorThresholdPercentage=90\n"
        "hystrix.command.shop.circuitBreaker.errorThresholdPercentage=25\n"
        "zuul.semaphore.maxSemaphores=7\nzuul.eureka.shop.semaphore.maxSemaphores=9")  # fmt: skip
    shop = result.upstream("shop")
    assert shop.timeout == 2.5
    assert shop.connect_timeout == 0.3
    assert shop.breaker.failure_rate == 0.25
    assert shop.bulkhead.max_concurrent == 9
    assert result.notes == ""


@pytest.mark.parametrize(
    ("keys", "timeout", "deadline"),
    [
        ("", 3, None),
        (f"{HYSTRIX}=8000", 3, 8),
        (f"{HYSTRIX}=2000", 2, None),
        (f"{HYSTRIX}=2000\nzuul.retryable=true", 2, None),
        (f"{HYSTRIX}=2000\nhystrix.command.shop.execution.timeout.enabled=false", 3, None),
    ],
)
def test_hystrixs_timeout_is_the_deadline_unless_it_is_shorter_than_ribbons(zuul, keys, timeout, deadline):
    result = zuul(f"{SHOP}ribbon.ReadTimeout=3000\n{keys}")
    config = result.config()
    assert ("each attempt may take as long" in result.notes) == ("retryable" in keys)
    assert config.upstreams["shop"].timeout == timeout
    assert config.routes[0].deadline == deadline


@pytest.mark.parametrize(
    ("keys", "method", "service", "calls"),
    [
        ("", "GET", {"delay": 9}, 2),
        ("ribbon.MaxAutoRetries=1\nribbon.MaxAutoRetriesNextServer=2", "GET", {"delay": 9}, 6),
        ("zuul.retryable=false", "GET", {"delay": 9}, 1),
        ("", "GET", {"status": 503}, 1),
        ("ribbon.retryableStatusCodes=404, 503", "GET", {"status": 503}, 2),
        ("", "PUT", {"delay": 9}, 1),
        ("ribbon.OkToRetryOnAllOperations=true", "PUT", {"delay": 9}, 2),
        ("ribbon.OkToRetryOnAllOperations=true", "POST", {"delay": 9}, 1),
    ],
)
@virtual
async def test_retries_follow_ribbon_except_for_unsafe_writes(zuul, keys, method, service, calls):
    shop, result = Service(**service), zuul(f"{SHOP}zuul.retryable=true\n{keys}")
    await result.simulated(shop=shop).get("/shop", method)
    assert len(shop.requests) == calls
    assert ("only idempotent methods" in result.notes) == ("OkToRetry" in keys)


@pytest.mark.parametrize(("service", "last"), [({"status": 500}, 500), ({"delay": 9}, 503)])
@virtual
async def test_timeouts_open_the_breaker_and_statuses_do_not(zuul, service, last):
    keys = "hystrix.command.default.circuitBreaker.requestVolumeThreshold=3"
    gateway = zuul(SHOP + keys).simulated(shop=Service(**service))
    assert [(await gateway.get("/shop")).status for _ in range(4)][-1] == last


def test_routes_share_a_services_upstream_unless_they_differ_on_retries(zuul):
    more = "zuul.routes.b.serviceId=shop\nzuul.routes.c.serviceId=shop\nzuul.routes.c.retryable=true"
    assert [route.proxy.upstream for route in zuul(SHOP + more).config().routes] == ["shop", "shop", "shop-2"]


def test_a_thread_pools_size_is_the_bulkhead(zuul):
    result = zuul(SHOP + "zuul.ribbonIsolationStrategy=THREAD\nhystrix.threadpool.default.coreSize=30")
    assert result.upstream("shop").bulkhead.max_concurrent == 30
    assert "shared one thread pool" in result.notes


def test_eureka_wins_over_a_server_list_unless_it_is_turned_off(zuul):
    keys = SHOP + "eureka.client.service-url.defaultZone=http://me:hunter2@one.test/eureka/, http://two.test/eureka/\n"
    result = zuul(keys)
    assert result.urls("shop") == ["http://me:hunter2@one.test/eureka/", "http://two.test/eureka/"]
    assert result.upstream("shop").discovery.service == "shop"
    assert "shop.ribbon.listOfServers: left out" in result.notes
    assert "hunter2" not in result.notes
    assert zuul(keys + "ribbon.eureka.enabled=false\nribbon.IsSecure=true").urls("shop") == ["https://a.test:1"]


@pytest.mark.parametrize("keys", ["ribbon.eureka.enabled=false", "hystrix.command.shop.circuitBreaker.forceOpen=true"])
def test_a_service_that_zuul_could_not_call_answers_503(zuul, keys):
    result = zuul(f"zuul.routes.shop=/shop/**\n{keys}")
    assert result.config().routes[0].respond.status == 503
    assert "so the route answers 503" in result.notes


def test_a_password_in_a_routes_url_is_left_out(zuul):
    result = zuul("zuul.routes.shop.url=http://me:hunter2@shop.test")
    assert result.urls("shop") == ["http://shop.test"]
    assert "hunter2" not in result.text + result.notes


@pytest.mark.parametrize(
    ("server", "keys", "url"),
    [
        ("a.test:8443", "", "https://a.test:8443"),
        ("a.test:443", "ribbon.IsSecure=false", "http://a.test:443"),
        ("a.test:9443", "ribbon.securePorts=9443", "https://a.test:9443"),
        ("http://a.test:8443/path", "", "http://a.test:8443"),
        ("https://a.test", "ribbon.IsSecure=false", "https://a.test"),
        ("http://a.test:1", "shop.ribbon.IsSecure=true", "https://a.test:1"),
        ("${SERVER:a.test:443}", "", "https://a.test:443"),
    ],
)
def test_ribbons_rules_choose_the_scheme(zuul, server, keys, url):
    assert zuul(f"{SHOP}shop.ribbon.listOfServers={server}\n{keys}").urls("shop") == [url]


@pytest.mark.parametrize("written", ["${URLS}", "${URLS:b.test:2}", "${URLS:http://b.test:2}"])
@pytest.mark.parametrize(
    ("value", "url"),
    [("a.test:1", "http://a.test:1"), ("http://a.test:1", "http://a.test:1"), ("https://a.test", "https://a.test")],
)
def test_a_variable_may_hold_a_server_with_or_without_a_scheme(zuul, written, value, url):
    assert zuul(f"{SHOP}shop.ribbon.listOfServers={written}").urls("shop", URLS=value) == [url]


def test_with_discovery_off_the_list_is_used(zuul):
    keys = "eureka.instance.hostname=me\nspring.cloud.discovery.enabled=false"
    assert zuul(SHOP + keys).urls("shop") == ["http://a.test:1"]


def test_ribbons_eureka_settings_are_carried_over(zuul):
    keys = "zuul.routes.shop=/**\nribbon.UseIPAddrForServer=true\nshop.ribbon.DeploymentContextBasedVipAddresses=store"
    discovery = zuul(keys).upstream("shop").discovery
    assert discovery.service == "store"
    assert discovery.prefer_ip


@pytest.mark.parametrize(("custom", "passes"), [("true", True), ("false", False)])
def test_custom_sensitive_headers_alone_lets_every_header_pass(zuul, custom, passes):
    keys = f"zuul.routes.a.url=http://a.test\nzuul.routes.a.custom-sensitive-headers={custom}"
    assert ("Authorization" not in zuul(keys + "\nzuul.sensitiveHeaders=Authorization").text) is passes
