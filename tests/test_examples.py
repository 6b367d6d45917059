"""The files in examples/, as the guides use them."""

import re
import runpy
import shutil

import httpx
import pytest

from gateway.config import load_config
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.command import command
from tests.paths import EXAMPLES
from tests.virtual import Service, virtual


@pytest.fixture
async def shop(asgi):
    return await asgi(runpy.run_path(EXAMPLES / "storefront/shop.py")["app"])


@pytest.fixture
async def gateway(shop, serve, tmp_path):
    for file in (EXAMPLES / "storefront").rglob("*.yaml"):
        copy = tmp_path / file.relative_to(EXAMPLES)
        copy.parent.mkdir(parents=True, exist_ok=True)
        text = file.read_text().replace("http://127.0.0.1:8000", shop).replace("store_key:", "#")
        copy.write_text(re.sub(r"\d+ms", "2s", text))
    return await serve("include: storefront/gateway.yaml\nstore_key: only-the-first-file-has-one")


async def test_the_storefront_page(gateway):
    kettle, teapot, tea = ({"id": id, "name": name} for id, name in enumerate(("Kettle", "Teapot", "Green tea"), 1))
    assert (await gateway.get("/storefront/7")).json() == {
        "name": "Customer 7",
        "tier": "gold",
        "orders": [
            {"id": 71, "product_ids": [1, 2], "products": [kettle, teapot]},
            {"id": 72, "product_ids": [2, 3], "products": [teapot, tea]},
        ],
        "recommendations": ["Tea caddy", "Strainer"],
    }


async def test_the_cart(gateway):
    response = await gateway.get("/cart/7")
    assert response["x-total-count"] == "3"
    assert response.json() == {
        "lines": [
            {"name": "Kettle", "quantity": 1, "amount": 24.9},
            {"name": "Teapot", "quantity": 1, "amount": 19.99},
            {"name": "Green tea", "quantity": 3, "amount": 13.05},
        ],
        "offer": {"code": "TEATIME", "discount": 5},
        "shipping": 4.5,
        "total": 57.44,
        "euro_rate": 0.92,
    }


async def test_a_graphql_error_costs_the_cart_only_its_offer(gateway):
    response = await gateway.get("/cart/13")
    assert response["gateway-degraded"] == "offer;reason=bad_body;source=fallback"
    assert response.json()["total"] == 62.44


async def test_a_checkout_is_undone_if_the_card_is_declined_and_runs_once_if_it_is_retried(gateway, shop):
    async with httpx.AsyncClient(base_url=gateway.url, headers={"idempotency-key": "k"}, trust_env=False) as client:
        assert (await client.post("/checkout/7", json={"card": "declined"})).status_code == 402
        first, second = [await client.post("/checkout/7", json={"card": "good"}) for _ in range(2)]
        assert first.status_code == 201
        assert second.json() == first.json()
        assert second.headers["idempotent-replayed"] == "true"
        assert (await client.get(shop + "/books")).json() == {"orders": [102], "charges": [103]}


@pytest.mark.parametrize("arguments", [("check", "--strict"), ("drill", "--expect", "drill.json")], ids=" ".join)
def test_the_storefront_has_no_warnings_and_holds_its_saved_drill(arguments):
    result = command(*arguments, "gateway.yaml", cwd=EXAMPLES / "storefront")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_storefronts_prod_stage_has_no_warnings(tmp_path):
    folder = shutil.copytree(EXAMPLES / "storefront", tmp_path / "storefront")
    shutil.copy(folder / "env/prod.env", folder / ".env")
    result = command("check", "--strict", "gateway.yaml", cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(load_config(folder / "gateway.yaml").upstreams["users"].urls) == 2


@pytest.mark.parametrize(("users", "expected"), [(0.1, 0.5), (0.4, 0.65)])
@virtual
async def test_the_storefronts_latency_is_its_critical_path(users, expected):
    services = {
        "users": Service({"loyalty": {"tier": "gold"}}, delay=users),
        "orders": Service([{"product_ids": [n, n + 1]} for n in range(30)], delay=0.2),
        "catalog": Service([], delay=0.3),
        "suggestions": Service([], delay=0.25),
    }
    gateway = Gateway(load_config(EXAMPLES / "storefront/gateway.yaml"), {n: StandIn(s) for n, s in services.items()})
    assert (await simulate(gateway, "/storefront/7")).seconds == pytest.approx(expected)
    assert [len(service.requests) for service in services.values()] == [1, 1, 1, 1]


@pytest.fixture
def application(asgi, monkeypatch):
    async def start(catalog):
        monkeypatch.setenv("CATALOG_URL", catalog)
        url = await asgi(runpy.run_path(EXAMPLES / "python/application.py")["app"])
        return httpx.AsyncClient(base_url=url, trust_env=False)

    return start


async def test_python_steps_and_an_own_route(shop, application):
    async with await application(shop) as client:
        assert (await client.get("/offers/1")).json() == {"title": "KETTLE", "see_also": ["Teapot"]}
        assert (await client.get("/product-names?ids=1,3")).json() == ["Kettle", "Green tea"]


async def test_a_python_fallback_and_an_own_route_while_the_upstream_is_down(dead_url, application):
    async with await application(dead_url) as client:
        assert (await client.get("/offers/1")).json() == {"title": "UNAVAILABLE (CONNECT_FAILED)", "see_also": []}
        answers = [await client.get("/product-names?ids=1") for _ in range(20)]
    assert [answers[0].status_code, answers[-1].json()["reason"]] == [502, "circuit_open"]
