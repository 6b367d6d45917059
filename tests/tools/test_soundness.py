"""Whatever fails, a route's response fits its published schema. SEEDS=200 runs a longer search."""

import json
import os
import random
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from gateway.config import load_config
from gateway.runtime.gateway import Gateway
from gateway.templates.functions import FUNCTIONS
from gateway.templates.inference import Inference
from gateway.tools.openapi.document import add_routes
from gateway.tools.simulation import StandIn, simulate
from tests.tools import generated
from tests.virtual import Service, virtual

DAMAGED = [{}, [], None, {"id": [], "a": 0.5, "b": 0.5, "c": 0.5, "x": 0.5}]

ON_PURPOSE = {"accept": ["unpicked_field", "wrong_type"]}


def system(chance, folder):
    """The upstreams' settings, and their services."""
    upstreams, services = {}, {}
    for name in ("one", "two", "untyped"):
        document, shapes = generated.service(chance)
        upstreams[name] = {"urls": f"http://{name}", "breaker": False}
        if name != "untyped":
            (file := folder / f"{name}-{chance.getrandbits(64)}.json").write_text(json.dumps(document))
            upstreams[name]["openapi"] = str(file)
        services[name] = Service(lambda request, shapes=shapes: shapes[request.path.decode()].value(3))
    return upstreams, services


async def outcomes(chance, config, services):
    """The responses while all is well, and then while upstreams fail some or all of their calls."""
    gateway = Gateway(config, {name: StandIn(service) for name, service in services.items()})
    for number in range(8):
        for service in services.values():
            statuses = chance.choice([[200], [200], [500], [200, 200, 500, 404]]) if number > 2 else [200]
            service.status = lambda request, statuses=statuses: chance.choice(statuses)
        yield await simulate(gateway, chance.choice(["/1", "/2?q=1", "/1?q=a&q=b"]))


def validator(config):
    document = add_routes({}, config)
    schema = document["paths"]["/{id}"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    return Draft202012Validator({"allOf": [schema], "components": document["components"]})


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "2"))))
@virtual
async def test_every_response_fits_the_published_schema(seed, tmp_path, monkeypatch):
    if seed % 2:
        # A field that `check` calls missing is published as unknown. As null, a false alarm fails this test too.
        monkeypatch.setattr(Inference, "_is_missing", lambda self, value, name: False)
    chance, counts = random.Random(seed), Counter()
    for _ in range(20):
        upstreams, services = system(chance, tmp_path)
        for route in (generated.route(chance) for _ in range(6)):
            config = load_config({"version": 1, "upstreams": upstreams, "routes": [route | ON_PURPOSE]})
            published = validator(config)
            counts.update(routes=1, strict=not all(map(published.is_valid, DAMAGED)))
            async for response in outcomes(chance, config, services):
                counts.update(
                    responses=1, ok=response.status == 200, degraded=bool(response.header("gateway-degraded"))
                )
                if response.status == 200:
                    assert [each.message for each in published.iter_errors(response.json())] == [], json.dumps(route)
    assert counts["ok"] > 0.65 * counts["responses"]
    assert counts["degraded"] > 0.15 * counts["responses"]
    assert counts["strict"] > 0.75 * counts["routes"]


def test_the_generated_templates_call_every_function():
    assert generated.CALLS.keys() == FUNCTIONS.keys()
