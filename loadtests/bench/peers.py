"""The servers in the benchmark. Each keeps connections alive and has one core."""

import json
from pathlib import Path

from loadtests.bench.workloads import DISTANCE, FILES, RESTAURANT
from loadtests.rig import Rig, Server, program

LOAD_CORE, GATEWAY_CORE = 0, 1
HERE = Path(__file__).parent


def _nginx(rig: Rig, core: int, locations: str, http: str = "", top: str = "") -> Server:
    port = rig.port()
    paths = " ".join(f"{kind}_temp_path {rig.folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    file = rig.write(
        f"{port}.conf",
        f"""{top} daemon off; master_process off; pid {rig.folder}/{port}.pid; error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            keepalive_requests 100000000; default_type application/json; {paths} {http}
            server {{ listen 127.0.0.1:{port} backlog=4096; {locations} }}
        }}""",
    )
    return rig.start(port, program("nginx"), "-e", "stderr", "-c", file, core=core)


def upstream(rig: Rig) -> Server:
    for name, value in FILES.items():
        rig.write(name, json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    small = {"/restaurants/": RESTAURANT, "/distances/": DISTANCE}
    locations = "".join(f"location {at} {{ return 200 '{json.dumps(value)}'; }}" for at, value in small.items())
    locations += f"location /parts/ {{ alias {rig.folder}/; }}"
    locations += "location = /token { error_page 405 =200 /parts/tokens; return 405; }"  # a file, for a POST
    return _nginx(rig, LOAD_CORE, locations, "access_log off; sendfile on; tcp_nopush on; open_file_cache max=100;")


def nginx(rig: Rig, backend: Server, access_log: bool) -> Server:
    handlers = ("composed", "merged", "picked", "joined")
    return _nginx(
        rig,
        GATEWAY_CORE,
        "".join(f"location /{name} {{ js_content main.{name}; }}" for name in handlers)
        + """proxy_http_version 1.1; proxy_set_header Connection "";
        location / { proxy_pass http://behind; }
        location /parts/ {
            proxy_pass http://behind; proxy_buffer_size 32k; proxy_buffers 4 32k; subrequest_output_buffer_size 64k;
        }""",
        f"access_log {'/dev/stdout' if access_log else 'off'}; js_import main from {HERE / 'compose.js'};"
        f"upstream behind {{ server 127.0.0.1:{backend.port}; keepalive 1024; keepalive_requests 100000000; }}",
        "load_module /usr/lib/nginx/modules/ngx_http_js_module.so;",
    )


def caddy(rig: Rig, backend: Server) -> Server:
    port = rig.port()
    proxy = {
        "handler": "reverse_proxy",
        "upstreams": [{"dial": f"127.0.0.1:{backend.port}"}],
        "transport": {"protocol": "http", "compression": False, "keep_alive": {"max_idle_conns_per_host": 1024}},
    }
    server = {"listen": [f"127.0.0.1:{port}"], "routes": [{"handle": [proxy]}]}
    config = {"admin": {"disabled": True, "config": {"persist": False}}, "apps": {"http": {"servers": {"0": server}}}}
    file = rig.write("caddy.json", json.dumps(config))
    return rig.start(port, program("caddy"), "run", "--config", file, core=GATEWAY_CORE, HOME=str(rig.folder))


def ours(rig: Rig, backend: Server, access_log: bool, routes: str = "") -> Server:
    """With the default timeout, breaker, bulkhead and limits, and with metrics on."""
    names = ("restaurants", "distances", "orders", "products")
    upstreams = "upstreams:\n" + "".join(f"  {name}: {{urls: {backend.url}}}\n" for name in names)
    return rig.gateway(upstreams + (routes or ROUTES), core=GATEWAY_CORE, access_log=access_log)


def checkout(rig: Rig, backend: Server) -> Server:
    return rig.gateway(f"upstreams: {{shop: {{urls: {backend.url}}}}}\n{_CHECKOUTS}", core=GATEWAY_CORE)


# The second route sends the same two POSTs, and says that they only read, so that nothing is recorded.
_CHECKOUTS = """
routes:
  - path: /checkout/{cart}
    methods: POST
    idempotency: true
    compose:
      order:
        upstream: shop
        method: POST
        path: /restaurants/{{ path.cart }}
        body: {cart: "{{ path.cart }}"}
        undo: {path: "/restaurants/{{ steps.order.id }}"}
      charge:
        upstream: shop
        method: POST
        path: /distances/
        body: {order: "{{ steps.order.id }}"}
        undo: {path: "/distances/{{ steps.charge.restauranteId }}"}
  - path: /unrecorded/{cart}
    methods: POST
    compose:
      order:
        upstream: shop
        method: POST
        path: /restaurants/{{ path.cart }}
        body: {cart: "{{ path.cart }}"}
        safe: true
      charge:
        upstream: shop
        method: POST
        path: /distances/
        body: {order: "{{ steps.order.id }}"}
        safe: true
"""

ROUTES = """
routes:
  - path: /restaurants/**
    proxy: {upstream: restaurants}
  - path: /composed/{cep}/{id:int}
    compose:
      restaurant: {upstream: restaurants, path: "/restaurants/{{ path.id }}"}
      distance: {upstream: distances, path: "/distances/{{ path.cep }}/{{ path.id }}", fallback: {}}
  - path: /merged/{kb:int}
    compose:
      orders: {upstream: orders, path: "/parts/orders-{{ path.kb }}"}
      products: {upstream: products, path: "/parts/products-{{ path.kb }}"}
  - path: /picked
    compose:
      orders: {upstream: orders, path: /parts/orders, pick: [id, name, price], into: orders}
      products: {upstream: products, path: /parts/products, pick: [id, name, price], into: products}
  - path: /joined
    compose:
      placed: {upstream: orders, path: /parts/orders, into: false}
      orders:
        upstream: products
        path: /parts/products
        each: "{{ steps.placed }}"
        batch: {key: "{{ item.product_id }}", param: ids}
        join: product
        into: orders
"""
