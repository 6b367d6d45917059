"""Nothing crosses callers: no caller gets another's data, and no upstream a credential that was not meant for it.

Each seed gives a configuration, and two callers who send the same requests through it and through a model CDN. The
upstreams put all that they learn of a caller in their responses, and all that they were sent in their errors.
"""

import asyncio
import json
from dataclasses import dataclass
from itertools import product
from random import Random
from urllib.parse import parse_qs

import pytest

from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.auth.api_keys import key_of, write_keys
from tests.features.auth.tokens import SECRET, token
from tests.features.login.conftest import provider  # noqa: F401
from tests.features.login.site import Browser, Site, login_text
from tests.virtual import load, virtual

SEEDS = range(150)
UPSTREAMS = ("main", "spare", "side", "shadow")
ROUTES_SECRET = "routes-gateway-secret"
IDENTIFYING = ("authorization", "cookie", "x-session", "x-user")
CACHING = [None, None, "public, max-age=60", "max-age=60", "private", "private, no-store", "no-cache"]


@dataclass
class Caller:
    name: str
    headers: dict
    credentials: dict
    """Each secret, with the headers whose mention in the file lets it through."""

    @property
    def marks(self):
        return [f"{self.name}-mark", *self.credentials]


def caller(name, kind):
    jwt, secret = token(sub=f"{name}-mark").removeprefix("Bearer "), f"{name}-mark-secret"
    headers, credentials = {
        "token": ({"authorization": f"Bearer {jwt}"}, {jwt: "authorization"}),
        "token cookie": ({"cookie": f"jwt={jwt}"}, {jwt: "authorization"}),
        "token login": ({}, {secret: "authorization"}),
        "authorization": ({"authorization": f"Basic {secret}"}, {secret: "authorization"}),
        "cookie": ({"cookie": f"id={secret}"}, {secret: "cookie"}),
        "header": ({"x-session": f"{name}-mark"}, {}),
    }[kind.removeprefix("key and ")]
    key = {"x-api-key": key_of("app")} if kind.startswith("key") else {}
    return Caller(name, headers | key | {"baggage": f"user={name}-mark"}, credentials)


class Backend:
    """It obeys Idempotency-Key for each account, and is honest in Vary if a proxy shows its headers to a CDN."""

    def __init__(self, name, random, is_proxied):
        self.name, self.is_proxied, self.status, self.requests, self.written = name, is_proxied, 200, [], {}
        self.credentials = random.choice(["none", "none", "version", "key", "oauth2"])
        self.caching, self.sets_cookie = random.choice(CACHING), random.random() < 0.2
        self.reads_baggage = random.random() < 0.4
        self.secret = f"{name}-gateway-secret"

    @property
    def config(self):
        oauth2 = {"token_url": f"https://id/{self.name}", "client_id": "a", "client_secret": f"{self.secret}-2"}
        return {"urls": f"http://{self.name}", "breaker": False} | {
            "none": {},
            "version": {"headers": {"X-Api-Version": "2026-01-01"}},
            "key": {"headers": {"X-Partner-Key": self.secret}},
            "oauth2": {"oauth2": oauth2},
        }[self.credentials]

    async def __call__(self, request):
        self.requests.append(request)
        await asyncio.sleep(0.01)
        if self.status != 200:
            sent = repr(request.headers).encode()
            return Response(self.status, [(b"www-authenticate", sent), (b"cache-control", b"no-store")], sent)
        if request.method != "POST" or (key := request.header("idempotency-key")) is None:
            return self._respond(request)
        account = [request.header(name) for name in ("authorization", "cookie", "x-session")]
        first = self.written.setdefault((key, *account), self._respond(request))
        return Response(200, first.headers.copy(), first.body)

    def _respond(self, request):
        read = [*IDENTIFYING, *["baggage"] * self.reads_baggage]
        seen = " ".join(value for name in read if (value := request.header(name)) and "gateway-secret" not in value)
        headers = {"cache-control": self.caching, "set-cookie": self.sets_cookie and f"seen={seen}"}
        if self.is_proxied or (self.reads_baggage and "private" not in (self.caching or "")):
            headers["vary"] = ", ".join(read if self.is_proxied else ["baggage"])
        ids = parse_qs(request.query.decode()).get("ids", ["1"])[0].split(",")
        body = json.dumps([{"id": each, "seen": seen} for each in ids]).encode()
        return Response(200, [(name.encode(), value.encode()) for name, value in headers.items() if value], body)


class Cdn:
    """It keeps all that RFC 9111 lets a shared cache keep, for ever."""

    def __init__(self, gateway):
        self.gateway, self.kept = gateway, []

    async def ask(self, method, headers):
        for varies, response in self.kept if method == "GET" else ():
            if all(headers.get(name) == value for name, value in varies.items()):
                return response
        response = await simulate(self.gateway, "/", method, headers)
        said = {each.strip().partition("=")[0] for each in (response.header("cache-control") or "").split(",")}
        is_shared = not said & {"private", "no-store", "no-cache"} and (
            "authorization" not in headers or said & {"public", "s-maxage", "must-revalidate"}
        )
        if method == "GET" and response.status == 200 and is_shared and not response.header("set-cookie"):
            names = (response.header("vary") or "").lower().replace(" ", "").split(",")
            self.kept.append(({name: headers.get(name) for name in names}, response))
        return response


async def from_python(context):
    return {"python": (await context.call("main", "/")).body.decode()}


class System:
    def __init__(self, seed, folder):
        self.seed, self.random = seed, (random := Random(seed))
        kinds = [
            "token",
            "token cookie",
            "token login",
            "key and authorization",
            "key and cookie",
            "authorization",
            "cookie",
            "header",
        ]
        self.kind, self.method = random.choice(kinds), random.choice(["GET", "GET", "POST"])
        self.callers, self.is_proxied = [caller(name, self.kind) for name in ("ann", "bob")], self.maybe(0.4)
        self.named = [name for name in ("authorization", "cookie", "x-session") if self.maybe(0.4)]
        self.backends = {name: Backend(name, random, self.is_proxied) for name in UPSTREAMS}
        self.own_credential = {"Authorization": f"Bearer {ROUTES_SECRET}"} if self.maybe(0.2) else {}
        self.named = [name for name in self.named if name.title() not in self.own_credential]
        self.token_requests = []
        upstreams = {name: backend.config for name, backend in self.backends.items()}
        upstreams["both"] = {"split": {"main": 1, "side": 1}, "sticky": "header:baggage"}
        if self.maybe(0.3):
            upstreams["main"]["mirror"] = {"upstream": "shadow", "methods": ["GET", "POST"]}
        route = {"path": "/", "methods": self.method} | self._guards(folder)
        route |= self._proxy() if self.is_proxied else self._composition()
        if "check" in route.get("compose", ()):  # a route with a step's `require` may not serve a stale response
            route.get("cache", {}).pop("stale_if_error", None)
        if self.maybe(0.4):  # a rule that shows all that it can, of the error and of the caller
            shown = {"error": "{{ error }}", "who": "{{ headers.baggage }}"}
            route["errors"] = [{"body": shown} | self.some(when="{{ error.status != 403 }}", status=400)]
        self.text = f"upstreams: {json.dumps(upstreams)}\nroutes: [{json.dumps(route)}]"
        self.text += "\n" + login_text() * (self.kind == "token login")
        self.gateway = Gateway(load(self.text, folder), dict.fromkeys(UPSTREAMS, self._connect))
        self.login_cookies = []

    async def log_in(self, site):
        site.gateways = [self.gateway]
        for each in self.callers if self.kind == "token login" else ():
            site.provider.answer = {"access_token": next(iter(each.credentials))}
            cookies = (await Browser(site).log_in(f"{each.name}-mark")).cookies
            each.headers["cookie"] = "; ".join(map("=".join, cookies.items()))
            self.login_cookies += cookies.values()

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def some(self, **options):
        return {key: value for key, value in options.items() if self.maybe()}

    def _connect(self, address, options):
        return StandIn(self._issue_token if address.host == "id" else self.backends[address.host])

    async def _issue_token(self, request):
        self.token_requests.append(request)
        return Response(200, [], json.dumps({"access_token": self.backends[request.path[1:].decode()].secret}).encode())

    def _guards(self, folder):
        guards = self.some(idempotency=True) if self.method == "POST" else {}
        if self.method == "GET" and self.maybe():
            guards["cache"] = {"ttl": "10s"} | self.some(per_user=True, stale_if_error="1h", tags="all")
        if self.kind == "token login":
            guards["auth"] = {"login": True}
        elif self.kind.startswith("token"):
            guards["auth"] = {"secret": SECRET, "audience": "api", "cookie": "jwt"}
        elif self.kind.startswith("key"):
            write_keys(folder, app={"sub": "app"})
            guards["auth"] = {"api_keys": {"file": str(folder / "partners.yaml")}}
        return guards

    def _headers(self):
        user = {"X-User": "{{ claims.sub }}"} if self.kind.startswith("token") and self.maybe(0.7) else {}
        if "cookie" in self.named and self.kind.endswith("cookie") and self.maybe():
            user["X-User"] = "{{ cookies.id || cookies.jwt || 'guest' }}"
        return user | self.own_credential

    def _proxy(self):
        headers = self._headers() | {name: f'{{{{ headers."{name}" }}}}' for name in self.named}
        proxy = {"upstream": self.random.choice(["main", "both"]), "request_headers": {"set": headers}}
        return {"proxy": proxy} | self.some(fallback={"upstream": "spare"})

    def _composition(self):
        steps = {name: self._step(name) for name in "ab"[: self.random.randint(1, 2)]}
        if self.maybe(0.2):
            steps["c"] = {"python": f"{__name__}:from_python"}
        forwarded = self.named + ["idempotency-key"] * (self.method == "POST" and self.maybe())
        route = {"compose": steps, "forward_headers": forwarded}
        if self.kind.endswith("cookie") and self.maybe():
            route["response"] = {"steps": "{{ steps }}", "cookie": "{{ cookies.id }}"}
        if self.maybe(0.3):  # its refusal shows what it judged, which may have come from a store
            rule = {"that": f"{{{{ headers.baggage != 'user={self.random.choice(['ann', 'bob'])}-mark' }}}}"}
            rule["detail"] = "{{ to_json(steps.check) }}"
            steps["check"] = {"upstream": "main", "path": "/", "into": "check", "require": [rule]}
            steps["check"] |= self.some(cache={"ttl": "10s"}, secondary="spare") | {"needs": list(steps)[:-1]}
        return route | self.some(headers={"Cache-Control": "public"})

    def _step(self, name):
        step = {"upstream": self.random.choice(["main", "both"]), "path": "/", "into": name, "headers": self._headers()}
        if self.method == "POST" and name == "a":
            return step | {"method": "POST"}
        each = {"each": "{{ `[1, 2]` }}"}
        step |= self.random.choice([{}, each, each | {"batch": {"key": "{{ item }}", "param": "ids"}}, {"pages": True}])
        if self.maybe():  # a mark that is never sent, so only `pick` can bring it into a store
            who = "$.claims.sub" if self.kind.startswith("token") else "$.headers.baggage"
            step["pick"] = {"seen": "seen", "who": who}
        elif "batch" in step and self.maybe():
            step["batch"] |= {"records": "[].{id: id, seen: seen, who: $.headers.baggage}"}
        cache = {"ttl": "10s"} | self.some(tags="{{ headers.baggage }}")
        return step | self.some(cache=cache, stale="1h", secondary="spare", fallback=None)

    async def exchanges(self):
        """Each caller's responses: in turn, at once, and then while upstreams fail and the stores have expired."""
        cdn = Cdn(self.gateway)
        for status in (200, 200, *self.random.sample([401, 403, 404, 500], 2)):
            for backend in self.backends.values():
                backend.status = status if backend.name == "main" or self.maybe(0.7) else 200
            key = {"idempotency-key": f"{self.seed}-{status}"} if self.method == "POST" else {}
            callers = self.random.sample(self.callers, 2)
            direct = [simulate(self.gateway, "/", self.method, each.headers | key) for each in callers]
            through = [cdn.ask(self.method, each.headers | key) for each in callers]
            responses = await asyncio.gather(*direct) if self.maybe() else [await each for each in direct]
            responses += [await each for each in through]
            for exchange in zip(callers * 2, responses, strict=True):
                yield exchange
            await asyncio.sleep(self.random.choice([1, 20]))

    def unmeant_for(self, backend):
        """The secrets that this upstream must not be sent."""
        hides_callers = not self.is_proxied or self.own_credential or backend.credentials in ("key", "oauth2")
        credentials = {secret: name for each in self.callers for secret, name in each.credentials.items()}
        clients = [secret for secret, name in credentials.items() if hides_callers and name not in self.named]
        clients += self.login_cookies
        return [key_of("app"), *clients, *(each.secret for each in self.backends.values() if each is not backend)]


def found_in(message, marks):
    text = repr((message.headers, message.body, getattr(message, "target", "")))
    return [mark for mark in marks if mark in text]


@pytest.mark.parametrize("first", SEEDS[::50])
@virtual
async def test_no_mark_reaches_another_caller_or_an_upstream_that_it_was_not_meant_for(first, tmp_path, provider):  # noqa: F811
    own_marks = 0
    for seed in range(first, first + 50):
        system = System(seed, tmp_path)
        await system.log_in(Site(provider, tmp_path))
        where = f"seed {seed}, {system.kind}:\n{system.text}"
        marks = {each.name: each.marks for each in system.callers}
        async for asker, response in system.exchanges():
            assert not found_in(response, marks["bob" if asker.name == "ann" else "ann"]), f"crossed callers, {where}"
            assert not found_in(response, ["gateway-secret", *system.login_cookies]), f"a client got a secret, {where}"
            own_marks += response.status == 200 and bool(found_in(response, asker.marks))
        for backend in system.backends.values():
            for request in backend.requests:
                assert not found_in(request, system.unmeant_for(backend)), f"{backend.name} got a secret, {where}"
        for request in system.token_requests:
            assert not found_in(request, marks["ann"] + marks["bob"]), f"the token server got a mark, {where}"
    assert own_marks > 100  # so marks do travel, and would be seen if they crossed


TRAITS = ("tier", "lang", "team", "who")
READS = {
    "{{ claims.tier }}": {"tier"},
    "{{ claims.plan.tier }}": {"tier"},
    "{{ let $plan = claims.plan in $plan.tier }}": {"tier"},
    "{{ cookies.lang }}": {"lang"},
    "{{ cookies.absent || cookies.lang }}": {"lang"},
    '{{ headers."x-team" }}': {"team"},
    "{{ claims.email }}": {"who"},
    "{{ cookies.id }}": {"who"},
    "{{ to_json(cookies) }}": {"lang", "who"},
    "{{ headers.cookie }}": {"lang", "who"},
    "{{ to_json(headers) && cookies.id }}": set(TRAITS),
}
"""Templates, each with the traits of a caller that it depends on."""
FORWARDS = {"x-team": {"team"}, "cookie": {"lang", "who"}}


def member(tier, lang, team, who):
    jwt = token(sub=who, email=f"{who}@example.com", tier=tier, plan={"tier": tier, "holder": who})
    return {"authorization": jwt, "cookie": f"id={who}; lang={lang}", "x-team": team, "x-unread": who}


async def mirror_image(request):
    await asyncio.sleep(0.01)
    seen = [request.target.decode(), *map(request.header, ("x-sent", "x-team", "cookie", "authorization"))]
    return Response(200, [(b"vary", b"cookie, authorization")], json.dumps({"seen": seen}).encode())


def page(random):
    """A route, and the traits that its response depends on."""
    step, traits = {"upstream": "main", "path": "/", "into": "a"}, set()
    route = {"path": "/", "auth": {"secret": SECRET, "audience": "api"}, "compose": {"a": step}}
    for place in random.sample(["query", "headers", "pick", "when", "response", "header"], random.randint(0, 2)):
        template = random.choice([each for each in READS if place != "pick" or each.count(" ") == 2])
        traits |= READS[template]
        if place in ("query", "headers"):
            step[place] = {"x-sent": template}
        elif place == "pick":
            step["pick"] = {"seen": "seen", "read": f"$.{template[3:-3]}"}
        elif place == "when":
            condition = f"{{{{ contains(({template[3:-3]}), '1') }}}}"
            route["compose"]["b"] = {"upstream": "main", "path": "/b", "into": "b", "when": condition}
        elif place == "response":
            route["response"] = {"steps": "{{ steps }}", "read": template}
        else:
            route["headers"] = {"X-Read": template}
    if "response" in route:
        del step["into"]
        route["compose"].get("b", {}).pop("into", None)
    if random.random() < 0.2:
        route["forward_headers"] = [name := random.choice(list(FORWARDS))]
        traits |= FORWARDS[name]
    if random.random() < 0.3:  # it refuses one caller, and keys nothing
        route["require"] = [{"that": "{{ claims.sub != 'who1' }}"}]
    if random.random() < 0.15:
        step["require"], traits = [{"that": "{{ cookies.id != 'who0' }}"}], set(TRAITS)
    if random.random() < 0.1:
        route["compose"]["c"], traits = {"python": f"{__name__}:from_python"}, set(TRAITS)
    return route, traits


def gateway_for(route, folder):
    text = f"upstreams: {{main: {{urls: http://main}}}}\nroutes: [{json.dumps(route)}]"
    return Gateway(load(text, folder), {"main": lambda address, options: StandIn(mirror_image)})


@virtual
async def test_callers_share_an_entry_exactly_if_they_agree_in_what_the_page_depends_on(tmp_path):
    everyone = [dict(zip(TRAITS, each, strict=True)) for each in product(*([f"{t}0", f"{t}1"] for t in TRAITS))]
    headers, public = {str(each): member(**each) for each in everyone}, 0
    for seed in range(60):
        route, traits = page(random := Random(seed))
        plain, cached = gateway_for(route, tmp_path), gateway_for(route | {"cache": {"ttl": "1m"}}, tmp_path)
        where, served, public = f"seed {seed}: {route}", set(), public + (not traits)
        for _ in range(2):
            group = random.sample(everyone, 5)
            responses = await asyncio.gather(*(simulate(cached, "/", "GET", headers[str(each)]) for each in group))
            misses, before = 0, len(served)
            for each, got in zip(group, responses, strict=True):
                due = await simulate(plain, "/", "GET", headers[str(each)])
                assert (got.status, got.header("x-read")) == (due.status, due.header("x-read")), where
                assert [got.header(name) for name in ("cache-control", "vary")] == [
                    due.header(name) for name in ("cache-control", "vary")
                ], where
                if got.status == 200:
                    assert json.loads(got.body) == json.loads(due.body), where
                    served.add(tuple(each[trait] for trait in sorted(traits)))
                    misses += got.header("cache-status") != "gateway; hit"
            new = len(served) - before  # what is keyed by the whole caller may also not be stored
            assert misses == new if len(traits) < len(TRAITS) else misses >= new, where
        assert (await simulate(cached, "/", "GET", {})).status == 401, where
    assert public >= 5
