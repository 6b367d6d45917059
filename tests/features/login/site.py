"""Gateways that share a store of logins, and a browser that visits them."""

import textwrap
from contextlib import asynccontextmanager
from urllib.parse import urlencode

from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.login.provider import CLIENT, ISSUER, SECRET
from tests.virtual import Service, load

URL = "https://shop.test"
COOKIE = "__Host-gateway-login"
PAGE = {"sec-fetch-mode": "navigate"}
ROUTES = """
routes:
  - {path: /me, auth: {login: true}, proxy: {upstream: up}}
  - {path: /**, proxy: {upstream: up}}
"""


def login_text(more=""):
    return f"login: {{issuer: '{ISSUER}', client_id: {CLIENT}, client_secret: '{SECRET}', url: '{URL}', {more}}}\n"


def text_of(routes=ROUTES, login=""):
    return login_text(login) + "upstreams: {up: {urls: 'http://up.test'}}\n" + textwrap.dedent(routes)


class Browser:
    def __init__(self, site, cookies=()):
        self.site, self.cookies = site, dict(cookies)

    def copy(self):
        return Browser(self.site, self.cookies)

    async def get(self, target="/me", method="GET", headers=(), body=b"", at=0):
        sent = {"host": "shop.test"} | dict(headers)
        if self.cookies:
            sent["cookie"] = "; ".join(map("=".join, self.cookies.items()))
        response = await simulate(self.site.gateways[at], target.removeprefix(URL), method, sent, body)
        for line in (value.decode() for name, value in response.headers if name == b"set-cookie"):
            name, _, value = line.partition(";")[0].partition("=")
            self.cookies = {key: each for key, each in (self.cookies | {name: value}).items() if each}
        return response

    async def status(self, *arguments, **options):
        return (await self.get(*arguments, **options)).status

    async def begin(self, return_to="/", user="ann", **claims):
        """The callback that the provider sends it to."""
        response = await self.get("/auth/login?" + urlencode({"return_to": return_to}), headers=PAGE)
        return self.site.provider.authorize(response.header("location"), user, **claims)

    async def log_in(self, user="ann", **claims):
        response = await self.get(await self.begin(user=user, **claims))
        assert response.status == 302, response.body
        return self


class Site:
    def __init__(self, provider, folder):
        self.provider, self.folder, self.up, self.gateways = provider, folder, Service({}), []

    @asynccontextmanager
    async def running(self, routes=ROUTES, login="", count=1):
        config = load(text_of(routes, login), self.folder)
        self.gateways = [Gateway(config, {"up": StandIn(self.up)}) for _ in range(count)]
        try:
            for gateway in self.gateways:
                await gateway.start()
            yield Browser(self)
        finally:
            for gateway in self.gateways:
                await gateway.stop()

    def store(self, at=0):
        return self.gateways[at].compiled.build.kept("login storage").store

    def sent(self, name):
        """A header of the upstream's last request."""
        return self.up.requests[-1].header(name)

    async def notify(self, token):
        return await Browser(self).status("/auth/backchannel-logout", "POST", body=f"logout_token={token}".encode())
