"""A browser's way through real applications under a prefix, with each mix of proxy options."""

import itertools
import threading

import httpx
import pytest
from werkzeug.serving import make_server

from tests.features.proxy.applications import OBEYS, django_site, flask_site

LAYOUTS = {  # the proxy's options, the endpoint's base path, and where the site serves
    "whole path": ("", "", "/app"),
    "stripped": ("strip_prefix: true,", "", ""),
    "stripped, base path": ("strip_prefix: true,", "/shop", "/shop"),
    "rewritten": ("rewrite: /v2/**,", "", "/v2"),
    "rewritten, base path": ("rewrite: /v2/**,", "/shop", "/shop/v2"),
}


@pytest.fixture(scope="module")
def server():
    server = make_server("127.0.0.1", 0, None)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()


class FrontProxy(httpx.AsyncHTTPTransport):
    """Serves http://front.test from the gateway. It takes off its own prefix, and names it in X-Forwarded-Prefix."""

    def __init__(self, port, prefix):
        super().__init__(verify=False)
        self.port, self.prefix = port, prefix

    async def handle_async_request(self, request):
        assert str(request.url).startswith(f"http://front.test{self.prefix}/app")
        url = f"http://127.0.0.1:{self.port}{request.url.raw_path.decode().removeprefix(self.prefix)}"
        headers = {**request.headers, "x-forwarded-prefix": self.prefix}
        return await super().handle_async_request(
            httpx.Request(request.method, url, headers=headers, stream=request.stream)
        )


async def log_in_and_out(port, edge, mix):
    home = f"http://front.test{edge}/app"
    async with httpx.AsyncClient(transport=FrontProxy(port, edge), follow_redirects=True, trust_env=False) as browser:
        form = await browser.get(f"{home}/private")  # the framework redirects to add the slash, and then to the form
        assert form.url.copy_with(query=None) == f"{home}/login", mix
        fields = {"user": "ana", "csrfmiddlewaretoken": form.text}
        page = await browser.post(form.url, data=fields, headers={"origin": "http://front.test"})
        assert page.url == f"{home}/private/", mix
        assert page.text == "hello ana", mix
        assert (await browser.get(f"{home}/logout")).url == f"{home}/", mix
        assert (await browser.get(f"{home}/private/")).url.path == f"{edge}/app/login", mix
        assert (await browser.get(home)).text == "home", mix


@pytest.mark.parametrize("preserve_host", ["false", "true"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("site", [flask_site, django_site])
async def test_login_redirects_and_cookies_work_under_a_prefix(serve, server, site, layout, preserve_host):
    options, base, served_at = LAYOUTS[layout]
    gateway = await serve(f"""
        trusted_proxies: 127.0.0.1
        upstreams: {{up: {{urls: "http://127.0.0.1:{server.port}{base}"}}}}
        routes: [{{path: /app/**, proxy: {{upstream: up, {options} preserve_host: {preserve_host}}}}}]
    """)
    application = site(served_at)
    for obeys, edge in itertools.product(OBEYS, ["", "/edge"]):
        server.app = OBEYS[obeys](application)
        await log_in_and_out(gateway.port, edge, f"obeys {obeys}, behind {edge or 'no prefix'}")
