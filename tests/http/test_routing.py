import itertools

import pytest

from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.routing import Pattern, Route, Router


def router(*names):
    """Each name is `[METHOD ][host]/path`."""
    routes = []
    for name in names:
        method, _, rest = name.rpartition(" ")
        host, _, path = rest.partition("/")
        routes.append(Route(name, Pattern("/" + path), frozenset([method]) if method else None, host or None, None))
    return Router(routes)


def match(table, path, method="GET", host=b"any.test"):
    request = Request(method, path.encode(), b"", [], None, Context(b""), host)
    try:
        return table.match(request).name, request.context
    except ClientError as refusal:
        return refusal.reason, refusal


def test_the_most_specific_path_wins_in_any_order():
    expected = {"/a/b": "/a/b", "/a/7": "/a/{n:int}", "/a/x": "/a/{s}", "/a/x/y": "/a/**", "/a": "/a/**", "/ab": "/**"}
    for names in itertools.permutations(set(expected.values())):
        table = router(*names)
        assert {path: match(table, path)[0] for path in expected} == expected


def test_a_dead_end_goes_back_to_a_less_specific_branch():
    assert match(router("/a/b/c", "/a/{x}/d"), "/a/b/d")[0] == "/a/{x}/d"


def test_parameters_are_decoded_once_and_the_rest_stays_as_sent():
    _, context = match(router("/{name}/{id:int}/**"), "/caf%C3%A9%252F/007/x%2Fy/")
    assert context.params == {"name": "café%2F", "id": 7}
    assert context.rest == b"/x%2Fy/"


@pytest.mark.parametrize("path", ["/n/", "/n/-1", "/n/1.0", "/n/%D9%A3", "/n/" + "9" * 5000])
def test_an_integer_is_ascii_digits(path):
    assert match(router("/n/{id:int}"), path)[0] == "no_route"


def test_a_method_that_no_route_takes_is_told_which_are_allowed():
    reason, refusal = match(router("GET /a", "PUT /{x}"), "/a", "POST")
    assert reason == "method_not_allowed"
    assert refusal.headers == [(b"allow", b"GET, PUT")]
    assert match(router("GET /a", "/**"), "/a", "POST")[0] == "/**"


@pytest.mark.parametrize(
    ("host", "name"),
    [(b"API.test:80", "api.test/a"), (b"api.test.", "api.test/a"), (b"x.y.test", "*.test/a"), (b"test", "/a")],
)
def test_a_named_host_comes_before_a_wildcard_and_before_none(host, name):
    assert match(router("/a", "*.test/a", "api.test/a"), "/a", host=host)[0] == name


@pytest.mark.parametrize(
    "path",
    [
        "/public/../private/x",
        "/public/%2e%2E/private/x",
        "/public/..%2Fprivate/x",
        "/public/..%5Cprivate/x",
        "/public/..;/private/x",
        "/./private/x",
        "//private/x",
        "/private%2Fx",
        "/private;a=b/x",
        "/private\\x",
        "/%70rivate/x",
    ],
)
def test_no_spelling_gets_around_a_route(path):
    assert match(router("/private/**", "/public/**", "/**"), path)[0] in ("/private/**", "bad_request")


@pytest.mark.parametrize("path", ["/public/a%2Fb", "/public//a", "/public/a;v=1", "/public/.well-known", "/public/..."])
def test_an_unusual_path_that_no_other_route_could_claim_passes(path):
    assert match(router("/private/**", "/public/**", "/**"), path)[0] == "/public/**"


@pytest.mark.parametrize(
    "text", ["a", "/a/**/b", "/a*", "/{x}.{y}", "/{x}?y", "/{x}*", "/{x:float}", "/{x}/{x}", "//a", "/a?b", "/.."]
)
def test_a_bad_pattern_is_refused(text):
    with pytest.raises(ValueError):
        Pattern(text)


@pytest.mark.parametrize(("guard", "path"), [("/a/{x}", "/a//x"), ("/a/{x}/{y}/**", "/a/x%2Fy"), ("/a", "/a;v=1")])
def test_a_wildcard_is_no_way_round_a_narrower_route(guard, path):
    assert match(router(guard, "/a/**", "/**"), path)[0] == "bad_request"


@pytest.mark.parametrize(
    ("guarded", "open", "path"),
    [
        ("/users/{id:int}/**", "/users/**", "/users/7;x/card"),
        ("/orders/**", "/orders/{id}", "/orders/7%2Finvoice"),
        ("/api/admin/**", "/**", "/api;x%2Fy/admin/x"),
        ("/api/admin/**", "/**", "/api%3Bx%5cadmin"),
    ],
)
def test_no_reading_of_a_path_gets_round_auth(guarded, open, path):
    def table(guard_of_the_other):
        return Router(
            [
                Route("a", Pattern(guarded), None, None, None, {"auth": "one"}),
                Route("b", Pattern(open), None, None, None, guard_of_the_other),
            ]
        )

    assert match(table({}), path)[0] == match(table({"auth": "other"}), path)[0] == "bad_request"


def test_a_parameter_with_text_around_it_comes_between_a_literal_and_a_bare_one():
    expected = {
        "/en.json": "/en.json",
        "/pt.min.json": "/{x}.min.json",
        "/7.json": "/{x:int}.json",
        "/pt.json": "/{x}.json",
        "/.json": "/{x}",
    }
    for names in itertools.permutations(expected.values()):
        table = router(*names)
        assert {path: match(table, path)[0] for path in expected} == expected


def test_the_text_around_a_parameter_is_not_part_of_its_value():
    _, context = match(router("/v{version:int}/{lang}.json"), "/v2/pt.BR%2Ejson")
    assert context.params == {"version": 2, "lang": "pt.BR"}


@pytest.mark.parametrize("path", ["/aba", "/abba", "/xbxba", "/abxbx"])
def test_a_parameter_needs_a_value_and_all_of_its_text(path):
    assert match(router("/ab{x}ba"), path)[0] == "no_route"


def test_a_bare_parameter_is_no_way_round_one_with_text():
    assert match(router("/{x}.json", "/{x}"), "/a.json;v=1")[0] == "bad_request"
