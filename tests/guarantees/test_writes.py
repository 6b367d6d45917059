"""A write happens once: generated routes against a model bank that may commit and then answer anything."""

import asyncio
import json
import random
from collections import Counter

import pytest

from gateway.features.writes.journal import Journal
from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import load, virtual

RETRY_AFTER = [(b"retry-after", b"1")]
AFTER_A_COMMIT = [*["ok"] * 8, "late", "hang", "lost", "garbage", 500, 502, 503, 504]
WITHOUT_ONE = ["unreachable", "hang", "lost", "refused", 400, 402, 409, 429, 500, 503]


class Bank:
    """Unless it deduplicates, every write that reaches it and commits is one more entry."""

    def __init__(self, draw, deduplicates):
        self.draw, self.entries, self.removed = draw, {}, set()
        self.deduplicates, self.by_key = deduplicates, {}

    async def __call__(self, request):
        commits = self.draw.random() < 0.8
        answer = self.draw.choice(AFTER_A_COMMIT if commits else WITHOUT_ONE)
        key = self.deduplicates and request.method == "POST" and request.header("idempotency-key")
        if key in self.by_key:  # what is in front of its keys may still fail
            body, answer = self.by_key[key], "ok" if answer in (400, 402) else answer
        else:
            body = self._commit(request) if commits else {}
            self.by_key |= {key: body} if key and commits else {}
        await asyncio.sleep({"late": 0.8, "hang": 60}.get(answer, 0.1))
        if answer in ("unreachable", "lost"):
            raise ConnectionLost if answer == "lost" else ConnectFailed
        if answer == "refused":
            return Response(503, list(RETRY_AFTER), b"")
        if body is None and answer in ("ok", "late", "garbage"):
            return Response(404, [], b"")
        content = b"{" if answer == "garbage" else json.dumps(body).encode()
        return Response(answer if isinstance(answer, int) else 200, [(b"content-type", b"application/json")], content)

    def _commit(self, request):
        _, kind, *rest = request.path.decode().split("/")
        if kind == "read":
            return {"price": self.draw.random()}
        if request.method == "DELETE":
            if int(rest[0]) in self.removed:
                return None
            self.removed.add(int(rest[0]))
            return {}
        self.entries[len(self.entries)] = (json.loads(request.body)["order"], kind, request.header("x-request-id"))
        return {"id": len(self.entries) - 1}

    async def balance(self, request):
        return Response(200, [], b"%d" % len(self.standing))

    @property
    def standing(self):
        return [entry for id, entry in self.entries.items() if id not in self.removed]


def generated(draw, deduplicates):
    """The file, whether its route takes keys, and the kinds of entry that one whole request makes."""

    def maybe(text, chance=0.4):
        return text if draw.random() < chance else ""

    is_proxy, names = draw.random() < 0.25, ["debit", "credit", "fee"][: draw.randint(1, 3)]
    is_chain = draw.random() < 0.3
    has_keys = is_proxy or len(names) == 1 or draw.random() < 0.7
    steps = [maybe("quote: {upstream: bank, method: POST, path: /read, safe: true, into: false}")]
    for before, name in zip([None, *names], names, strict=False):
        price = ", price: '{{ steps.quote.price }}'" * bool(steps[0])
        patience = maybe(f", retry_for: {draw.choice(['1s', '30s'])}")
        undo = maybe(f"undo: {{path: '/{name}/{{{{ steps.{name}.id }}}}', timeout: 1s{patience}}},", 0.6)
        order = maybe(f"needs: {before},", 1 if is_chain else 0.7) * bool(before) + maybe("secondary: spare,", 0.2)
        order += maybe(f"require: [{{that: '{{{{ steps.{name}.id && body.order < 6 }}}}'}}],") * is_chain
        sent = f"method: POST, path: /{name}, body: {{order: '{{{{ body.order }}}}'{price}}}"
        steps.append(f"{name}: {{upstream: {draw.choice(['bank', 'both'])}, {undo} {order} {sent}, into: {name}}}")
    handler = "proxy: {upstream: bank}" if is_proxy else f"compose: {{{', '.join(filter(None, steps))}}}"
    handler += maybe(", errors: [{status: 409, body: {why: '{{ error.body }}'}}]")
    policies = maybe("retry: true,") + maybe("hedge: {delay: 50ms},") + maybe("headers: {X-Api-Key: the-gateways-key},")
    text = f"""
        upstreams:
          bank: {{urls: 'http://bank', {policies} timeout: 1s, breaker: false, deduplicates: {deduplicates}}}
          spare: {{urls: 'http://spare', timeout: 1s, deduplicates: {deduplicates}}}
          both: {{split: {{bank: 1, spare: 1}}}}
          ledger: {{urls: 'http://ledger'}}
        routes:
          - {{path: /debit, methods: POST, idempotency: {has_keys}, purge: all, {maybe("deadline: 700ms,")} {handler}}}
          - {{path: /balance, methods: GET, cache: {{ttl: 1h, tags: all}}, proxy: {{upstream: ledger}}}}
    """
    return text, has_keys, ["debit"] if is_proxy else names


async def order(gateway, draw, number, has_keys):
    """A client that may leave, and with a key retries. Returns the ids of its requests that got a 200."""
    successes = set()
    for attempt in range(3 if has_keys else 1):
        id = f"{number}-{attempt}"
        headers = {"idempotency-key": f"k{number}", "x-request-id": id, "content-type": "application/json"}
        headers["cookie"] = f"analytics={draw.random() < 0.15}"
        asking = asyncio.create_task(simulate(gateway, "/debit", "POST", headers, b'{"order": %d}' % number))
        await asyncio.wait([asking], timeout=draw.choice([0.15, 30, 30]))
        if not asking.cancel() and asking.result().status == 200 and not asking.result().header("idempotent-replayed"):
            successes.add(id)
        await simulate(gateway, "/balance")
        await asyncio.sleep(draw.choice([0, 0.3, 90]))
    return successes


@pytest.mark.parametrize("seed", range(10))
@virtual
async def test_no_key_is_charged_twice_and_each_write_is_kept_undone_or_listed(seed):
    draw, fates = random.Random(seed), Counter()
    for _ in range(10):
        deduplicates = draw.random() < 0.4
        (text, has_keys, kinds), bank = generated(draw, deduplicates), Bank(draw, deduplicates)
        transports = dict.fromkeys(["bank", "spare"], StandIn(bank)) | {"ledger": StandIn(bank.balance)}
        gateway = Gateway(load(text), transports, "test")
        await gateway.start()
        successes = set().union(*await asyncio.gather(*(order(gateway, draw, each, has_keys) for each in range(8))))
        await asyncio.sleep(120)
        listed = {
            each.request_id for journal in gateway.compiled.build.running(Journal) for each in await journal.in_doubt()
        }
        assert (await simulate(gateway, "/balance")).json() == len(bank.standing), text
        await gateway.stop()

        assert max(Counter(entry[:2] for entry in bank.standing).values(), default=1) == 1, text
        for id in successes | {id for _, _, id in bank.standing} - listed:
            assert sorted(kind for _, kind, by in bank.standing if by == id) == sorted(kinds), text
        fates.update(kept=len(successes), undone=len(bank.removed), listed=len(listed))
    assert min(fates.values()) > 0
