"""Login beside routes that are added in Python."""

from typing import Annotated

import httpx
import pytest
from fastapi import Depends, Request
from httpx import AsyncClient  # the real one, which the stand-in provider replaces

from gateway import create_app
from gateway.http import watch
from tests.features.auth.test_revocation import both_end, own_app
from tests.features.login.site import COOKIE, PAGE, URL, login_text
from tests.wire import reply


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


@pytest.mark.parametrize("has_middleware", [False, True])
async def test_python_code_does_not_see_its_cookies(provider, tmp_path, upstream, has_middleware):
    up = await upstream(reply(200, {}))
    (tmp_path / "gateway.yaml").write_text(f"version: 1\nupstreams: {{up: {{urls: '{up.url}'}}}}\n" + login_text())
    app, seen = create_app(tmp_path / "gateway.yaml"), []

    @app.get("/open")
    def unguarded(request: Request):
        seen.append(str(request.scope))
        return request.cookies

    @app.get("/me", dependencies=[Depends(app.guards(auth={"login": True}))])
    async def guarded(request: Request):
        await app.call("up", "/", forward_headers=["Cookie"])
        return unguarded(request)

    if has_middleware:

        @app.middleware("http")
        async def note(request, call_next):
            seen.append(str(request.scope))
            return await call_next(request)

    web = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=URL, cookies={"theme": "dark"})
    async with app.router.lifespan_context(app):
        to_provider = await web.get("/auth/login", headers=PAGE)
        await web.get(provider.authorize(to_provider.headers["location"]))
        assert [(await web.get(path)).json() for path in ("/open", "/me")] == [{"theme": "dark"}] * 2
    assert up.requests[0]["cookie"] == "theme=dark"
    assert web.cookies[COOKIE] not in "".join(seen)


async def test_a_logout_ends_the_streams_of_a_python_route(provider, tmp_path, asgi, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    (tmp_path / "gateway.yaml").write_text("version: 1\n" + login_text())
    url = await asgi(own_app(tmp_path / "gateway.yaml", {"login": True}, ended := []))

    def cookie(response):
        return {"cookie": response.headers["set-cookie"].partition(";")[0]}

    async with AsyncClient(base_url=url, trust_env=False) as web:
        begun = await web.get("/auth/login")
        login = cookie(await web.get(provider.authorize(begun.headers["location"]), headers=cookie(begun)))
        await both_end(url, login, lambda: web.post("/auth/logout", headers=login), ended)
