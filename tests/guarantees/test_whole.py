"""A 200 is whole, or says that it is not."""

import json
import random
from collections import Counter
from urllib.parse import parse_qs

from gateway.config import load_config
from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import Service, virtual

PLANES = [(0, 0x80), (0, 0x80), (0x80, 0x800), (0x800, 0xD800), (0xE000, 0x110000)]


def gateway_for(route, **services):
    upstreams = {name: {"urls": f"http://{name}", "breaker": False} for name in services}
    config = load_config({"version": 1, "upstreams": upstreams, "routes": [{"path": "/", "methods": "POST", **route}]})
    return Gateway(config, {name: StandIn(service) for name, service in services.items()})


def any_name(chance):
    def character():
        return chr(chance.randrange(*chance.choice(PLANES))) if chance.random() < 0.7 else chance.choice("\"\\\n\0'`")

    return "".join(character() for _ in range(chance.randint(1, 4)))


def quoted(name):
    """As an expression writes it. Its braces are escaped so that they end no template, nor begin a variable."""
    return json.dumps(name).replace("{", "\\u007b").replace("}", "\\u007d").replace("$", "\\u0024")


@virtual
async def test_a_field_of_any_name_reads_as_it_does_when_all_is_decoded():
    chance = random.Random(0)
    for _ in range(100):
        if len(set(names := [any_name(chance) for _ in range(3)])) == 3:
            read = await read_by_name(names, is_escaped=chance.random() < 0.5)
            assert read == {"picked": "nested", "paged": [10, 20], "batched": [20, 10], "sum": 30, "body": "nested"}, (
                names
            )


async def read_by_name(names, is_escaped):
    rows, key, price = names
    document = {rows: [{key: n, price: n * 10, "unread": [n]} for n in (1, 2)], price: {key: "nested"}}
    data = json.dumps(document, ensure_ascii=is_escaped).encode()
    r, k, p = map(quoted, names)
    call = {"upstream": "up", "path": "/"}
    steps = {
        "picked": {**call, "pick": {"value": f"{p}.{k}"}},
        "paged": {**call, "pages": {"items": f"{{{{ response.body.{r} }}}}"}, "pick": {"value": p}},
        "batched": {**call, "each": "{{ `[2, 1]` }}", "batch": {"param": "ids", "records": r, "match": k}},
        "plain": call,
    }
    response = {
        "picked": "{{ steps.picked.value }}",
        "paged": "{{ steps.paged[].value }}",
        "batched": f"{{{{ steps.batched[].{p} }}}}",
        "sum": f"{{{{ sum(steps.plain.{r}[?{k} > `0`].{p}) }}}}",
        "body": f"{{{{ body.{p}.{k} }}}}",
    }
    gateway = gateway_for({"compose": steps, "response": response}, up=Service(data))
    return (await simulate(gateway, "/", "POST", {"content-type": "application/json"}, data)).json()


class Shop:
    """Has a cart's lines and their prices, and a bank. While `mischief` is above 0, it may spoil any answer."""

    def __init__(self, chance, style):
        self.chance, self.style, self.mischief = chance, style, 0
        self.lines = list(range(1, chance.randint(1, 9)))
        self.page_size = chance.choice([2, 3, 5, 10])
        self.is_batch = chance.random() < 0.7
        self.charged = []

    @property
    def total(self):
        """The plain model."""
        return sum(self.price(line) for line in self.lines)

    def price(self, line):
        return 10**line

    def trick(self, *tricks):
        if self.chance.random() >= self.mischief:
            return None
        return self.chance.choice([*tricks, *tricks, 404, 408, 429, 500, "not json"])

    def answer(self, trick, body, headers=()):
        if isinstance(trick, int):
            return Response(trick, [], b"{}")
        return Response(200, list(headers), json.dumps(body).encode()[: -1 if trick == "not json" else None])

    async def cart(self, request):
        at = int(parse_qs(request.query.decode()).get("at", ["0"])[0])
        trick, following = self.trick("no list", "loop"), at + self.page_size
        if trick == "no list":
            return self.answer(None, {"ok": False})
        if trick == 404 and not at:  # that would say that there is no cart
            trick = 500
        body, headers = {"rows": self.lines[at:following], "note": "cut \ud83d"[: self.chance.choice([0, 5])]}, []
        if following < len(self.lines):
            following = self.chance.choice([0, at]) if trick == "loop" else following
            if self.style == "link":
                title = self.chance.choice(["", 'title="a, b"; ', r'title="5\" disks"; '])
                headers = [(b"link", f'</?at={following}>; {title}rel="next"'.encode())]
            else:
                body["next"] = f"/?at={following}" if self.style == "url" else str(following)
        return self.answer(trick, body, headers)

    async def prices(self, request):
        ids = [int(each) for each in parse_qs(request.query.decode())["ids"][0].split(",")]
        rows = [{"id": each, "price": self.price(each)} for each in ids]
        trick, more, headers = self.trick("link", "next", "silent", "twice") if self.is_batch else self.trick(), {}, []
        if trick in ("link", "next", "silent"):
            rows, more = rows[:-1], {"next": "/more"} if trick == "next" else {}
            headers = [(b"link", b"</more>; rel=next")] if trick == "link" else []
        elif trick == "twice":  # one price in two records
            rows += [{"id": ids[0], "price": 1}]
            rows[0]["price"] -= 1
        return self.answer(500 if trick == 404 else trick, {"rows": rows, **more}, headers)

    async def bank(self, request):
        self.charged.append(json.loads(request.body))
        return self.answer(None, {})


def configuration(chance, shop):
    def some(**options):
        return {key: value for key, value in options.items() if chance.random() < 0.3}

    stages = {"cache": {"ttl": "1m", **some(tags="cart")}, "stale": "1m"}
    lines = {"upstream": "cart", "path": "/", **some(**stages, tolerate="4xx", secondary="cart2")}
    pages = {"items": "{{ response.body.rows }}", "max": chance.choice([1, 2, 10, 10])}
    pages |= {} if shop.style == "link" else {"next": "{{ response.body.next }}"}
    pages |= {"param": "at"} if shop.style == "cursor" else {}
    is_paged = shop.style != "link" or chance.random() < 0.8
    lines |= {"pages": pages} if is_paged else {"fail_when": "{{ response.body.ok == `false` }}"}
    prices = {"upstream": "prices", "each": "{{ steps.lines }}" if is_paged else "{{ steps.lines.rows }}"}
    prices |= some(**stages, max_items=4, fallback={"price": 0}, tolerate=429)
    if shop.is_batch:
        prices |= {"path": "/", "batch": {"param": "ids", "records": "rows", "size": chance.choice([2, 100])}}
    else:
        prices |= {"path": "/?ids={{ item }}", "pick": {"price": "rows[0].price"}}
    total = "{{ sum(steps.prices[].price) }}"
    steps = {"lines": lines, "prices": prices}
    if chance.random() < 0.5:
        steps["charge"] = {"upstream": "bank", "method": "POST", "path": "/", "body": total, **some(fallback=None)}
    purge = some(purge=chance.choice(["cart", "{{ steps.charge.tags }}"])) if "charge" in steps else {}
    return {"compose": steps, "response": total, **purge}


@virtual
async def test_an_unmarked_200_has_the_whole_total_and_no_charge_is_for_a_part_of_the_cart():
    seen = Counter()
    for seed in range(300):
        chance = random.Random(seed)
        shop = Shop(chance, chance.choice(["link", "url", "cursor"]))
        route = configuration(chance, shop)
        gateway = gateway_for(route, cart=shop.cart, cart2=shop.cart, prices=shop.prices, bank=shop.bank)
        for shop.mischief in chance.sample([0, 0.1, 0.3, 0.3, 0.6], 5):
            shop.charged.clear()
            response = await simulate(gateway, "/", "POST")
            marks = response.header("gateway-degraded") or ""
            outcome = "failed" if response.status != 200 else "marked" if marks else "whole"
            seen[outcome] += 1
            assert outcome != "whole" or response.json() == shop.total, (seed, route)
            # The file may ask for a price of 0 in place of a call that failed, but never of a line that was left out.
            if "fallback" not in route["compose"]["prices"] or not shop.mischief:
                assert shop.charged in ([], [shop.total]), (seed, route)
                seen["charged"] += len(shop.charged)
    assert min(seen[outcome] for outcome in ("whole", "marked", "failed", "charged")) > 100, seen


@virtual
async def test_a_steps_require_lets_no_cart_through_on_a_part_of_its_total():
    seen = Counter()
    for seed in range(150):
        chance = random.Random(seed)
        shop = Shop(chance, chance.choice(["link", "url", "cursor"]))
        route, limit = configuration(chance, shop), shop.total - chance.choice([0, 1])
        steps, total = route["compose"], "sum(steps.prices[].price)"
        asked = {"path": f"/?total={{{{ {total} }}}}", "require": [{"that": "{{ steps.credit.ok }}"}]}
        computed = {"path": "/?total=0", "needs": "prices", "require": [{"that": f"{{{{ {total} <= {limit} }}}}"}]}
        steps["credit"] = {"upstream": "credit", **chance.choice([asked, computed])}
        steps.get("charge", {})["needs"] = "credit"
        credit = Service(lambda request, limit=limit: {"ok": int(request.query.partition(b"=")[2]) <= limit})
        gateway = gateway_for(route, cart=shop.cart, cart2=shop.cart, prices=shop.prices, bank=shop.bank, credit=credit)
        for shop.mischief in chance.sample([0, 0.1, 0.3, 0.3, 0.6], 5):
            status = (await simulate(gateway, "/", "POST")).status
            seen[status] += 1
            assert shop.total <= limit or (status != 200 and not shop.charged), (seed, route)
    assert min(seen[status] for status in (200, 403, 502)) > 50, seen
