"""The model shop: what its services hold, and the gateway's file for it."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tests.virtual import load

SERVICES = ("orders", "stock", "payments", "loyalty")
STAGES = ("orders", "holds", "charges", "points")
"""A checkout's writes, in their order. The last is optional."""
TOKEN, OWN_KEY = "a-callers-secret-token", "the-gateways-own-secret"


class Setup(NamedTuple):
    deduplicating: frozenset
    forwards_credentials: bool
    has_store_key: bool
    retries: bool


@lru_cache(maxsize=256)
def configuration(setup, edition):
    """The `changed` edition renames every step and has a shorter deadline. The `removed` one has no checkout."""
    upstreams = ", ".join(
        f"{name}: {{urls: 'http://{name}', timeout: 2s, deduplicates: {name in setup.deduplicating},"
        f" retry: {setup.retries}, headers: {{X-Api-Key: {OWN_KEY}}}}}"
        for name in SERVICES
    )
    order, hold, charge, points = (
        name + "2" * (edition == "changed") for name in ("order", "hold", "charge", "points")
    )
    cart = "cart: '{{ body.cart }}'"
    checkout = f"""
          - path: /checkout
            methods: POST
            idempotency: true
            deadline: {"1500ms" if edition == "changed" else "8s"}
            forward_headers: [{"Authorization" * setup.forwards_credentials}]
            compose:
              {order}: {{upstream: orders, method: POST, path: /orders, body: {{{cart}}}, into: order,
                undo: {{path: '/orders/{{{{ steps.{order}.id }}}}'}}}}
              {hold}: {{upstream: stock, method: POST, path: /holds, needs: {order}, each: '{{{{ body.items }}}}', into: holds,
                body: {{{cart}, item: '{{{{ item }}}}'}}, undo: {{path: '/holds/{{{{ response.body.id }}}}'}}}}
              {charge}: {{upstream: payments, method: POST, path: /charges, needs: {hold}, body: {{{cart}}}, into: charge,
                undo: {{method: POST, path: /refunds, body: {{id: '{{{{ steps.{charge}.id }}}}'}}}}}}
              {points}: {{upstream: loyalty, method: POST, path: /points, needs: {charge}, body: {{{cart}}}, into: points,
                fallback: null, undo: {{path: '/points/{{{{ steps.{points}.id }}}}'}}}}"""
    return load(f"""
        store_key: [{"a-key-that-seals-the-store" * setup.has_store_key}]
        upstreams: {{{upstreams}}}
        routes:
          - {{path: /tips, methods: POST, idempotency: true, proxy: {{upstream: payments}}}}{checkout * (edition != "removed")}
    """)


@dataclass
class Entry:
    id: int
    kind: str
    cart: int
    item: str | None
    request_id: str
    stands: bool = True


class Shop:
    def __init__(self, setup, draw, note):
        self.setup, self.draw, self.note = setup, draw, note
        self.entries, self.answers = [], {}
        self.duplicates, self.refunded_twice, self.undone_early = [], [], []

    def standing(self, cart):
        return [entry for entry in self.entries if entry.cart == cart and entry.stands]

    def serve(self, service, request):
        """The status and the body. A service that deduplicates answers a key as it did the first time."""
        needs_token = self.setup.forwards_credentials and request.path != b"/tips"
        if request.header("x-api-key") != OWN_KEY or (
            needs_token and TOKEN not in (request.header("authorization") or "")
        ):
            return 401, {}
        key = service, request.header("idempotency-key")
        if not (service in self.setup.deduplicating and key[1] and key in self.answers):
            self.answers[key] = self._carry_out(request)
        self.note("served", request.header("x-request-id"), request.method, request.path.decode(), *self.answers[key])
        return self.answers[key]

    def _carry_out(self, request):
        _, kind, *rest = request.path.decode().split("/")
        if request.method == "DELETE":
            return self._undo(self.entries[int(rest[0])])
        body = json.loads(request.body)
        if kind == "refunds":
            self.refunded_twice += [] if (charge := self.entries[body["id"]]).stands else [charge]
            return self._undo(charge)
        if self.draw.random() < (0.2 if kind == "charges" else 0.04):
            return 402, {}
        entry = Entry(len(self.entries), kind, body["cart"], body.get("item"), request.header("x-request-id"))
        self.duplicates += [each for each in self.standing(entry.cart) if (each.kind, each.item) == (kind, entry.item)]
        self.entries.append(entry)
        return 201, {"id": entry.id}

    def _undo(self, entry):
        if not entry.stands:
            return 404, {}
        entry.stands = False
        if any(STAGES.index(each.kind) > STAGES.index(entry.kind) for each in self.standing(entry.cart)):
            self.undone_early.append(entry)
        return 200, {}
