"""What the store holds of a call, and what the process that takes it over then sends."""

import asyncio
import textwrap
from urllib.parse import quote

import jwt
import pytest

from gateway.config import load_config
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import decode
from gateway.runtime.gateway import Gateway
from gateway.store.sqlite_store import SqliteStore
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import Service, virtual

MARK = "Zq81mark"
SECRET = f"{MARK}/a+b&c<d>9"
KEY, NEW_KEY = "store_key: the-first-sealing-key\n", "store_key: the-second-sealing-key\n"
SIGNING = "s" * 32
TOKEN = jwt.encode({"sub": "ann", "exp": 2**33}, SIGNING)
UNDO = "undo: {path: '/orders/{{ steps.order.id }}'}"


def text(step=UNDO, route="", upstream="", top=""):
    return top + textwrap.dedent(f"""
        upstreams:
          orders: {{urls: 'http://orders.test', {upstream}}}
          payments: {{urls: 'http://payments.test'}}
        routes:
          - {{path: /, methods: POST, {route} compose: {{
              order: {{upstream: orders, method: POST, path: /orders, {step}}},
              charge: {{upstream: payments, method: POST, path: /charges, needs: order, into: charge}}}}}}
    """)


NO_ROUTES = "upstreams: {orders: {urls: 'http://orders.test'}, payments: {urls: 'http://payments.test'}}"


class Shop:
    """A checkout whose charge is declined. `stored` has each value that any process gave the store."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.stored, self.answer = folder, [], {"id": 7}
        swap = SqliteStore.swap

        def recording(store, key, expected, row):
            self.stored.append(row.value)
            return swap(store, key, expected, row)

        monkeypatch.setattr(SqliteStore, "swap", recording)

    def gateway(self, text):
        (self.folder / "gateway.yaml").write_text("version: 1\n" + text)
        config = load_config(self.folder / "gateway.yaml")
        self.orders, self.left = Service(lambda request: self.answer), {}

        def noting(name, service):
            async def handle(request):
                self.left.setdefault(name, self.stored[-1])
                return await service(request)

            return StandIn(handle)

        orders, payments = noting("order", self.orders), noting("charge", Service({}, 402))
        return Gateway(config, {name: payments if name == "payments" else orders for name in config.upstreams}, "test")

    async def check_out(self, text, target="/", headers=None, body=b'{"n": 3, "ids": [7]}'):
        """Returns what the live process sent to `orders`."""
        gateway = self.gateway(text)
        headers = {"content-type": "application/json"} | (headers or {})
        assert (await simulate(gateway, target, "POST", headers, body)).status == 402
        await gateway.stop()
        self.dead = self.left
        return sent(self.orders)

    async def take_over(self, text, during="charge"):
        """The process died as that step's write arrived. Returns what the next one sent to `orders`."""
        gateway, record = self.gateway(text + "\n" * 2), decode(self.dead[during])
        if not gateway.compiled.build.running(Journal):  # a live gateway finds that its store is there
            gateway = self.gateway(text + "\nroutes: [{path: /other, idempotency: true, proxy: {upstream: payments}}]")
        (journal,) = gateway.compiled.build.running(Journal)
        await journal.claim(record)
        await gateway.start()
        await asyncio.sleep(35)
        listed = await journal.in_doubt()
        self.record, self.unveil = listed[0] if listed else None, journal.unveil
        await gateway.stop()
        return sent(self.orders)

    def has_stored(self, text):
        return any(text.encode() in value for value in self.stored)


def sent(service):
    own = (b"x-request-id", b"via", b"x-request-timeout")
    return [
        (each.method, each.target, each.body, sorted(pair for pair in each.headers if pair[0] not in own))
        for each in service.requests
    ]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return Shop(tmp_path, monkeypatch)


SOURCES = {
    "authorization": ("headers.authorization", "/", {"authorization": f"Bearer {SECRET}"}),
    "api key": ('headers."x-api-key"', "/", {"x-api-key": SECRET}),
    "client secret": ('headers."x-client-secret"', "/", {"x-client-secret": SECRET}),
    "cookie": ("headers.cookie", "/", {"cookie": f"theme=dark; sid={SECRET}"}),
    "many cookies": ("headers.cookie", "/", {"cookie": "; ".join(f"c{n}={MARK}{n}" for n in range(70))}),
    "query": ("query.access_token", f"/?access_token={quote(SECRET, safe='')}", {}),
}
PLACES = {
    "header": "undo: {path: /undo, headers: {x-who: 'is {{ % }}'}}",
    "query": "undo: {path: /undo, query: {who: '{{ % }}'}}",
    "path": "undo: {path: '/undo/{{ % }}'}",
    "body": "undo: {method: POST, path: /undo, body: {who: '{{ % }}'}}",
    "form": "undo: {method: POST, path: /undo, form: {who: '{{ % }}'}}",
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("source", SOURCES)
@virtual
async def test_a_callers_credential_is_stored_only_sealed_wherever_a_template_puts_it(shop, source, place):
    expression, target, headers = SOURCES[source]
    step = PLACES[place].replace("%", expression)
    if place == "path":  # a segment has no slash
        target, headers = target.replace("%2F", "-"), {name: each.replace("/", "-") for name, each in headers.items()}
    sealing = text(step, upstream="deduplicates: true", top=KEY)
    live = await shop.check_out(sealing, target, headers)
    assert MARK in repr(live[1])
    assert await shop.take_over(sealing) == live[1:]
    assert await shop.take_over(sealing, during="order") == live
    assert await shop.check_out(text(step), target, headers) != []
    assert await shop.take_over(text(step)) == []
    assert shop.record.cause == "no_credentials"
    assert not shop.has_stored(MARK)


@pytest.mark.parametrize(
    ("source", "target", "headers"), [("query: t", f"/?t={TOKEN}", {}), ("cookie: t", "/", {"cookie": f"t={TOKEN}"})]
)
@virtual
async def test_a_token_that_auth_took_from_the_query_or_a_cookie_is_a_credential(shop, source, target, headers):
    step = "headers: {authorization: null}, " + PLACES["path"].replace("%", "headers.authorization")
    file = text(step, f"auth: {{secret: {SIGNING}, {source}}},")
    live = await shop.check_out(file, target, headers | {"sec-fetch-site": "same-origin"})
    assert TOKEN in repr(live[1])
    assert not shop.has_stored(TOKEN.rpartition(".")[2])


@virtual
async def test_an_undo_that_needs_no_credential_is_sent_without_a_key_whatever_the_cookies_are_called(shop):
    file = text("undo: {path: '/checkout_id/{{ steps.order.id }}'}")
    live = await shop.check_out(file, headers={"authorization": f"Bearer {SECRET}", "cookie": f"checkout_id={SECRET}"})
    assert await shop.take_over(file) == live[1:]


@virtual
async def test_any_key_in_the_list_opens_a_record_and_a_lost_key_is_the_cause(shop):
    file = text(route="forward_headers: authorization,")
    live = await shop.check_out(KEY + file, headers={"authorization": f"Bearer {SECRET}"})
    assert await shop.take_over("store_key: [the-second-sealing-key, the-first-sealing-key]" + file) == live[1:]
    assert await shop.take_over(NEW_KEY + file) == []
    assert shop.record.cause == "no_credentials"


OWN = {
    "upstream": {"upstream": "headers: {x-api-key: '%'}, deduplicates: true"},
    "step": {"step": "headers: {authorization: 'Bearer %'}, " + UNDO, "upstream": "deduplicates: true"},
    "undo": {"step": "undo: {path: /undo, headers: {x-api-key: '%'}}", "upstream": "deduplicates: true"},
    "query": {"step": "undo: {path: /undo, query: {api_key: '%'}}", "upstream": "deduplicates: true"},
    "query in the path": {"step": "undo: {path: '/undo?token=%'}", "upstream": "deduplicates: true"},
}


@pytest.mark.parametrize("written", ["VALUE", "${SHOP}", "${file:shop}"])
@pytest.mark.parametrize("place", OWN)
@virtual
async def test_the_gateways_own_secret_is_not_stored_and_its_new_value_is_sent(shop, monkeypatch, place, written):
    def file_with(value):
        monkeypatch.setenv("SHOP", value)
        (shop.folder / "shop").write_text(value + "\n")
        return text(**OWN[place]).replace("%", written.replace("VALUE", value))

    await shop.check_out(file_with(f"{MARK}-old"))
    for during in ("order", "charge"):
        undo = repr((await shop.take_over(file_with(f"{MARK}-new"), during))[-1])
        assert "DELETE" in undo
        assert f"{MARK}-new" in undo
        assert f"{MARK}-old" not in undo
    assert not shop.has_stored(MARK)


@pytest.mark.parametrize("parameter", ["api_key", "p"])
@virtual
async def test_a_variable_is_put_back_once_its_route_is_gone(shop, monkeypatch, parameter):
    monkeypatch.setenv("SHOP", SECRET)
    live = await shop.check_out(text(f"undo: {{path: /undo, query: {{{parameter}: '${{SHOP}}'}}}}"))
    assert await shop.take_over(NO_ROUTES) == live[1:]
    assert not shop.has_stored(MARK)


@virtual
async def test_an_undo_is_listed_and_not_sent_elsewhere_when_a_variable_in_its_query_has_changed(shop, monkeypatch):
    file = text("undo: {path: /undo, query: {tenant: '${SHOP}'}}")
    monkeypatch.setenv("SHOP", "north-shop")
    await shop.check_out(file)
    monkeypatch.setenv("SHOP", "south-shop")
    assert await shop.take_over(file) == []
    assert shop.record.cause == "no_credentials"


@pytest.mark.parametrize(
    ("step", "answer", "target"),
    [
        ("pick: {ref: id}, undo: {path: '/u/{{ steps.order.ref }}/{{ body.n }}'}", {"id": 7}, b"/u/7/3"),
        ("pick: {n: $.body.n}, undo: {path: '/u/{{ steps.order.n }}'}", {"id": 7}, b"/u/3"),
        ("each: '{{ body.ids }}', into: o, undo: {path: '/u/{{ item }}/{{ steps.order.id }}'}", {"id": 8}, b"/u/7/8"),
        (
            "each: '{{ body.ids }}', into: o, batch: {key: '{{ item }}', match: id}, body: '{{ keys }}', "
            "undo: {path: '/u/{{ keys[0] }}/{{ steps.order[0].ref }}'}",
            [{"id": 7, "ref": "a"}],
            b"/u/7/a",
        ),
        ("format: xml, undo: {path: '/u/{{ steps.order.o.id }}'}", b"<o><id>7</id></o>", b"/u/7"),
        ("fail_when: '{{ response.body.id == body.n }}', " + UNDO, {"id": 7}, b"/orders/7"),
        ("undo: {path: '/u/{{ response.status }}/{{ response.body.id }}'}", {"id": 7}, b"/u/200/7"),
    ],
)
@virtual
async def test_an_undo_that_is_built_after_a_takeover_is_the_live_one(shop, step, answer, target):
    shop.answer, file = answer, text(step, upstream="deduplicates: true", top=KEY)
    live = await shop.check_out(file)
    assert live[1][:2] == ("DELETE", target)
    assert await shop.take_over(file, during="order") == live
    assert shop.record is None


@virtual
async def test_after_a_takeover_an_undo_goes_to_the_side_of_the_split_that_took_the_write(shop):
    sides = "a: {urls: 'http://a.test', deduplicates: true, headers: {x-side: a}}\n  b: {urls: 'http://b.test'}"
    file = text().replace("{urls: 'http://orders.test', }", "{split: {a: 100, b: 0}}\n  " + sides)
    live = await shop.check_out(file)
    assert (b"x-side", b"a") in live[1][3]
    assert await shop.take_over(file.replace("a: 100, b: 0", "a: 0, b: 100"), during="order") == live


@virtual
async def test_a_retried_upload_with_a_new_boundary_is_the_same_request(shop):
    gateway = shop.gateway(NO_ROUTES + "\nroutes: [{path: /, idempotency: true, proxy: {upstream: orders}}]")

    async def upload(boundary, content):
        body = f'--{boundary}\r\nContent-Disposition: form-data; name="a"\r\n\r\n{content}\r\n--{boundary}--\r\n'
        headers = {"content-type": f"multipart/form-data; boundary={boundary}", "idempotency-key": "k"}
        response = await simulate(gateway, "/", "POST", headers, body.encode())
        return response.status, response.header("idempotent-replayed")

    assert await upload("one", "photo") == (200, None)
    assert await upload("another", "photo") == (200, "true")
    assert await upload("another", "other photo") == (422, None)
    assert len(shop.orders.requests) == 1


NAMING = """
from gateway.resilience import Policy

class Naming(Policy):
    def wrap(self, call):
        return lambda request: call(request.with_headers({"x-for": request.claims["sub"]}))
"""


@virtual
async def test_after_a_takeover_an_upstreams_policy_still_sees_the_callers_claims(shop):
    (shop.folder / "naming_policy.py").write_text(NAMING)
    upstream = "deduplicates: true, policies: [{python: 'naming_policy:Naming'}]"
    file = text(route=f"auth: {{secret: {SIGNING}}},", upstream=upstream)
    live = await shop.check_out(file, headers={"authorization": f"Bearer {TOKEN}"})
    assert (b"x-for", b"ann") in live[1][3]
    assert await shop.take_over(file, during="order") == live
    assert not shop.has_stored(TOKEN.rpartition(".")[2])


@pytest.mark.parametrize("top", ["", KEY])
@virtual
async def test_after_a_takeover_an_undo_has_an_oauth2_token_of_the_new_process(shop, top):
    oauth2 = f"oauth2: {{token_url: 'https://id.test/token', client_id: me, client_secret: {MARK}-client}}"
    file = text(upstream=f"deduplicates: true, {oauth2}", top=top)
    shop.answer = {"id": 7, "token_type": "Bearer", "access_token": f"{MARK}-old"}
    await shop.check_out(file)
    shop.answer = shop.answer | {"access_token": f"{MARK}-new"}
    fetch, undo = await shop.take_over(file)
    assert (fetch[1], undo[:2]) == (b"/token", ("DELETE", b"/orders/7"))
    assert dict(undo[3])[b"authorization"] == f"Bearer {MARK}-new".encode()
    assert shop.record.calls[0].outcome == "undone"
    assert not shop.has_stored(MARK)
