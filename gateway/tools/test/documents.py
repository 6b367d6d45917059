"""Checks stubs against their upstream's OpenAPI document, so that they cannot drift from the service."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gateway.http.messages import TRANSIENT, header
from gateway.model.plan import Plan
from gateway.model.upstream import UpstreamConfig
from gateway.openapi.bundle import standalone
from gateway.openapi.document import Operation, json_content
from gateway.openapi.fits import Fits
from gateway.openapi.normal import Definitions
from gateway.openapi.validation import Validator
from gateway.tools.test.format import Stub
from gateway.tools.test.matching import Difference
from gateway.tools.test.stubs import response_of


def misfits(plan: Plan, name: str, stub: Stub) -> Iterator[Difference]:
    for upstream in () if stub.unchecked else plan.config.side_configs(name):
        try:
            for keys, text in _misfits(upstream, stub):
                yield keys, f"this stub does not fit the document of {name}: {text}"
        except ValueError as error:
            yield (), f"the document of {name} cannot check this stub, so mend it or add `unchecked: true`: {error}"


def _misfits(upstream: UpstreamConfig, stub: Stub) -> Iterator[Difference]:
    if (document := upstream.openapi) is None:
        return
    path = stub.path.partition("?")[0]
    operations = (document.paths[each] for each in document.find(upstream.base_path, path))
    methods = (stub.method, "GET") if stub.method == "HEAD" else (stub.method,)
    operation = next((each[method] for each in operations for method in methods if method in each), None)
    if operation is None:
        yield ("path",), f"it has no {stub.method} {path}"
        return
    if stub.fail or stub.status >= 500 or stub.status in TRANSIENT:  # anything on the way to a service may send these
        return
    responses = operation.responses()
    code = next((each for each in (str(stub.status), f"{stub.status // 100}XX") if each in responses), None)
    if code is None and "DEFAULT" in (operation.successes() if stub.status < 300 else responses):
        code = "DEFAULT"
    if code is None:
        yield ("status",), f"it lists {', '.join(responses)}; if the service sends {stub.status}, add `unchecked: true`"
    elif stub.method != "HEAD" and stub.status not in (204, 304):
        yield from _body_misfits(operation, code, stub)


def _body_misfits(operation: Operation, code: str, stub: Stub) -> Iterator[Difference]:
    headers, content = response_of(stub)
    media = json_content(operation.responses()[code])
    schema = media and media.child("schema")
    kinds = operation.responses()[code].child("content").members()
    kind = (header(headers, b"content-type") or b"").decode().partition(";")[0]
    if not (schema and schema.value):
        return
    if (kind in kinds and "json" not in kind) or (not content and stub.status >= 400):
        return
    try:
        value: Any = json.loads(content)
    except ValueError:
        yield ("body",), "the body must be JSON"
        return
    if _fits(schema.definitions).checker(schema.value)(value):
        return
    # Only to say why: a validator copies all that its schema refers to, which may be most of a large document.
    for violation in Validator(standalone(schema), "response").violations(value, len(content)):
        yield ("body", *violation.path), violation.detail


@lru_cache(maxsize=8)
def _fits(definitions: Definitions) -> Fits:
    return Fits(definitions, strict=True)
