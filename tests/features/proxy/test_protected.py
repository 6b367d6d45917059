import httpx
import pytest

from gateway.features.proxy.protected import refuse_overrides
from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.streams import Stream
from tests.virtual import Service, Simulated, virtual

AUTH = "auth: {secret: a-secret-of-thirty-two-bytes-or-more}"
APP = "proxy: {upstream: app}"
FORM = {"content-type": "application/x-www-form-urlencoded"}
ROUTES = f"""
    routes:
      - {{path: /admin/**, {AUTH}, {APP}}}
      - {{path: /admin/help/**, {APP}}}
      - {{path: /report, {AUTH}, {APP}}}
      - {{path: /report.css, {APP}}}
      - {{path: /preços, {AUTH}, {APP}}}
      - {{path: /keys, {AUTH}, {APP}}}
      - {{path: '/orders/{{id:int}}', {AUTH}, {APP}}}
      - {{path: '/users/{{id:int}}', {AUTH}, {APP}}}
      - {{path: '/users/{{name}}', {APP}}}
      - {{path: /items/1, {AUTH}, {APP}}}
      - {{path: '/docs/{{name}}.pdf', {AUTH}, {APP}}}
      - {{path: /internal/**, respond: {{status: 404}}}}
      - {{path: /f/**, rate_limit: {{limit: 5}}, {APP}}}
      - {{path: '/f/{{n}}', {APP}}}
      - {{path: /checked, request: {{query: {{type: object}}}}, {APP}}}
      - {{path: /me, {AUTH}, compose: {{me: {{upstream: app, path: /users/1}}}}}}
      - {{path: /billing/**, {AUTH}, proxy: {{upstream: other}}}}
      - {{path: /panel, {AUTH}, proxy: {{upstream: app, rewrite: '/index.php?page=panel'}}}}
      - {{path: /public/**, proxy: {{upstream: app, strip_prefix: true}}}}
      - {{path: /other/**, proxy: {{upstream: other, strip_prefix: true}}}}
      - {{path: '/page/{{name}}', proxy: {{upstream: app, rewrite: '/{{{{ path.name }}}}'}}}}
      - {{path: /**, {APP}}}
"""
REFUSED = """
    /Admin/users /ADMIN /admın/users /admİn/users /ａdmin/users /admin./users /admin%20/users /admin.json /%2561dmin
    /report/ /report. /report.json /Report.tar.gz/ /report%00.png /report/%20 /Report;v=1 //Report /PREÇOS /%E2%84%AAeyſ
    /orders/+1 /orders/%201 /orders/-1 /orders/1.json /orders/1e0 /orders/0x1 /orders/1-x /orders/%D9%A1 /orders/1/
    /users/+1 /users/1.json /users/1_0 /items/01 /items/+1 /docs/a.PDF /docs/a.pdf.json /Internal/x /internal.json
    /f/a%2Fb /F/a/b /checked/ /Me /index.php?page=panel /index.php?Page=PANEL /public/admin/users /public/Report/
    /public/internal/x /page/report /page/admin%2Fusers /other/billing/1
"""  # noqa: RUF001
SERVED = """
    / /About/Team /Administrator /reports /report/1 /report.css /admin/help/X /orders/new /users/3d-prints /items/10
    /docs/a.txt /f/a /Billing/1 /other/admin /other/internal /index.php?page=home /public/About /public/admin/help/x
    /page/about /files/a%2Fb /a;v=1 /.well-known/x
"""


@pytest.mark.parametrize(("targets", "status"), [(REFUSED, 400), (SERVED, 200)], ids=["refused", "served"])
@virtual
async def test_only_a_path_that_could_be_taken_for_a_guarded_one_is_refused(targets, status):
    app, other = Service(), Service()
    gateway = Simulated(ROUTES, app=app, other=other)
    assert [target for target in targets.split() if (await gateway.get(target)).status != status] == []
    assert len(app.requests + other.requests) == (len(targets.split()) if status == 200 else 0)


@pytest.mark.parametrize(
    ("upstream", "route", "target"),
    [
        ("{urls: 'http://app.test'}", "", "/Admin/users"),
        ("{urls: 'http://app.test/admin'}", "", "/Users"),
        ("{split: {app: 1, other: 1}}", "", "/Admin/users"),
        ("{urls: 'http://open.test', mirror: {upstream: app}}", "", "/Admin/users"),
        ("{urls: 'http://open.test'}", "fallback: {upstream: app}", "/Admin/users"),
    ],
)
@virtual
async def test_every_way_to_the_same_service_is_checked(upstream, route, target):
    app = Service()
    text = f"""
        upstreams: {{app: {{urls: 'http://app.test'}}, other: {{urls: 'http://other.test'}}, open: {upstream}}}
        routes: [{{path: /admin/users, {AUTH}, {APP}}}, {{path: /**, proxy: {{upstream: open}}, {route}}}]
    """
    gateway = Simulated(text, app=app, other=Service(), open=Service(status=500))
    assert (await gateway.get(target)).status == 400
    assert app.requests == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "ADMIN.test..:80"}, 401),
        ({"host": "www.test", "x-forwarded-host": "admin.test"}, 400),
        ({"host": "www.test"}, 200),
    ],
)
@virtual
async def test_no_spelling_of_a_host_gets_round_its_guard(headers, status):
    routes = f"routes: [{{path: /**, host: admin.test, {AUTH}, {APP}}}, {{path: /**, {APP}}}]"
    gateway = Simulated(f"trusted_proxies: 127.0.0.1\n{routes}", app=Service())
    assert (await gateway.get("/", headers=headers)).status == status


def part(value):
    return b'--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\n%s\r\n--b--' % value


@pytest.mark.parametrize(
    ("method", "query", "headers", "body", "status"),
    [
        ("POST", "", {"x-http-method-override": "delete"}, b"", 400),
        ("GET", "", {"x_http_method": "PUT, DELETE"}, b"", 400),
        ("POST", "?%5Fmethod=%44ELETE", {}, b"", 400),
        ("POST", "", FORM, b"a=1&_method=DELETE", 400),
        ("POST", "", {}, b".method=delete", 400),
        ("POST", "", FORM | {"content-encoding": "gzip"}, b"x", 400),
        ("POST", "", {"content-type": "multipart/form-data; boundary=b"}, part(b"DELETE"), 400),
        ("POST", "", {"content-type": "application/json"}, b'{"\\u005fmethod": "DELETE"}', 400),
        ("PURGE", "", {}, b"", 400),
        ("POST", "", {"x-http-method-override": "PUT"}, b"", 200),
        ("POST", "?payment_method=DELETE", FORM, b"_method=put&payment_method=card", 200),
        ("POST", "", {"content-type": "multipart/form-data; boundary=b"}, part(b"put"), 200),
        ("POST", "", {"content-type": "application/json"}, b'{"method": "DELETE"}', 200),
    ],
)
@virtual
async def test_a_request_cannot_name_a_guarded_method(method, query, headers, body, status):
    routes = f"{{path: /a, methods: DELETE, {AUTH}, {APP}}}, {{path: /a, auth: false, {APP}}}, {{path: /b, {APP}}}"
    gateway = Simulated(f"routes: [{routes}]", app=Service())
    assert (await gateway.get("/a" + query, method, headers, body)).status == status
    assert (await gateway.get("/b" + query, method, headers, body)).status == 200


class Chunks(Stream):
    def __init__(self, chunks):
        super().__init__(sum(map(len, chunks)))
        self.chunks = chunks

    async def _next(self):
        return self.chunks.pop(0) if self.chunks else b""


@virtual
async def test_a_streamed_form_fails_before_its_end_wherever_it_is_cut():
    async def passes(body, cut):
        call = Request("POST", b"/", b"", [], Chunks([body[:cut], body[cut:]]), Context(b""))
        refuse_overrides(call, {"PUT"})
        try:
            return await call.body.read() + await call.body.read() == body
        except ClientError:
            return False

    for method, expected in ((b"PUT", True), (b"DELETE", False)):
        body = b"a=" + b"x" * 200 + b"&_method=" + method + b"&b=" + b"y" * 200
        assert {await passes(body, cut) for cut in range(1, len(body))} == {expected}


@pytest.mark.anyio
@pytest.mark.parametrize(("method", "status"), [(b"PUT", 200), (b"DELETE", 400)])
async def test_a_large_form_is_watched_as_it_streams(serve, upstream, transport, method, status):
    app = await upstream()
    gateway = await serve(f"""
        upstreams: {{app: {{urls: '{app.url}', transport: {transport}}}}}
        routes: [{{path: /a, methods: DELETE, {AUTH}, {APP}}}, {{path: /a, auth: false, {APP}}}]
    """)
    async with httpx.AsyncClient() as client:
        form = b"a=" + b"x" * 300_000 + b"&_method=" + method
        assert (await client.post(f"{gateway.url}/a", content=form, headers=FORM)).status_code == status


@pytest.mark.anyio
async def test_explain_shows_the_refusal(cli):
    routes = f"routes: [{{path: /admin, {AUTH}, {APP}}}, {{path: /**, {APP}}}]"
    result = await cli("explain", f"upstreams: {{app: {{urls: 'http://app.test'}}}}\n{routes}", "GET", "/Admin")
    assert "another route guards" in result.output
