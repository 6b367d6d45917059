"""Configurations of any size, each large in one way, with a test and the commands to run on them."""

import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
KEY = {"X-Api-Key": "key0"}


class Asked(NamedTuple):
    method: str = "GET"
    target: str = "/items/1"
    headers: Mapping[str, str] = {}


class Kind(NamedTuple):
    """How route `n` differs from the others, and a request that it takes."""

    route: Callable[[int], Json]
    asked: Callable[[int], Asked]


KINDS = {
    "path": Kind(lambda n: {"path": f"/{{tenant}}/items{n}/{{id}}"}, lambda n: Asked(target=f"/a/items{n}/1")),
    "host": Kind(lambda n: {"host": f"t{n}.test"}, lambda n: Asked(headers={"Host": f"t{n}.test"})),
    "wildcard": Kind(lambda n: {"host": f"*.t{n}.test"}, lambda n: Asked(headers={"Host": f"a.t{n}.test"})),
    "header": Kind(lambda n: {"match": {"headers": {"X-To": f"t{n}"}}}, lambda n: Asked(headers={"X-To": f"t{n}"})),
    "query": Kind(lambda n: {"match": {"query": {"to": str(n)}}}, lambda n: Asked(target=f"/items/1?to={n}")),
    "method": Kind(lambda n: {"methods": [f"VERB-{n}"]}, lambda n: Asked(f"VERB-{n}")),
}


def key_file(count: int, first: int = 0) -> str:
    hashes = ((n, sha256(b"key%d" % n).hexdigest()) for n in (0, *range(first + 1, first + count)))
    return "version: 1\nkeys:\n" + "".join(f'  - sha256: "{each}"\n    claims: {{sub: "u{n}"}}\n' for n, each in hashes)


class Files(NamedTuple):
    """Every route has a file and an upstream of its own, and a schema. All share one key file."""

    kinds: Sequence[str]
    routes: int
    keys: int = 10
    url: str = "http://127.0.0.1:9"
    top: Mapping[str, Any] = {}

    def kind(self, n: int) -> Kind:
        return KINDS[self.kinds[n % len(self.kinds)]]

    def asked(self, n: int) -> Asked:
        asked = self.kind(n).asked(n)
        return asked._replace(headers={**asked.headers, **KEY})

    def write(self, folder: Path, edition: int = 0) -> None:
        """Each edition has one more route, and one other key."""
        (folder / "teams").mkdir(parents=True, exist_ok=True)
        count = self.routes + edition
        schemas = {f"Q{n}": {"type": "object", "properties": {f"q{n}": {"type": "integer"}}} for n in range(count)}
        documents = {f"teams/{n}.yaml": self._team(n) for n in range(count)}
        documents["schemas.json"] = {"$defs": schemas}
        documents["gateway.yaml"] = {"version": 1, "include": "teams/*.yaml", **self.top}
        documents["tests.yaml"] = {"version": 1, "tests": [self._test(n) for n in range(0, self.routes, 10)]}
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document, indent=1))
        (folder / "keys.yaml").write_text(key_file(self.keys, edition))

    def _team(self, n: int) -> Json:
        route = {
            "path": "/items/{id}",
            "methods": ["GET", "PUT"],
            "auth": {"api_keys": {"file": "../keys.yaml"}},
            "request": {"query": {"$ref": f"../schemas.json#/$defs/Q{n}"}},
            "proxy": {"upstream": f"up{n}"},
        }
        return {"upstreams": {f"up{n}": {"urls": self.url}}, "routes": [route | self.kind(n).route(n)]}

    def _test(self, n: int) -> Json:
        method, target, headers = self.asked(n)
        stubs = {f"up{n}": [{"method": method, "path": target.partition("?")[0], "body": {}}]}
        request = {"method": method, "path": target, "headers": headers}
        return {"name": f"t{n}", "request": request, "upstreams": stubs, "expect": {"status": 200}}

    def commands(self, folder: Path, changed: Path) -> dict[str, list[str]]:
        """The arguments of each. `changed` has the next edition."""
        file, (method, target, headers) = str(folder / "gateway.yaml"), self.asked(0)
        sent = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
        return {
            "check": ["check", file],
            "explain": ["explain", file, method, target, *sent],
            "openapi": ["openapi", file],
            "test": ["test", file, str(folder / "tests.yaml")],
            "diff": ["diff", file, str(changed / "gateway.yaml")],
            "drill": ["drill", file, *[f"{method} {target}"] * 10, *sent],
            "trace": ["trace", file, method, target, "--write", *sent],
        }
