"""Targets for what users write. Each takes any bytes, and raises only for a fault."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote_to_bytes

from gateway.config import ConfigError
from gateway.config.loading import read, validate
from gateway.features.respond.config import RespondConfig
from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.paths import has_dot_segment
from gateway.http.routing import Pattern, Route, Router
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.templates.expression import BadValue
from gateway.templates.functions.times import NOW
from gateway.templates.template import HeaderTemplates, Template
from gateway.templates.url import UrlTemplate
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from gateway.tools.zuul import CannotImport, import_files
from gateway.values import decode, encode

_STEPS = decode(b'{"a": [{"n": 1.10, "s": "x"}, {"n": 2, "s": null}], "big": 1e999, "o": {"k": true}}')


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="fuzz-")


def _saved(name: str, data: bytes) -> Path:
    path = Path(_folder().name, name)
    path.write_bytes(data)
    return path


def templates(data: bytes) -> None:
    """A template, a zero byte, and a client's value."""
    text, _, value = data.decode(errors="replace").partition("\0")
    scope = {"query": {"v": value}, "steps": _STEPS, NOW: "2026-03-02T09:30:00Z"}
    try:
        template = Template(text)
        url, headers = UrlTemplate("/" + text), HeaderTemplates({"x": text})
    except ValueError:
        return
    with suppress(BadValue):
        encode(template.render(scope))
    with suppress(BadValue):
        assert all(32 < byte < 127 for byte in b"".join(url.render(scope)))
    with suppress(BadValue):
        assert not any(byte in b"\r\n\0" for _, field in headers.render(scope) for byte in field)


def patterns(data: bytes) -> None:
    """A request's path and some routes' paths, a line each."""
    path, *lines = data.split(b"\n")
    try:
        parsed = [Pattern(line.decode()) for line in lines]
    except ValueError:
        return
    routes = [Route(str(pattern.shape), pattern, None, None, RespondConfig().handler()) for pattern in parsed]
    outcomes = set()
    for ordered in (routes, routes[::-1]):
        try:
            outcomes.add(Router(ordered).match(Request("GET", path, b"", [], None, Context(b""))).name)
            assert not has_dot_segment(unquote_to_bytes(path))
        except ClientError as refusal:
            outcomes.add(refusal.reason)
    assert len(outcomes) == 1


def configuration(data: bytes) -> None:
    path = _saved("gateway.yaml", data)
    with suppress(ConfigError):
        document = read(path)
        if "python" not in repr(document.data):  # which would import a module at random
            config = validate(document, path, path.parent)
            Gateway(config)
            encode(add_routes({}, config))
            assert all(each.remedy for each in findings(config))
            assert all(plan_for(config).worst_case(route).seconds >= 0 for route in config.routes)


def importer(data: bytes) -> None:
    with suppress(CannotImport):
        assert import_files([_saved("application.yml" if b":\n" in data else "application.properties", data)]).text
