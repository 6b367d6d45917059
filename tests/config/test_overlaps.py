import pytest

from gateway.config import ConfigError
from tests.virtual import load

AUTH = "auth: {secret: a-secret-of-thirty-two-bytes-or-more}"
ADMIN = "auth: {secret: a-secret-of-thirty-two-bytes-or-more, roles: admin}"
APP = "proxy: {upstream: app}"
STRIP = "proxy: {upstream: app, strip_prefix: true}"
READS = f"path: /admin/**, methods: GET, {AUTH}, {APP}"
OPEN = f"path: /**, {APP}"
WRITES = "methods: [POST, PUT, PATCH, DELETE]"


def routes(listed):
    upstreams = "upstreams: {app: {urls: 'http://app.test'}, other: {urls: 'http://other.test'}}"
    return load(f"{upstreams}\nroutes: [{', '.join(f'{{{each}}}' for each in listed)}]").routes


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([READS, OPEN], r"POST, PUT, PATCH, DELETE on this path would go through /\*\*.*`auth: false`"),
        ([READS, f"{OPEN}, auth: false"], "would go through"),
        ([READS, f"path: /admin/**, {APP}"], "would go through"),
        ([READS, f"path: '/{{x}}/users', {APP}"], "would go through"),
        ([READS, f"path: /admin/**, methods: POST, {APP}", OPEN], ": PUT, PATCH, DELETE on this path"),
        ([f"path: /a, methods: GET, {ADMIN}, {APP}", f"{OPEN}, {AUTH}"], "without this route's `auth`"),
        (["path: /a, methods: GET, respond: {status: 404}", OPEN], "would go through"),
        ([f"path: /a, {AUTH}, compose: {{a: {{upstream: app, path: /a}}}}", OPEN], "would go through"),
        ([f"path: '/{{a}}', {APP}", f"path: '/{{b}}', {AUTH}, {APP}"], "above takes this route's requests"),
        ([f"path: /a, {APP}", f"path: /a, rate_limit: {{limit: 1}}, {APP}"], "without its `rate_limit`"),
        ([f"path: /a, {APP}", "path: /a, respond: {status: 404}"], "above takes"),
        ([f"path: /a, methods: PUT, {APP}", f"path: /a, methods: [GET, PUT], {AUTH}, {APP}"], "above takes"),
        ([f"path: /v1/**, {AUTH}, {STRIP}", f"path: /v2/**, {STRIP}"], "reaches the same paths"),
        ([f"path: /report, {AUTH}, {APP}", f"path: /Report/, {APP}"], "reaches the same paths"),
        (
            [f"path: /a, request: {{query: {{type: object}}}}, {APP}", f"path: /a, match: {{query: {{v: 2}}}}, {APP}"],
            "`request`",
        ),
    ],
)
def test_a_route_that_turns_a_guard_off_is_refused(listed, message):
    with pytest.raises(ConfigError, match=message):
        routes(listed)


@pytest.mark.parametrize(
    "listed",
    [
        [READS],
        [READS, f"path: /admin/**, {WRITES}, auth: false, {APP}", OPEN],
        [READS, f"path: /admin/**, auth: false, {APP}", OPEN],
        [READS, "path: /admin/**, respond: {status: 405}", OPEN],
        [READS, f"{OPEN}, methods: GET"],
        [READS, f"{OPEN}, {ADMIN}"],
        [READS, "path: /**, proxy: {upstream: other}"],
        [f"path: /a, {WRITES}, {AUTH}, {APP}", OPEN],
        [f"path: /login, methods: POST, rate_limit: {{limit: 1}}, {APP}", OPEN],
        ["path: /a, methods: DELETE, respond: {status: 405}", OPEN],
        [f"path: /a, {AUTH}, compose: {{a: {{upstream: app, path: /b}}}}", OPEN],
        [f"path: /a, {AUTH}, {APP}", f"path: /a, {APP}"],
        [f"path: /v1/**, {AUTH}, {STRIP}", f"path: /v2/**, auth: false, {STRIP}"],
        ["path: /a, respond: {status: 404}", f"path: /a, match: {{query: {{v: 2}}}}, {APP}"],
    ],
)
def test_routes_that_say_what_is_open_load(listed):
    assert len(routes(listed)) == len(listed)
