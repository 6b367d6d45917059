"""An undo that another process sends for a caller who was logged in."""

import asyncio

import pytest

from gateway.features.writes.journal import Journal
from tests.features.login.site import URL
from tests.virtual import virtual

TOKEN = "Zq81-access-token"
ROUTES = """
limits: {drain: 1s}
routes:
  - path: /checkout
    methods: POST
    auth: {login: true}
    forward_headers: Authorization
    compose:
      order: {upstream: up, method: POST, path: /orders, undo: {path: /orders/7}}
      charge: {upstream: up, method: POST, path: /charges, needs: order}
"""


@pytest.mark.parametrize(
    ("key", "sent", "causes"),
    [("store_key: the-sealing-key-of-a-test", [f"Bearer {TOKEN}"], []), ("", [], ["no_credentials"])],
)
@virtual
async def test_its_token_is_stored_only_sealed_and_the_undo_is_sent_with_it_or_listed(site, key, sent, causes):
    site.provider.answer = {"access_token": TOKEN}
    site.up.status = lambda request: {b"/orders": 201, b"/charges": 402}.get(request.path, 429)
    async with site.running(ROUTES + key) as browser:
        await browser.log_in()
        assert await browser.status("/checkout", "POST", {"origin": URL}) == 402
    stored = b"".join(each.read_bytes() for each in site.folder.rglob("*") if each.is_file())
    assert b"/checkout" in stored
    assert (b"/orders/7" in stored) == (not key)
    assert not [each for each in (TOKEN, *browser.cookies.values()) if each.encode() in stored]

    site.up.status, site.up.requests = 204, []
    async with site.running(ROUTES + key):
        await asyncio.sleep(60)
        (journal,) = site.gateways[0].compiled.build.running(Journal)
        assert [each.cause for each in await journal.in_doubt()] == causes
    assert [each.header("authorization") for each in site.up.requests] == sent
