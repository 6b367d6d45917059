"""Login beside routes that are added in Python."""

from typing import Annotated

import httpx
from fastapi import Depends

from gateway import create_app
from tests.features.login.site import PAGE, URL, login_text


async def test_a_python_route_takes_a_login_and_a_catch_all_hides_none_of_its_routes(provider, tmp_path):
    (tmp_path / "gateway.yaml").write_text("version: 1\n" + login_text())
    app = create_app(tmp_path / "gateway.yaml")

    @app.api_route("/{rest:path}", methods=["GET", "POST"])
    def page(rest: str, claims: Annotated[dict, Depends(app.guards(auth={"login": True}))]):
        return claims["sub"]

    web = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=URL)
    async with app.router.lifespan_context(app):
        assert (await web.get("/me")).status_code == 401
        to_provider = await web.get((await web.get("/me", headers=PAGE)).headers["location"])
        back = await web.get(provider.authorize(to_provider.headers["location"]))
        response = await web.get(back.headers["location"])
        assert (response.url.path, response.json(), response.headers["cache-control"]) == ("/me", "ann", "private")
        assert (await web.post("/me", headers={"origin": "https://other.test"})).status_code == 403
        assert (await web.post("/auth/logout")).status_code == 200
        assert (await web.get("/me")).status_code == 401
