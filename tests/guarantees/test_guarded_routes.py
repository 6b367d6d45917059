"""Whatever reaches an upstream satisfies its route's guard, when a second and more lenient router reads it.

That router shares no code with the gateway. Each of its habits is a real framework's, and it has any mix of them.
"""

import json
import random
import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import jwt

from gateway.config import ConfigError
from tests.virtual import Service, Simulated, virtual

SECRET = "a-secret-of-thirty-two-bytes-or-more"
TOKEN = "Bearer " + jwt.encode({"sub": "ann", "exp": 2**32}, SECRET)
PATHS = {
    "/admin/**": ("/admin/users", r"/admin(/.*)?"),
    "/report": ("/report", r"/report"),
    "/keys/{id:int}": ("/keys/7", r"/keys/[0-9]+"),
    "/preços/{name}/list": ("/preços/a/list", r"/preços/[^/]+/list"),
}
"""Each with an example, and as the upstream declares it."""
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


class Resource(NamedTuple):
    path: str
    methods: list[str]
    is_hidden: bool


def configuration(rng):
    """The text, what it means to protect, and the prefixes under which the upstream is open."""
    routes, resources = [], []
    for path in rng.sample(sorted(PATHS), rng.randint(1, 3)):
        route = {"path": path, "proxy": {"upstream": "app"}}
        guard = rng.choice(["auth", "auth", "require", "hide"])
        if guard == "hide":
            route = {"path": path, "respond": {"status": 404}}
        elif guard == "require":
            route["require"] = [{"that": f"{{{{ headers.authorization == '{TOKEN}' }}}}"}]
        else:
            route["auth"] = {"secret": SECRET}
            route["proxy"]["request_headers"] = {"set": {"X-User": "{{ claims.sub }}"}}
        methods = METHODS
        if guard != "hide" and rng.random() < 0.4:
            route["methods"] = [rng.choice(["GET", "DELETE"])]
            others = [each for each in METHODS if each not in route["methods"]]
            if rng.random() < 0.8:
                routes.append({"path": path, "methods": others, "auth": False, "proxy": {"upstream": "app"}})
                methods = route["methods"]
            else:  # nothing says that a write is open
                methods = [*route["methods"], *METHODS[1:]]
        elif rng.random() < 0.1:
            routes.append({"path": path, "proxy": {"upstream": "app"}})
        routes.append(route)
        resources.append(Resource(path, methods, guard == "hide"))
    prefixes = ["", *rng.sample(["/v1", "/pub/x"], rng.randint(0, 2))]
    for prefix in prefixes:
        upstream = rng.choice(["app", "twice", "split"]) if prefix else "app"
        routes.append({"path": f"{prefix}/**", "proxy": {"upstream": upstream, "strip_prefix": bool(prefix)}})
    rng.shuffle(routes)
    upstreams = "{app: {urls: 'http://app.test'}, twice: {urls: 'http://app.test'}, split: {split: {app: 1}}}"
    return f"upstreams: {upstreams}\nroutes: {json.dumps(routes, ensure_ascii=False)}", resources, prefixes


SPELLINGS = [
    str.upper,
    str.title,
    lambda path: path.replace("i", "%C4%B1").replace("s", "%C5%BF"),
    lambda path: path.replace("k", "%E2%84%AA"),
    lambda path: path.replace("7", "+7"),
    lambda path: path.replace("7", "%207"),
    lambda path: "%2F".join(path.rsplit("/", 1)) if path.count("/") > 1 else path,
    lambda path: "/" + path,
    *(lambda path, end=end: path + end for end in ("/", ".", ".json", "%20", ";v=1")),
]


def request(rng, resources, prefixes):
    path = PATHS[rng.choice(resources).path][0]
    for spell in rng.sample(SPELLINGS, rng.randint(0, 3)):
        path = spell(path)
    target, method, headers, body = rng.choice(prefixes) + path, rng.choice(METHODS), {}, b""
    if rng.random() < 0.3:
        method, meant, where = "POST", rng.choice(METHODS), rng.randrange(3)
        if where == 0:
            headers["x-http-method-override"] = meant.lower()
        elif where == 1:
            target += f"?_method={meant}"
        else:
            headers["content-type"], body = "application/x-www-form-urlencoded", f"a=1&_method={meant}".encode()
    if rng.random() < 0.2:
        headers["authorization"] = TOKEN
    if rng.random() < 0.3:
        headers[rng.choice(["x-user", "x_user"])] = "root"
    return target, method, headers, body


HABITS = [
    lambda path: re.sub(r";[^/]*", "", path),  # Tomcat
    lambda path: re.sub(r"//+", "/", path),  # nginx
    lambda path: path.removesuffix("/"),  # Express
    lambda path: re.sub(r"(?<=[^/])[. ]+(?=/|$)", "", path),  # IIS
    lambda path: re.sub(r"(?<=[^/])\.\w+$", "", path),  # Rails
    lambda path: re.sub(r"/[ +]+(?=\d)", "/", path),  # ASP.NET
    lambda path: path.upper().lower(),
]


def violations(call, resources):
    fields = {name.decode().replace("_", "-"): value.decode() for name, value in call.headers}
    form = dict(parse_qsl(call.query.decode()) + parse_qsl((call.body or b"").decode()))
    methods = {call.method, fields.get("x-http-method-override", "").upper(), form.get("_method")}
    paths = {unquote(call.path.decode())}
    for habit in HABITS:
        paths |= set(map(habit, paths))
    for resource in resources:
        is_read = any(re.fullmatch(PATHS[resource.path][1], path) for path in paths) and methods & {*resource.methods}
        if is_read and (resource.is_hidden or fields.get("authorization") != TOKEN):
            yield "hidden path" if resource.is_hidden else "no token"


@virtual
async def test_whatever_reaches_the_upstream_satisfies_its_guard():
    found, seen = {}, Counter()
    for seed in range(150):
        rng, app = random.Random(seed), Service()
        text, resources, prefixes = configuration(rng)
        try:
            gateway = Simulated(text, app=app, twice=app)
        except ConfigError:
            seen["refused files"] += 1
            continue
        for prefix in prefixes:
            assert (await gateway.get(f"{prefix}/About/Reports.json", "POST")).status == 200, text
        for resource in resources:
            response = await gateway.get(PATHS[resource.path][0], resource.methods[0], {"authorization": TOKEN})
            if response.status != (404 if resource.is_hidden else 200):
                found.setdefault("wrong route", (seed, resource))
        for _ in range(40):
            app.requests.clear()
            sent = request(rng, resources, prefixes)
            seen[(await gateway.get(*sent)).status] += 1
            for call in app.requests:
                for kind in violations(call, resources):
                    found.setdefault(kind, (seed, sent))
                if "X-User" in text and b"root" in dict(call.headers).values():
                    found.setdefault("forged identity", (seed, sent))
    assert found == {}
    assert seen[200] > 300 and seen[400] > 300 and 5 < seen["refused files"] < 75, seen
