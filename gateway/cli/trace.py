"""The `trace` command."""

import asyncio
import re
from collections.abc import Iterator
from json import dumps
from typing import Annotated, Any

import msgspec
import typer
from rich.text import Text

from gateway.cli.options import AsJson, File, FormLines, HeaderLines, Method, Target, parse_form, parse_headers, show
from gateway.config import load_config
from gateway.http.messages import TOKEN
from gateway.model.root import Config
from gateway.tools.forms import encode_form
from gateway.tools.test.from_trace import FromTrace
from gateway.tools.trace import run as tracing
from gateway.tools.trace.report import Json, Report
from gateway.values import decode, encode

_WIDTH = 100
_COLOURS = {"ok": "green", "failed": "red"}


def trace(
    file: File,
    method: Method,
    path: Target,
    header: HeaderLines = None,
    body: Annotated[str, typer.Option(help="The request's body. It is JSON unless -H gives a Content-Type.")] = "",
    form: FormLines = None,
    claims: Annotated[str | None, typer.Option(help="Skip `auth`, and use this JSON object as the claims.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Go on even if the request may change something.")] = False,
    json: AsJson = False,
    as_test: Annotated[bool, typer.Option("--as-test", help="Print it as a test, for `gateway test`.")] = False,
) -> None:
    """Run one real request, and print each step's request, response, value and time."""
    if not re.fullmatch(TOKEN, method) or not path.startswith("/"):
        raise typer.BadParameter("expected a method and a path, such as GET /orders/1")
    if json and as_test:
        raise typer.BadParameter("give --json or --as-test, and not both")
    config = load_config(file)
    headers = ({"content-type": "application/json"} if body else {}) | parse_headers(header)
    content = body.encode()
    if form:
        headers["content-type"], content = encode_form(parse_form(form, body, with_content=True))
    request = tracing.TracedRequest(method.upper(), path, headers, content, _claims(claims))
    route = tracing.route_for(config, request)
    if route and not write and (writes := tracing.writes_of(route, request.method)):
        typer.echo(f"Nothing was sent. This request may write: {'; '.join(writes)}. Add --write to run it.", err=True)
        raise typer.Exit(1)
    run = asyncio.run(tracing.trace(config, route, request))
    if as_test:
        _print_test(config, run)
        return
    report = Report(config, run).json()
    for part, key in ((report, "route"), *((step, "when") for step in report["steps"])):  # quoted from the file
        part[key] = config.variables.hide(part[key])
    if json:
        typer.echo("\n".join(map(_printable, _indented(report).split("\n"))))
    else:
        show(*(Text(_printable(line), style) for line, style in _lines(report)))


def _print_test(config: Config, run: tracing.Run) -> None:
    text, result = FromTrace(config, run).written()
    typer.echo(text.encode(), nl=False)
    if result.failures or result.seen[0].status != run.status:
        how = "fails" if result.failures else f"gets {result.seen[0].status}, where the real request got {run.status}"
        typer.echo(f"This test {how}. It may depend on a value that was redacted, or on timing.", err=True)
        raise typer.Exit(1)


def _claims(written: str | None) -> dict[str, Any] | None:
    try:
        return None if written is None else {**decode(written.encode())}
    except (ValueError, TypeError):
        raise typer.BadParameter('expected a JSON object, such as {"sub": "7"}', param_hint="--claims") from None


def _printable(line: str) -> str:
    """An upstream's control characters must not drive the terminal."""
    return line if line.isprintable() else "".join(each if each.isprintable() else dumps(each)[1:-1] for each in line)


def _indented(value: Any) -> str:
    return msgspec.json.format(encode(value)).decode()


def _pretty(value: Any) -> str:
    compact = msgspec.json.format(encode(value), indent=0).decode()
    return compact if len(compact) <= _WIDTH else _indented(value)


def _block(margin: str, text: str, style: str = "") -> Iterator[tuple[str, str]]:
    return ((margin + line, style) for line in re.split(r"\r?\n", text.rstrip("\r\n")))


def _time(timed: Json) -> str:
    duration = "unfinished" if timed["duration_ms"] is None else f"{timed['duration_ms']} ms"
    return "" if timed["start_ms"] is None else f"  {duration}, from {timed['start_ms']} ms"


def _lines(report: Json) -> Iterator[tuple[str, str]]:
    """Each line, with its style."""
    route = f"route {report['route']}" if report["route"] else "no route"
    yield f"{report['method']} {report['target']}  {route}", "bold"
    if report["claims"] is not None:
        yield from _block("", f"claims: {_pretty(report['claims'])}")
    for step in report["steps"]:
        yield "", ""
        yield from _step(step)
    if report["calls"]:
        yield "", ""
        yield "calls outside any step" if report["steps"] else "calls", "bold"
        yield from _calls(report)
    purged = report["purged"]
    yield from ((f"purges {kind} {each}", "") for kind in ("tag", "path") for each in purged[kind + "s"])
    if purged["everything"]:
        yield "purges all that can be purged, since a tag could not be worked out", "yellow"
    for entry in report["log"]:
        yield from _block("log: ", entry, "dim")
    response = report["response"]
    yield "", ""
    yield f"response  {response['status'] or 'none'}  {response['duration_ms']} ms", "bold"
    yield from _message("  ", response)
    yield from ((f"  {line}", "yellow") for line in response["nulls"])
    if not response["complete"]:
        yield "  It had not ended when the trace did.", "yellow"


def _step(step: Json) -> Iterator[tuple[str, str]]:
    outcome = step["outcome"]
    yield f"step {step['name']}  {outcome.replace('_', ' ')}{_time(step)}", f"bold {_COLOURS.get(outcome, 'yellow')}"
    if outcome == "skipped":
        yield f"  when: {step['when']}", ""
    yield from _calls(step)
    yield from ((f"  error: {line}", "red") for line in step["errors"])
    yield from ((f"  stood in: {each['source']}, for {each['reason']}", "yellow") for each in step["stood_in"])
    if outcome in ("ok", "degraded"):
        yield from _block("  ", f"value: {_pretty(step['value'])}")
    yield from ((f"  {line}", "yellow") for line in step["nulls"])


def _calls(owner: Json) -> Iterator[tuple[str, str]]:
    for call in owner["calls"]:
        request, response = call["request"], call["response"]
        yield f"  > {request['method']} {request['url']}  ({', '.join([call['upstream'], *call['notes']])})", "cyan"
        yield from _message("  > ", request)
        yield f"  < {response['status'] if response else call['error']}{_time(call)}", "cyan"
        if response:
            yield from _message("  < ", response)
    if owner["calls_left_out"]:
        yield f"  ... and {owner['calls_left_out']} more calls", "dim"


def _message(margin: str, message: Json) -> Iterator[tuple[str, str]]:
    yield from ((f"{margin}{name}: {value}", "dim") for name, value in message["headers"].items())
    if (body := message["body"]) != "":
        yield from _block(margin, body if isinstance(body, str) else _pretty(body))
