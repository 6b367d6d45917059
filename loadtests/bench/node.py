"""The gateway against the same backend written by hand on Node, with Fastify and undici. Neither logs its requests."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from loadtests.bench import peers
from loadtests.bench.workloads import page
from loadtests.bench.wrk import Run
from loadtests.rig import Rig, Server, program

PAGE_ROUTE = """
compress: true
routes:
  - path: /page/{kb:int}
    auth: {public_key: key.pem, issuer: "https://id.test", audience: shop}
    compose:
      restaurant: {upstream: restaurants, path: /restaurants/1}
      menu: {upstream: products, path: "/parts/products-{{ path.kb }}"}
      history: {upstream: orders, path: "/parts/orders-{{ path.kb }}"}
    response:
      user: "{{ claims.sub }}"
      restaurant: "{{ steps.restaurant }}"
      menu: "{{ sort_by(steps.menu.products[?available], &price)[].{id: id, name: name, price: price, city: seller.city} }}"
      large_orders: "{{ steps.history.orders[?price > 25].{id: id, name: name, price: price} }}"
      open_orders: "{{ length(steps.history.orders[?available]) }}"
"""  # noqa: E501


def key_and_headers() -> tuple[str, dict[str, str]]:
    """A public key, and the headers of a request for the page, with a token that it verifies."""
    key = rsa.generate_private_key(65537, 2048)
    claims = {"iss": "https://id.test", "aud": "shop", "sub": "ann", "exp": int(time.time()) + 86400}
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    return public, {"Authorization": f"Bearer {jwt.encode(claims, key, 'RS256')}", "Accept-Encoding": "gzip"}


class Backends:
    def __init__(self, rig: Rig, upstream: Server) -> None:
        self._rig, self._upstream = rig, upstream
        key, self._headers = key_and_headers()
        rig.write("key.pem", key)

    def node(self) -> Server:
        """`make bench` installs its packages, and names their folder in NODE_PATH."""
        port, script = self._rig.port(), str(peers.HERE / "backend.cjs")
        command = (program("node"), script, str(port), self._upstream.url, "key.pem")
        return self._rig.start(port, *command, core=peers.GATEWAY_CORE, NODE_ENV="production")

    def node_page(self) -> Run:
        return Run(self._rig, self.node(), page(20), headers=self._headers)

    def our_page(self, kb: int = 20, connections: int = 50) -> Run:
        server = peers.ours(self._rig, self._upstream, access_log=False, routes=PAGE_ROUTE)
        return Run(self._rig, server, page(kb), connections, self._headers)
