"""What never reaches the store in the clear, whatever a template makes of it."""

import asyncio
import json
from base64 import b64encode
from hashlib import sha256

import pytest

from gateway.features.writes.journal import Journal
from gateway.features.writes.record import decode
from gateway.tools.simulation import simulate
from tests.features.writes.test_credentials import KEY, MARK, NEW_KEY, NO_ROUTES, UNDO, Shop, text
from tests.virtual import virtual

SHORT = "Zq8x1"
BODY = json.dumps({"password": SHORT, "user": {"name": "ann", "pin": SHORT}, "note": MARK}).encode()
HEADERS = {"authorization": SHORT, "cookie": f"sid={SHORT}"}
PROXY = NO_ROUTES + "\nroutes: [{path: /, idempotency: true, proxy: {upstream: orders}}]"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return Shop(tmp_path, monkeypatch)


DERIVED = {
    "short": ("", "headers.authorization"),
    "encoded": ("", "base64(headers.authorization)"),
    "cookie": ("", "base64(cookies.sid)"),
    "password": ("", "body.password"),
    "object": ("", "base64(to_string(body.user))"),
    "upstream's": ("", "steps.order.accessToken"),
    "renamed": ("pick: {t: accessToken},", "steps.order.t"),
    "picked": ("pick: {t: $.headers.authorization},", "steps.order.t"),
    "item": ("each: '{{ [cookies.sid] }}', into: o,", "item"),
    "own": ("", 'base64(`"${SHOP_SECRET}"`)'),
}
PLACES = {
    "path": "undo: {path: '/undo/{{ % }}/7'}",
    "query": "undo: {path: /undo, query: {who: '{{ % }}', n: 7}}",
    "body": "undo: {method: POST, path: /undo, body: {who: '{{ % }}'}}",
    "step's header": "headers: {x-who: '{{ % }}'}, undo: {path: /undo}",
}
SHOWN = {"path": "/undo/REDACTED/7", "query": "/undo?who=REDACTED&n=7"}


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (source, place)
        for source in DERIVED
        for place in PLACES
        if "steps" not in DERIVED[source][1] or "'s" not in place
    ],
)
@virtual
async def test_what_derives_from_a_credential_is_neither_stored_nor_shown(shop, monkeypatch, source, place):
    monkeypatch.setenv("SHOP_SECRET", SHORT * 3)
    settings, expression = DERIVED[source]
    shop.answer = {"id": 7, "accessToken": SHORT}
    file = text(settings + PLACES[place].replace("%", expression), upstream="deduplicates: true")
    live = await shop.check_out(file, headers=HEADERS, body=BODY)
    assert len(live) == 2
    assert await shop.take_over(file) == []
    assert shop.record.cause == "no_credentials"
    assert shop.record.calls[0].undo.target == SHOWN.get(place, "/undo")
    assert not shop.has_stored(SHORT)
    assert not shop.has_stored(b64encode(SHORT.encode()).decode()[:6])


@virtual
async def test_a_credential_in_a_writes_own_path_is_not_stored(shop):
    file = text(upstream="deduplicates: true").replace(
        "path: /orders,", "path: '/o/{{ body.password }}/{{ body.note }}',"
    )
    await shop.check_out(file, body=BODY)
    assert await shop.take_over(file, during="order") == []
    assert shop.record.calls[0].path == f"/o/REDACTED/{MARK}"
    assert not shop.has_stored(SHORT)


@pytest.mark.parametrize("top", ["", KEY])
@pytest.mark.parametrize(
    ("sent", "has_credential"),
    [
        ("body: {note: '{{ body.note }}'}", False),
        ("form: {note: '{{ body.note }}'}", False),
        ("body: {note: '{{ body.password }}'}", True),
        ("form: {note: '{{ base64(to_string(body.user)) }}'}", True),
        ("body: '{{ body }}'", True),
        ("form: {password: '{{ body.note }}'}", True),
    ],
)
@virtual
async def test_a_body_is_sent_again_after_a_takeover_unless_its_credential_cannot_be_sealed(
    shop, top, sent, has_credential
):
    file = text(f"{sent}, {UNDO}", upstream="deduplicates: true", top=top)
    live, is_kept = await shop.check_out(file, body=BODY), bool(top) or not has_credential
    assert await shop.take_over(file, during="order") == (live if is_kept else [])
    assert (shop.record and shop.record.cause) == (None if is_kept else "no_credentials")
    assert shop.has_stored(MARK) == (not top and not has_credential)
    assert not shop.has_stored(SHORT)


@pytest.mark.parametrize(
    ("target", "headers", "body", "is_stored"),
    [
        ("/", {}, {}, True),
        ("/", {"cookie": "a=1"}, {}, False),
        ("/?access_token=1", {}, {}, False),
        ("/", {}, {"user": {"password": "1"}}, False),
        ("/", {"content-type": "text/plain"}, {}, False),
    ],
)
@virtual
async def test_without_a_store_key_a_proxied_write_is_stored_only_if_it_has_no_credential(
    shop, target, headers, body, is_stored
):
    gateway = shop.gateway(PROXY.replace("orders.test'", "orders.test', deduplicates: true"))
    headers = {"idempotency-key": "k", "content-type": "application/json"} | headers
    await simulate(gateway, target, "POST", headers, json.dumps({"note": MARK} | body).encode())
    assert shop.has_stored(MARK) == is_stored


@pytest.mark.parametrize(("later_key", "path"), [(KEY, f"/o/{MARK}"), (NEW_KEY, "SEALED")])
@virtual
async def test_with_a_store_key_a_path_is_sealed_and_operators_still_see_it(shop, caplog, later_key, path):
    file = text("undo: {path: '/undo/{{ body.note }}'}").replace("path: /orders,", "path: '/o/{{ body.note }}',")
    await shop.check_out(KEY + file, body=BODY)
    await shop.take_over(later_key + file)
    assert shop.unveil(shop.record.calls[0].path) == path
    assert f"order: POST {path} " in caplog.text
    assert not shop.has_stored(MARK)


@virtual
async def test_a_callers_api_key_is_not_needed_to_undo_after_a_takeover(shop):
    digest = sha256(f"{MARK}-of-the-partner".encode()).hexdigest()
    step = "undo: {path: '/{{ claims.sub }}/{{ steps.order.id }}'}"
    (shop.folder / "keys.yaml").write_text(f"version: 1\nkeys: [{{sha256: '{digest}', claims: {{sub: partner}}}}]")
    route = "auth: {api_keys: {file: keys.yaml}},"
    file = text(step, route, upstream=f"headers: {{x-api-key: {MARK}-own}}")
    await shop.check_out(file, headers={"x-api-key": f"{MARK}-of-the-partner"})
    ((_, target, _, headers),) = await shop.take_over(file)
    assert (target, dict(headers)[b"x-api-key"]) == (b"/partner/7", f"{MARK}-own".encode())
    assert not shop.has_stored(MARK)


def post(gateway):
    return simulate(gateway, "/", "POST", {"idempotency-key": f"{MARK}-key"}, BODY)


@pytest.mark.parametrize("top", ["", KEY])
@pytest.mark.parametrize("is_late", [False, True])
@virtual
async def test_a_response_is_stored_sealed_and_its_key_is_not_stored(shop, top, is_late):
    shop.answer = {"session": MARK}
    gateway = shop.gateway(top + PROXY.replace("orders.test'", "orders.test', deduplicates: true"))
    shop.orders.status = 500 if is_late else 200
    await post(gateway)
    shop.orders.status = 200
    await asyncio.sleep(30)
    again = await post(gateway)
    assert (again.json(), again.header("idempotent-replayed")) == (shop.answer, "true")
    assert not shop.has_stored(MARK)


@virtual
async def test_a_retry_does_not_run_once_the_store_key_of_its_response_is_gone(shop):
    first = shop.gateway(KEY + PROXY)
    await post(first)
    record = decode(shop.stored[-1])
    second = shop.gateway(NEW_KEY + PROXY)
    await second.compiled.build.running(Journal)[0].claim(record)
    assert "cannot be replayed" in (await post(second)).json()["detail"]
    assert shop.orders.requests == []


@virtual
async def test_a_credential_that_a_proxy_puts_in_its_path_is_not_stored(shop):
    rewrite = "orders, rewrite: '/as/{{ headers.authorization }}/orders'}"
    gateway = shop.gateway(PROXY.replace("orders}", rewrite))
    await simulate(gateway, "/", "POST", HEADERS | {"idempotency-key": "k"})
    assert shop.orders.targets == [f"/as/{SHORT}/orders"]
    assert shop.has_stored("/as/REDACTED/orders")
    assert not shop.has_stored(SHORT)
