"""Lists the public surface of whichever `gateway` and `eats` are importable, and compares two such lists.

At a release, with that release's code on PYTHONPATH:

    python tests/released/surface.py > tests/released/RELEASE/surface.json

A surface maps a name to its properties. `A > B` is a part of A, such as a parameter, a flag or a nested key.
This file imports nothing from `tests`, so that it also runs against another checkout.
"""

import dataclasses
import inspect
import json
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import typer
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import eats.cli
import gateway
import gateway.cli
import gateway.resilience
from eats.launcher import System

# `exercise` gives every metric of this gateway a sample. It is its own upstream, and faults answer for the others.
EVERY_METRIC = """
version: 1
admin: true
access_log: false
compress: {min_size: 1B}
limits: {queue_delay: 1ms}
upstreams:
  self: {urls: &self "http://${GATEWAY_LISTEN}"}
  broken: {urls: *self, fault: {status: 504}, breaker: false}
  canary: {urls: *self, fault: {status: 500}, breaker: {consecutive_failures: 1, cooldown: 1h}}
  released: {split: {canary: 1000000, self: 1}}
  mirrored: {urls: *self, mirror: {upstream: broken}}
  partner: {urls: *self, oauth2: {token_url: "http://${GATEWAY_LISTEN}/ok", client_id: id, client_secret: secret}}
defaults: {route: {priority: critical}}
routes:
  - {path: /ok, respond: {body: {access_token: t, token_type: Bearer}}}
  - {path: /low, priority: low, respond: {}}
  - {path: /fallback, proxy: {upstream: broken}, cache: {ttl: 1s}, fallback: {body: {}}}
  - {path: /limited, rate_limit: {limit: 1, per: 1h}, etag: true, respond: {body: text}}
  - {path: /split, proxy: {upstream: released, rewrite: /ok}}
  - {path: /mirror, proxy: {upstream: mirrored, rewrite: /ok}}
  - {path: /token, compose: {step: {upstream: partner, path: /ok, cache: {ttl: 1h}}}}
  - path: /write
    methods: POST
    compose:
      first: {upstream: self, method: POST, path: /ok, undo: {path: /ok}}
      second: {upstream: broken, method: POST, path: /ok, needs: first}
"""
WITH_REDIS = "{version: 1, admin: true, redis: 'unix://${EATS_DATA_DIR}/absent', routes: [{path: /, respond: {}}]}"
LAST_TO_APPEAR = ("gateway_shed_requests", "gateway_mirror_calls", "gateway_undos", "gateway_doubts")


def breaks(released, current):
    """The changes that would break a user of `released`. A property that is a list may grow."""
    found = [f"{name} was removed" for name in released if name not in current]
    for name, now in current.items():
        before = released.get(name)
        if before is None:
            if now.get("required") and name.rpartition(" > ")[0] in released:
                found.append(f"{name} is new and required")
            continue
        if now.get("required") and not before.get("required"):
            found.append(f"{name} became required")
        for key, value in before.items():
            if isinstance(value, list):
                found += [f"{name} lost {each} from its {key}" for each in value if each not in now.get(key, ())]
            elif key != "required" and now.get(key) != value:
                found.append(f"{name} changed its {key} from {value} to {now.get(key)}")
    return found


def exports(module, public):
    """`public` holds every exported object. Other base classes from this package are internal."""
    for name in module.__all__:
        exported, name = getattr(module, name), f"python {module.__name__}.{name}"
        if not inspect.isclass(exported):
            yield from function(name, exported)
            continue
        own = [base for base in exported.__mro__ if base.__module__.startswith("gateway.")]
        bases = [base for base in exported.__mro__[1:-1] if base in public or base not in own]
        fields = dataclasses.fields(exported) if dataclasses.is_dataclass(exported) else ()
        yield name, {"bases": [base.__name__ for base in bases], "fields": [field.name for field in fields]}
        if inspect.isfunction(exported.__init__):
            yield from parameters(name, exported)
        for member in sorted({key for base in own for key in vars(base) if not key.startswith("_")}):
            if inspect.isfunction(value := getattr(exported, member)):
                yield from function(f"{name}.{member}", value, skip=1)
                if getattr(value, "__isabstractmethod__", False):
                    yield f"{name} > override of {member}", {"required": True}
            elif isinstance(value, property):
                yield f"{name}.{member}", {}


def function(name, target, skip=0):
    yield name, {"async": inspect.iscoroutinefunction(target)}
    yield from parameters(name, target, skip)


def parameters(owner, target, skip=0):
    for position, each in enumerate(list(inspect.signature(target).parameters.values())[skip:]):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{owner} > {'*args' if each.kind is each.VAR_POSITIONAL else '**kwargs'}", {}
            continue
        ways = [f"position {position}"] * (each.kind is not each.KEYWORD_ONLY)
        ways += ["keyword"] * (each.kind is not each.POSITIONAL_ONLY)
        yield f"{owner} > {each.name}", {"forms": ways, **default(each.default is each.empty, each.default)}


def default(required, value):
    """The value becomes text, so that a default that is a list is compared whole."""
    return {"required": True} if required else {"default": json.dumps(value, default=_name_of)}


def _name_of(value):
    return getattr(value, "__name__", None) or str(value)


def command(name, node):
    yield name, {}
    arguments = [each for each in node.params if each.param_type_name == "argument"]
    for each in node.params:
        properties = default(each.required, each.default)
        if each.multiple or each.nargs == -1:
            properties["repeatable"] = True
        if each in arguments:
            yield f"{name} > argument {arguments.index(each) + 1}", properties
        else:
            names = each.opts + each.secondary_opts + [f"${each.envvar}"] * bool(each.envvar)
            yield f"{name} > {each.opts[0]}", {"names": names, "is_flag": each.is_flag, **properties}
    for word, child in getattr(node, "commands", {}).items():
        yield from command(f"{name} {word}", child)


def keys(name, node, definitions):
    """The keys below a JSON Schema node, by path. `*` stands for a name that the user chooses."""
    for form in _forms(node, definitions):
        for key, child in form.get("properties", {}).items():
            accepts = {value for each in _forms(child, definitions) for value in _accepted(each)}
            required = key in form.get("required", ())
            yield f"{name} > {key}", {"values": sorted(accepts), **default(required, child.get("default"))}
            yield from keys(f"{name} > {key}", child, definitions)
        if isinstance(form.get("additionalProperties"), dict):
            yield f"{name} > *", {}
            yield from keys(f"{name} > *", form["additionalProperties"], definitions)


def _forms(node, definitions):
    """The alternatives that a node allows. A list counts as itself and as its items."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    alternatives = [*node.get("anyOf", ()), *node.get("oneOf", ())]
    if not alternatives:
        yield node
    for each in alternatives:
        yield from _forms(each, definitions)
    if "items" in node:
        yield from _forms(node["items"], definitions)


def _accepted(form):
    if "const" in form or "enum" in form:
        return [json.dumps(value) for value in form.get("enum") or [form["const"]]]
    kinds = form.get("type", "anything")
    kinds = [kinds] if isinstance(kinds, str) else kinds
    return [value for kind in kinds for value in (("true", "false") if kind == "boolean" else (kind,))]


def configuration():
    schema = json.loads(CliRunner().invoke(gateway.cli.app, ["schema"]).stdout)
    yield "config", {}
    yield from keys("config", schema, schema["$defs"])


def reasons():
    """No public entry point lists the reasons, and the module that holds their table differs between releases."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("gateway.")]
    names = {name: value for module in modules for name, value in vars(module).items()}
    if "REASONS" in names:
        statuses = {reason: status for reason, (status, *_) in names["REASONS"].items()}
    else:
        statuses = {reason.name: reason.status for reason in names["declared_reasons"]()}
    for reason, status in statuses.items():
        yield f"reason {reason}", {"status": status}


@contextmanager
def serving(folder, text):
    """Gives the public port's URL, and a client of the admin port."""
    folder.mkdir()
    (folder / "gateway.yaml").write_text(text)
    with System.isolated(folder) as system:
        system.start("gateway", config=folder / "gateway.yaml")
        with httpx.Client(base_url=system.url("admin"), trust_env=False, timeout=30) as admin:
            yield httpx.URL(system.url("gateway")), admin


def exercise(url, client):
    for path in ("/fallback", "/limited", "/split", "/mirror", "/token") * 2:
        client.get(url.join(path))
    client.post(url.join("/write"))
    with ExitStack() as stack:  # a burst, some of which waits for longer than `queue_delay`
        burst = [stack.enter_context(socket.create_connection((url.host, url.port), 30)) for _ in range(200)]
        for each in burst:
            each.sendall(b"GET /low HTTP/1.1\r\nHost: test\r\n\r\n")
        for each in burst:
            each.recv(1000)


def metrics(admin):
    for family in text_string_to_metric_families(admin.get("/metrics?scope=fleet").text):
        for sample in family.samples:
            yield f"metric {sample.name}", {"type": family.type, "labels": sorted(sample.labels)}


def admin_port(folder):
    with serving(folder / "redis", WITH_REDIS) as (_, admin):
        yield from metrics(admin)
    with serving(folder / "every", EVERY_METRIC) as (url, admin):
        for page in ("/", "/docs"):  # the OpenAPI document leaves these out
            if admin.get(page).is_success:
                yield f"admin GET {page}", {}
        yield from _routes(admin.get("/openapi.json").json())
        for _ in range(50):
            exercise(url, admin)
            found = dict(metrics(admin))
            if all(f"metric {name}_total" in found for name in LAST_TO_APPEAR):
                break
        yield from found.items()


def _routes(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"admin {method.upper()} {path}"
            yield name, {}
            for each in operation.get("parameters", ()):
                yield f"{name} > {each['in']} {each['name']}", default(each["required"], each["schema"].get("default"))
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from keys(name, content["schema"], document["components"]["schemas"])


def surface(folder):
    modules = (gateway, gateway.resilience)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    parts = [
        *(exports(module, public) for module in modules),
        command("command gateway", typer.main.get_command(gateway.cli.app)),
        command("command eats", typer.main.get_command(eats.cli.app)),
        configuration(),
        reasons(),
        admin_port(folder),
    ]
    return {name: properties for part in parts for name, properties in part}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        entries = sorted(surface(Path(scratch)).items())
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries) + "\n}")
