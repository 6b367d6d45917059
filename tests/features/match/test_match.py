import pytest

from gateway.config import ConfigError
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.virtual import Simulated, load, virtual

ROUTES = """
    upstreams: {}
    routes:
      - {path: /p, respond: {body: plain}}
      - {path: /p, match: {headers: {X-Beta: 1}}, respond: {body: beta}}
      - {path: /p, match: {headers: {X-Beta: 1}, query: {city: São}}, respond: {body: both}}
      - {path: /only, match: {query: {v: 2}}, respond: {body: only}}
"""
GUARD = "require: [{that: '{{ query.key }}'}]"


@pytest.mark.parametrize(
    ("target", "headers", "expected"),
    [
        ("/p", {}, "plain"),
        ("/p", {"x-beta": "2"}, "plain"),
        ("/p", {"x-beta": "1"}, "beta"),
        ("/p", {"x_beta": "1"}, "beta"),
        ("/p?city=S%C3%A3o", {"x-beta": "1"}, "both"),
        ("/p", {"x-beta": "1", "x_beta": "0"}, 400),
        ("/only?v=2", {}, "only"),
        ("/only?v=2&v=3", {}, 400),
        ("/only", {}, 404),
    ],
)
@virtual
async def test_the_route_with_the_most_conditions_that_hold_wins(target, headers, expected):
    response = await Simulated(ROUTES).get(target, headers=headers)
    assert (response.body.decode().strip('"') if response.status == 200 else response.status) == expected


@virtual
async def test_the_plain_route_varies_by_the_header_too():
    assert (await Simulated(ROUTES).get("/p")).header("vary") == "x-beta"


def test_routes_that_differ_in_match_are_reachable_and_have_their_own_names():
    config = load(ROUTES)
    assert findings(config) == []
    assert config.routes[1].name == "/p [x-beta=1]"


@pytest.mark.parametrize("guarded", ["path: /a/b", "path: /a/**", "path: '/a/{x}', methods: POST"])
def test_a_match_that_passes_around_a_guard_is_refused(guarded):
    routes = "routes: [{%s, %s, respond: {}}, {path: /a/b, match: {query: {v: 2}}, respond: {}, %s}]"
    with pytest.raises(ConfigError, match="give this route the same `require`"):
        load(routes % (guarded, GUARD, ""))
    assert len(load(routes % (guarded, GUARD, GUARD)).routes) == 2


@virtual
async def test_where_paths_overlap_in_part_the_guarded_route_wins():
    gateway = Simulated(f"""
        upstreams: {{}}
        routes:
          - {{path: '/{{x}}/secret', {GUARD}, respond: {{}}}}
          - {{path: '/a/{{y}}', match: {{query: {{v: 2}}}}, respond: {{}}}}
    """)
    assert [(await gateway.get(f"/a/{name}?v=2")).status for name in ("open", "secret")] == [200, 403]


def test_the_openapi_document_has_the_conditions_as_parameters():
    found = {
        path: {each["name"]: each.get("required", False) for each in item["get"]["parameters"]}
        for path, item in add_routes({}, load(ROUTES))["paths"].items()
    }
    assert found == {"/p": {"X-Beta": False, "city": False}, "/only": {"v": True}}
