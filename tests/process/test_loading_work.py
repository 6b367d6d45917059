"""What a large file would pay for if it were done twice, or for each route."""

import gc

import pytest

from gateway.admin.report import WorkerId
from gateway.config.loading import checked_plan, load_config, read
from gateway.features.proxy.layer import ProxyLayer
from gateway.process.runtime import gc_postponed, tune_gc
from gateway.process.worker import Worker
from gateway.server.sockets import bind
from gateway.tools.explain import explain
from gateway.tools.trace.run import TracedRequest, route_for
from tests.virtual import virtual

TEXT = """
version: 1
listen: 127.0.0.1:0
upstreams: {up: {urls: 'http://127.0.0.1:9'}}
routes: [{path: /a, proxy: {upstream: up}}, {path: /b, proxy: {upstream: up}}]
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "gateway.yaml").write_text(TEXT)
    return path


def routes_given_to(method, monkeypatch):
    paths, real = [], getattr(ProxyLayer, method)
    monkeypatch.setattr(ProxyLayer, method, lambda layer, *rest: paths.append(layer.route.path) or real(layer, *rest))
    return paths


@pytest.mark.anyio
async def test_a_start_and_a_reload_each_gather_the_facts_of_a_route_once(file, monkeypatch):
    asked = routes_given_to("facts", monkeypatch)
    plan = checked_plan(read(file), file, file.parent)
    with bind(plan.config.listen, "listen") as sock:
        worker = Worker(file, plan, sock, None, WorkerId.new())
        assert asked == ["/a", "/b"]
        assert await worker.reload() == []
        await worker.gateway.stop()
    assert asked == ["/a", "/b"] * 2


def test_explain_and_trace_find_a_route_without_building_any(file, monkeypatch):
    built, config = routes_given_to("wrap", monkeypatch), load_config(file)
    assert explain(config, "GET", "/b", {}).values["name"] == "/b"
    assert route_for(config, TracedRequest("GET", "/b", {}, b"", None)).path == "/b"
    assert built == []


@virtual
async def test_a_start_has_one_garbage_collection():
    collections = []
    gc.callbacks.append(note := lambda phase, info: collections.append((phase, info["generation"])))
    try:
        with gc_postponed():
            collections.clear()
            _loaded = [[] for _ in range(50_000)]
            tune_gc(())
            assert collections == [("start", 2), ("stop", 2)]
    finally:
        gc.callbacks.remove(note)
