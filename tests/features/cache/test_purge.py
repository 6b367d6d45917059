import asyncio
import json
import re

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config import ConfigError
from gateway.store.redis import Redis
from tests.features.cache.shop import BY_PATH, ROUTES, TAGGED, Shop, version
from tests.wire import eventually

pytestmark = pytest.mark.anyio

ORDER = """
- path: /orders
  methods: POST
  idempotency: {required: false}
  purge: "TAG"
  response: {}
  compose:
    reserve:
      upstream: shop
      method: PUT
      path: "/products/{{ body.product }}"
      undo: {method: DELETE, path: "/products/{{ body.product }}"}
    pay: {upstream: shop, method: POST, path: /payments/x, needs: reserve, undo: false}
"""


@pytest.fixture
async def shop(upstream):
    return await Shop().start(upstream)


def order(gateway, *headers):
    return gateway.get("/orders", "POST", b"Content-Type: application/json", *headers, body=b'{"product": "1"}')


async def test_a_write_purges_the_entries_with_its_tag_and_no_others(serve, shop):
    gateway = await serve(shop.file())
    for prefix in TAGGED:
        assert [await version(gateway, f"{prefix}/{id}") for id in (1, 2)] == [0, 0]
    await gateway.get("/products/1", "PUT")
    reads = shop.reads
    assert [await version(gateway, f"{prefix}/2") for prefix in TAGGED] == [0] * 5 and shop.reads == reads
    assert [await version(gateway, f"{prefix}/1") for prefix in TAGGED * 2] == [1] * 10
    assert shop.reads == reads + 5


async def test_a_write_through_a_cached_route_purges_its_path_whatever_the_query(serve, shop):
    gateway = await serve(shop.file(routes=BY_PATH))
    assert await version(gateway, "/by-path/1?page=3") == 0
    await gateway.get("/by-path/%31", "PUT")
    assert await version(gateway, "/by-path/1?page=3") == 1


@pytest.mark.parametrize(("status", "reads"), [(403, 1), (500, 2)])
async def test_a_write_in_doubt_purges_and_a_refused_one_does_not(serve, shop, status, reads):
    gateway = await serve(shop.file())
    await version(gateway, "/products/1")
    shop.status["PUT"] = status
    await gateway.get("/products/1", "PUT")
    assert await version(gateway, "/products/1") == shop.versions["1"] and shop.reads == reads


@pytest.mark.parametrize("prefix", TAGGED)
async def test_a_read_that_began_before_a_purge_serves_no_later_request(serve, shop, prefix):
    gateway, release = await serve(shop.file()), asyncio.Event()
    await version(gateway, f"{prefix}/0")
    shop.delay = release.wait
    early = asyncio.create_task(version(gateway, f"{prefix}/1"))
    await eventually(lambda: shop.reads == 2)
    await gateway.get("/products/1", "PUT")
    shop.delay = lambda: asyncio.sleep(0)
    late = asyncio.create_task(version(gateway, f"{prefix}/1"))
    # Where only one of a route and its step has the tag, the other waits for the early call, and then makes its own.
    await eventually(lambda: len(gateway.worker.listener.server_state.tasks) == 2 if "-on-" in prefix else late.done())
    release.set()
    assert (await early, await late) == (0, 1)
    assert await version(gateway, f"{prefix}/1") == 1 and shop.reads == 3


@pytest.mark.parametrize("prefix", ["/products", "/step"])
async def test_what_was_purged_does_not_stand_in_for_a_failure(serve, shop, prefix):
    gateway = await serve(shop.file())
    await version(gateway, f"{prefix}/1")
    await gateway.get("/products/1", "PUT")
    shop.status["GET"] = 500
    assert (await gateway.get(f"{prefix}/1")).status >= 500


@pytest.mark.parametrize("tag", ["product:{{ body.product }}", "product:{{ steps.reserve.id }}"])
async def test_a_composition_purges_by_its_body_or_its_steps_and_its_replay_does_not(serve, shop, tag):
    gateway = await serve(shop.file(routes=ROUTES + ORDER.replace("TAG", tag)))
    assert [await version(gateway, f"/products/{id}") for id in (1, 2)] == [0, 0]
    for _ in range(2):
        assert (await order(gateway, b"Idempotency-Key: k")).status == 200
        assert [await version(gateway, f"/products/{id}") for id in (1, 2)] == [1, 0] and shop.reads == 3


async def test_a_tag_that_needs_the_answer_to_a_write_in_doubt_purges_all_that_has_tags(serve, shop):
    gateway = await serve(shop.file(routes=ROUTES + ORDER.replace("TAG", "product:{{ steps.reserve.id }}")))
    assert await version(gateway, "/products/1") == 0
    shop.status["PUT"] = 500
    await order(gateway)
    assert await version(gateway, "/products/1") == 1


async def test_an_undo_that_runs_after_the_response_purges_again(serve, shop, monkeypatch):
    monkeypatch.setattr("gateway.features.writes.sequence.SETTLE_WAIT", 0)
    gateway = await serve(shop.file(routes=ROUTES + ORDER.replace("TAG", "product:{{ body.product }}")))
    shop.status |= {"POST": 402, "DELETE": 429}
    assert (await order(gateway)).status == 402
    assert await version(gateway, "/products/1") == 1
    del shop.status["DELETE"]
    await eventually(lambda: shop.versions["1"] == 2 and gateway.is_idle())
    assert await version(gateway, "/products/1") == 2


async def test_a_fixed_response_purges_as_a_hook_for_writes_made_elsewhere(serve, shop):
    hook = "- {path: /hook, methods: POST, purge: products, respond: {status: 204}}"
    gateway = await serve(shop.file(routes=ROUTES + hook))
    await version(gateway, "/products/1")
    shop.versions["1"] = 5
    await gateway.get("/hook", "POST")
    assert await version(gateway, "/products/1") == 5


async def test_an_operator_purges_by_tag(serve, shop):
    gateway = await serve(shop.file(top="admin: {listen: 127.0.0.1:0}"))
    await version(gateway, "/products/1")
    shop.versions["1"] = 5
    for body in ({}, {"tags": []}, {"tags": [""]}, {"tags": [1]}):
        assert (await gateway.admin("/cache/purge", "POST", json=body)).status_code == 422
    assert await version(gateway, "/products/1") == 0
    assert (await gateway.admin("/cache/purge", "POST", json={"tags": ["products"]})).json() == {"delivered": True}
    assert await version(gateway, "/products/1") == 5
    await gateway.reload(shop.file(routes=BY_PATH, top="admin: {listen: 127.0.0.1:0}"))
    assert (await gateway.admin("/cache/purge", "POST", json={"tags": ["products"]})).status_code == 409


async def test_workers_without_redis_read_each_others_writes(launch, shop):
    gateway = await launch(shop.file(routes=ROUTES + BY_PATH), "--workers", "2")

    async def versions(target):
        return set(await asyncio.gather(*(version(gateway, target) for _ in range(24))))

    for read, write in (("/products/1", "/products/1"), ("/by-path/2?page=3", "/by-path/2")):
        for written in range(3):
            reads = shop.reads
            while shop.reads < reads + 2:  # until both hold it
                assert await versions(read) == {written}
            assert json.loads((await gateway.get(write, "PUT")).body)["version"] == written + 1


@pytest.mark.parametrize(
    ("route", "said"),
    [
        ("methods: GET, purge: a, proxy: {upstream: a}", "this route writes nothing"),
        ("methods: PUT, purge: '{{ body.id }}', proxy: {upstream: a}", "cannot read 'body'"),
        ("cache: {ttl: 1s, tags: '{{ path.di }}'}, proxy: {upstream: a}", "no parameter 'di'"),
        ("cache: {ttl: 1s, tags: '{{ steps.a }}'}, compose: {a: {upstream: a, path: /}}", "cannot read 'steps'"),
        ("compose: {a: {upstream: a, path: /, cache: {ttl: 1s, tags: '{{ item }}'}}}", "cannot read 'item'"),
        ("purge: 'prodcut:{{ path.id }}', cache: {tags: 'product:{{ path.id }}'}, proxy: {upstream: a}", "unknown_tag"),
        (
            "cache: {tags: '{{ query.pgae }}'}, proxy: {upstream: a}, request: {query: {type: object, "
            "properties: {page: {type: integer}}, additionalProperties: false}}",
            "pgae",
        ),
    ],
)
async def test_check_finds_a_tag_that_would_not_work(cli, route, said):
    text = f"upstreams: {{a: {{urls: http://127.0.0.1:1}}}}\nroutes: [{{path: '/{{id}}', {route}}}]"
    try:
        output = (await cli("check", text)).output
    except ConfigError as error:
        output = str(error)
    assert said in " ".join(output.split())


@pytest.mark.parametrize(
    ("old", "new", "codes"),
    [
        ('purge: "product:{{ path.id }}", ', "", {"purge_removed"}),
        ('purge: "product:{{ path.id }}"', 'purge: ["product:{{path.id}}", products]', {"setting_changed"}),
        (", products]", "]", {"purge_removed"}),
        (', tags: "product:{{ key }}"', "", {"purge_removed"}),
    ],
)
def test_diff_fails_on_a_purge_or_a_tag_that_is_removed(tmp_path, old, new, codes):
    files = {tmp_path / "old.yaml": ROUTES, tmp_path / "new.yaml": ROUTES.replace(old, new)}
    for file, routes in files.items():
        file.write_text("version: 1\nupstreams: {shop: {urls: http://shop.test}}\nroutes:" + routes)
    result = CliRunner().invoke(app, ["diff", *map(str, files), "--json"])
    assert {change["code"] for change in json.loads(result.output)} == codes


@pytest.mark.parametrize(("options", "said"), [(("PUT", "/products/1"), "purge"), (("GET", "/step/1"), "tags")])
async def test_explain_shows_tags_and_purges(cli, shop, options, said):
    assert re.search(rf"{said}.*product:", (await cli("explain", shop.file(), *options)).output)


@pytest.mark.parametrize(("status", "tags"), [(200, ["product:1"]), (403, [])])
async def test_trace_lists_what_a_write_purges(cli, shop, status, tags):
    shop.status["PUT"] = status
    arguments = (shop.file(), "PUT", "/products/1", "--write")
    purged = json.loads((await cli("trace", *arguments, "--json")).output)["purged"]
    assert purged == {"tags": tags, "paths": ["/products/1"] * len(tags), "everything": False}
    assert re.findall("purges tag (.*)", (await cli("trace", *arguments)).output) == tags


async def test_trace_says_when_a_tag_could_not_be_worked_out(cli, shop):
    shop.status["PUT"] = 500
    text = shop.file(routes=ROUTES + ORDER.replace("TAG", "product:{{ steps.reserve.id }}"))
    assert "purges all" in (await cli("trace", text, "POST", "/orders", "--body", '{"product": 1}', "--write")).output


async def test_trace_drill_and_test_run_tags_and_purges_without_redis(cli, shop, redis, tmp_path):
    (tmp_path / "t.yaml").write_text(
        "version: 1\ntests: [{name: a, request: {method: PUT, path: /products/1}, "
        "upstreams: {shop: [{method: PUT, path: /products/1, body: {id: 1}}]}, expect: {body: {id: 1}}}]"
    )
    for command, *options in (("test", "t.yaml"), ("trace", "GET", "/batch/1"), ("drill", "/products/1")):
        result = await cli(command, shop.file(redis), *options)
        assert result.exit_code == 0, result.output
    assert "stale" in result.output
    client = Redis(redis.url)
    assert await client.command("DBSIZE") == 0
    await client.close()
