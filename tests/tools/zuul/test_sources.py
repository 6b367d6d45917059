"""Several files, profiles and placeholders."""

import pytest

PROFILES = """
    spring.profiles.active: ${PROFILE:dev}
    spring.profiles.group.live: [prod]
    zuul.routes.shop.url: http://plain.test
    ---
    spring.profiles: dev, test
    zuul.routes.shop.url: http://dev.test
    ---
    spring: {config: {activate: {on-profile: "prod & !local"}}}
    zuul.routes.shop.url: http://prod.test
    ---
"""


@pytest.mark.parametrize(
    ("profiles", "host"),
    [([], "dev"), (["test"], "dev"), (["prod"], "prod"), (["live"], "prod"), (["prod", "local"], "plain")],
)
def test_profiles_choose_documents(zuul, profiles, host):
    result = zuul(PROFILES, ending="yml", profiles=profiles)
    assert result.urls("shop") == [f"http://{host}.test"]
    assert "this document is left out" in result.notes


def test_a_profile_that_no_document_has_is_reported(zuul):
    assert "--profile prd: no document" in zuul(PROFILES, ending="yml", profiles=["prd"]).notes


def test_a_later_file_wins_in_any_spelling_and_replaces_a_list_whole(zuul):
    first = "zuul: {ignoredPatterns: [/a, /b], routes: {shop: {url: 'http://old.test', stripPrefix: false}}}"
    second = "zuul.ignored-patterns: /c\nzuul.routes.shop: {url: 'http://new.test', strip_prefix: on}"
    result = zuul(first, second, ending="yml")
    assert result.paths == ["/c", "/shop/**"]
    assert result.urls("shop") == ["http://new.test"]
    assert result.config().routes[1].proxy.strip_prefix


def test_a_later_files_routes_are_tried_first(zuul):
    assert zuul("zuul.routes.all=/a/**", "zuul.routes.one=/a/b/**").paths == ["/a/b/**", "/a/**"]


def test_a_placeholder_for_the_environment_stays_one(zuul, monkeypatch):
    monkeypatch.setenv("PORT", "not the importer's business")
    result = zuul("""
        server.port=${PORT:9000}
        zuul.routes.shop.url=http://${HOST:shop.test}:81
        zuul.host.socketTimeoutMillis=${READ:250}
    """)
    assert result.config().listen.port == 9000
    assert result.urls("shop") == ["http://shop.test:81"]
    assert result.config(PORT="1").listen.port == 1
    assert result.urls("shop", HOST="b") == ["http://b:81"]
    assert result.upstream("shop").timeout == 0.25
    assert result.upstream("shop", READ="3000").timeout == 3


def test_a_placeholder_for_a_key_is_resolved(zuul):
    result = zuul("zuul.routes.shop.url=${shop.url:http://unused}/v1\nshop.url=http://${name}\nname=${HOST:a.test}")
    assert '"http://${HOST:-a.test}/v1"' in result.text


@pytest.mark.parametrize(
    ("url", "environment", "said"),
    [
        ("${SHOP}", {"SHOP": "http://a.test"}, "set the variable SHOP"),
        ("${SCHEME}://${HOST}", {"SCHEME": "http", "HOST": "a.test"}, "set the variable HOST"),
        ("${shop.base-url}", {"SHOP_BASE_URL": "http://a.test"}, "is read from the variable SHOP_BASE_URL"),
        ("${A:${B:http://a.test}}", {"B": "http://b.test"}, "A is read and B is not"),
    ],
)
def test_a_variable_that_needs_attention_is_reported(zuul, url, environment, said):
    result = zuul(f"zuul.routes.shop.url={url}")
    assert result.urls("shop", **environment) == ["http://a.test"]
    assert said in result.notes


def test_a_variable_that_shapes_the_output_is_fixed_at_its_default(zuul):
    result = zuul("zuul.routes.shop=${WHERE:/s}/**\nshop.ribbon.listOfServers=${SERVERS:a:1,b:2}")
    assert result.paths == ["/s/**"]
    assert result.urls("shop") == ["http://a:1", "http://b:2"]
    assert "the default of WHERE is used" in result.notes
    assert "the default of SERVERS is used" in result.notes


INCLUDES = """
    spring.profiles: locked
    zuul: {ignoredPatterns: /admin/**, routes.shop.url: "http://locked.test"}
    ---
    spring.profiles: prod
    spring.profiles.include: secure
    zuul.routes.shop.url: http://prod.test
    ---
    spring.profiles: secure
    spring.profiles.include: [locked, prod]
    ---
    spring.profiles: dev
    zuul.routes.shop.url: http://dev.test
"""


def test_a_profiles_document_includes_other_profiles(zuul):
    assert zuul(INCLUDES, ending="yml", profiles=["prod"]).paths == ["/admin/**", "/shop/**"]
    assert zuul(INCLUDES, ending="yml", profiles=["dev"]).paths == ["/shop/**"]


@pytest.mark.parametrize(("profiles", "host"), [(["prod", "dev"], "dev"), (["dev", "prod"], "locked")])
def test_the_profile_that_became_active_last_wins(zuul, profiles, host):
    assert zuul(INCLUDES, ending="yml", profiles=profiles).urls("shop") == [f"http://{host}.test"]
