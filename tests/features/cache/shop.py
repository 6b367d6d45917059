"""An upstream whose products have versions, and a gateway's file that caches and purges them."""

import asyncio
import json
from collections import Counter
from urllib.parse import unquote

from gateway.features.cache.shared import SharedStore
from tests.wire import reply

ROUTES = """
- {path: /plain/**, methods: GET, proxy: {upstream: shop, rewrite: /**}, cache: {ttl: 1h}}
- path: /products/{id}
  methods: GET
  cache: {ttl: 1h, stale_if_error: 1h, tags: ["product:{{ path.id }}", products]}
  proxy: {upstream: shop}
- {path: "/products/{id}", methods: PUT, purge: "product:{{ path.id }}", proxy: {upstream: shop}}
- path: /step/{id}
  compose:
    product:
      {upstream: shop, path: "/products/{{ path.id }}", stale: 1h, cache: {ttl: 1h, tags: "product:{{ path.id }}"}}
- path: /tags-on-step/{id}
  cache: {ttl: 1h}
  compose:
    product: {upstream: shop, path: "/products/{{ path.id }}?a", cache: {ttl: 1h, tags: "product:{{ path.id }}"}}
- path: /tags-on-route/{id}
  cache: {ttl: 1h, tags: "product:{{ path.id }}"}
  compose:
    product: {upstream: shop, path: "/products/{{ path.id }}?b", cache: {ttl: 1h}}
- path: /batch/{id}
  response: "{{ steps.products[0] }}"
  compose:
    products:
      upstream: shop
      path: /products
      each: "{{ [path.id, '0'] }}"
      batch: {key: "{{ item }}", param: ids, match: id}
      cache: {ttl: 1h, tags: "product:{{ key }}"}
"""
BY_PATH = "- {path: /by-path/**, proxy: {upstream: shop, rewrite: /products/**}, cache: {ttl: 1h}}\n"
BESIDE = """
- {path: /beside/**, methods: GET, proxy: {upstream: shop, rewrite: /products/**}, cache: {ttl: 1h}}
- {path: /beside/**, methods: PUT, proxy: {upstream: shop, rewrite: /products/**}}
"""
TAGGED = ["/products", "/step", "/tags-on-step", "/tags-on-route", "/batch"]


class Shop:
    """A write raises a product's version. A read answers with the version that it found when it began."""

    def __init__(self):
        self.versions, self.reads = Counter(), 0
        self.status = {}
        """By method, in place of 200. Only a 4xx writes nothing."""
        self.delay = lambda: asyncio.sleep(0)

    async def __call__(self, request, peer):
        method, target, _ = request.line.decode().split()
        path, _, query = unquote(target).partition("?")
        id, status = path.rpartition("/")[2], self.status.get(method, 200)
        if method != "GET":
            self.versions[id] += not 400 <= status < 500
            return reply(status, self._product(id))
        self.reads += 1
        body = [*map(self._product, query[4:].split(","))] if query.startswith("ids=") else self._product(id)
        await self.delay()
        return reply(status, body)

    def _product(self, id):
        return {"id": id, "version": self.versions[id]}

    async def start(self, upstream):
        self.url = (await upstream(self)).url
        return self

    def file(self, redis=None, routes=ROUTES, top=""):
        top += f"\nredis: '{redis.url}'" if redis else ""
        return f"{top}\nupstreams: {{shop: {{urls: {self.url}, breaker: false, retry: false}}}}\nroutes:\n{routes}"


async def written(gateway):
    """Waits until what it fetched is in Redis."""
    (store,) = gateway.worker.gateway.compiled.build.running(SharedStore)
    await store._writing.wait(5)


async def version(gateway, target, *headers):
    answer = await gateway.get(target, "GET", *headers)
    assert answer.status == 200 and "gateway-degraded" not in answer, answer.body
    return json.loads(answer.body)["version"]
