from typing import Annotated

import pytest
from fastapi import Depends
from httpx import ASGITransport, AsyncClient

from gateway.app import GatewayApp
from tests.features.login.site import PAGE, URL

pytestmark = pytest.mark.anyio


async def test_a_route_that_is_added_in_python_takes_a_login(site):
    async with site.running("") as browser:
        app = GatewayApp(site.gateways[0])

        @app.get("/mine")
        @app.post("/mine")
        async def mine(claims: Annotated[dict, Depends(app.guards(auth={"login": True}))]):
            await app.call("up", "/", forward_headers=["Authorization", "Cookie"])
            return claims["sub"]

        web = AsyncClient(transport=ASGITransport(app), base_url=URL)
        assert (await web.get("/mine")).status_code == 401
        assert "/auth/login?return_to=" in (await web.get("/mine", headers=PAGE)).headers["location"]
        web.cookies.update((await browser.log_in()).cookies)
        response = await web.get("/mine")
        assert (response.json(), "private" in response.headers["cache-control"]) == ("ann", True)
        assert (site.sent("authorization")[:7], site.sent("cookie")) == ("Bearer ", None)
        assert (await web.post("/mine", headers={"origin": "https://other.test"})).status_code == 403
        [scheme] = app.openapi()["paths"]["/mine"]["get"]["security"][0]
        assert app.openapi()["components"]["securitySchemes"][scheme]["in"] == "cookie"
