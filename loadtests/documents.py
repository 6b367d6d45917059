"""Sweeps OpenAPI documents: `python -m loadtests.documents FILE...`, each in a process of its own.

A route for every operation must pass `check`, and every mock must fit its schema as the `jsonschema` library reads the
files themselves. Times are processor time.
"""

import asyncio
import gc
import json
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from time import process_time
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from jsonschema import Draft4Validator, Draft202012Validator, validators  # type: ignore[import-untyped]
from referencing import Registry, Resource
from ruamel.yaml import YAML

from gateway.features.mock.layer import Mock
from gateway.http.context import Context
from gateway.http.messages import Request, Response
from gateway.openapi.document import read_document
from gateway.tools.findings import findings
from tests.tools.every_operation import configuration

MOST_MIB = 400
LONGEST_HOLD = 0.1
_SHOWN = 8


@cache
def _file(uri: str) -> Resource[Any]:
    path = Path(url2pathname(urlsplit(uri).path))
    return Resource.opaque(json.loads(path.read_bytes()) if path.suffix == ".json" else YAML(typ="safe").load(path))


class Oracle:
    """Shares no code with the gateway."""

    def __init__(self, file: Path) -> None:
        self._root = Registry(retrieve=_file).resolver().lookup(file.resolve().as_uri())  # type: ignore[call-arg]
        is_modern = str(self._root.contents.get("openapi")).startswith("3.1")
        base: Any = Draft202012Validator if is_modern else Draft4Validator

        def or_null(check: Any) -> Any:
            return lambda validator, rule, value, schema: (
                () if value is None and schema.get("nullable") else check(validator, rule, value, schema)
            )

        def required(validator: Any, names: Any, value: Any, schema: Any) -> Any:
            sent = [name for name in names if not schema.get("properties", {}).get(name, {}).get("writeOnly")]
            return base.VALIDATORS["required"](validator, sent, value, schema)

        def one_of(validator: Any, options: Any, value: Any, schema: Any) -> Any:
            """With a discriminator, the tag decides between options that overlap."""
            return base.VALIDATORS["anyOf" if "discriminator" in schema else "oneOf"](validator, options, value, schema)

        keywords = base.VALIDATORS | {"required": required, "oneOf": one_of}
        self._validator = validators.extend(base, {key: or_null(each) for key, each in keywords.items()})

    def _below(self, *keys: str) -> tuple[Any, Any]:
        value, resolver = self._root.contents, self._root.resolver
        for key in keys:
            value = {str(name): each for name, each in value.items()}.get(key, {})
            while "$ref" in value:
                found = resolver.lookup(value["$ref"])
                value, resolver = found.contents, found.resolver
        return value, resolver

    def errors(self, method: str, path: str, response: Response) -> Iterator[str]:
        kind = dict(response.headers).get(b"content-type", b"").decode()
        if "json" not in kind or not isinstance(response.body, bytes):
            return
        listed, _ = self._below(*(keys := ("paths", path, method.lower(), "responses")))
        status = next(each for each in (str(response.status), "2XX", "default") if each in map(str, listed))
        content, _ = self._below(*keys, status, "content")
        media = ("content", kind if kind in content else "*/*") if content else ()
        schema, resolver = self._below(*keys, status, *media, "schema")
        for error in self._validator(schema, _resolver=resolver).iter_errors(json.loads(response.body)):
            yield f"{method} {path}: {error.json_path}: {error.message[-120:]}"


async def mock_everything(file: Path) -> tuple[list[str], float]:
    """The mocks that do not fit, and the longest first call."""
    document, oracle = read_document(file), Oracle(file)
    mock, misfits, longest = Mock(document, "", {}), [], 0.0
    gc.freeze()  # as `gateway run` does once it has started
    for path, operations in document.paths.items():
        target = quote(re.sub(r"\{[^}]*\}", "7", path)).encode()
        for method in operations:
            started = process_time()
            response = await mock.respond(Request(method, target, b"", [], None, Context(b"")))
            longest = max(longest, process_time() - started)
            # Of two paths that differ only in their parameters' names, a call reaches one.
            reached = next(each for each in document.find("", target.decode()) if method in document.paths[each])
            misfits += list(oracle.errors(method, reached, response))[:1]
    return misfits, longest


def sweep(file: Path) -> bool:
    started = process_time()
    document = read_document(file)
    read = process_time() - started
    misfits, longest = asyncio.run(mock_everything(file))
    config = configuration(file)  # type: ignore[no-untyped-call]
    started = process_time()
    found = findings(config)
    checked, peak = process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    wrong = [each.message for each in found if each.keys[0] == "routes"]
    print(
        f"{file.name}: {len(config.routes)} operations, read in {read:.2f} s, checked in {checked:.1f} s, "
        f"{len(wrong)} findings, {len(document.problems)} notes on the document, {len(misfits)} mocks that do not fit, "
        f"longest first call {longest * 1000:.0f} ms, peak {peak:.0f} MiB"
    )
    for line in (*wrong[:_SHOWN], *list(document.problems)[:_SHOWN], *misfits[:_SHOWN]):
        print(f"  {line[:300]}")
    return not (wrong or misfits) and peak < MOST_MIB and longest < LONGEST_HOLD


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(not sweep(Path(sys.argv[1])))
    runs = [subprocess.call([sys.executable, "-m", "loadtests.documents", file]) for file in sys.argv[1:]]
    sys.exit(any(runs) if runs else __doc__)
