"""The `drill` command."""

import difflib
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from msgspec import UNSET
from msgspec.structs import asdict, replace
from rich.text import Text

from gateway.cli.options import AsJson, File, FormLines, HeaderLines, parse_form, parse_headers, show, table
from gateway.config import Config, load_config
from gateway.core.types import duration_text
from gateway.tools.clock import real_time, run_virtually
from gateway.tools.drill.file import (
    DIES,
    VERSION,
    Asked,
    Drill,
    DrillError,
    Outcome,
    Recording,
    as_json,
    read_drill,
    write_drill,
)
from gateway.tools.drill.record import record
from gateway.tools.drill.redact import query_without_secrets
from gateway.tools.drill.replay import comparable, outcomes
from gateway.tools.forms import LABEL
from gateway.values import as_text, decode
from gateway.values.json_text import canonical
from gateway.values.variables import Variables


def drill(
    file: File,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Such as /orders/1, or 'POST /orders'.", show_default=False),
    ] = None,
    header: HeaderLines = None,
    body: Annotated[str | None, typer.Option(help="A JSON body for the requests that are not GET.")] = None,
    form: FormLines = None,
    answers: Annotated[Path | None, typer.Option(help="A file of upstream answers to use in place of calls.")] = None,
    save: Annotated[Path | None, typer.Option(help="Write the recordings and outcomes to this file.")] = None,
    expect: Annotated[Path | None, typer.Option(help="Replay a saved drill, and exit with 1 if it differs.")] = None,
    json: AsJson = False,
) -> None:
    """Show what the client gets while each upstream is down, slow or answering 500."""
    config = load_config(file)
    errors = _UnexpectedErrors()
    requests = [_asked(path, parse_headers(header), body) for path in paths or ()]
    for asked in requests:
        if form and asked.method != "GET":
            asked.body, asked.headers["content-type"] = parse_form(form, body, with_content=False), LABEL
    if expect is not None:
        if header or body or form or answers:
            raise DrillError(
                "--expect replays the saved requests, so it takes no --header, --body, --form or --answers"
            )
        saved = read_drill(expect)
        requests, recordings = _chosen(saved, requests, expect, config.variables), saved.recordings
    elif requests:
        recordings = read_drill(answers).recordings if answers else []
    else:
        raise DrillError("name a PATH to drill, or a saved drill with --expect")
    logging.getLogger("gateway").addHandler(errors)
    try:
        results, recordings = run_virtually(_run(config, requests, recordings, records=expect is None))
    finally:
        logging.getLogger("gateway").removeHandler(errors)
    for text in errors.seen.values():
        typer.echo(config.variables.hide(text), err=True)
    if json:
        typer.echo(as_json({"requests": results}), nl=False)
    else:
        _print(results)
    if broken := [asked.line for asked in results if _is_internal_error(asked.outcomes[0])]:
        raise DrillError(f"{', '.join(broken)} failed in the gateway or in your Python, with every upstream healthy")
    if save is not None:
        write_drill(save, Drill(version=VERSION, requests=results, recordings=recordings))
    if expect is not None:
        pairs = zip(requests, results, strict=True)
        differences = [line for before, after in pairs for line in _diff(before, after, config.variables)]
        typer.echo(
            "".join(differences) + f"The drill {'differs from' if differences else 'matches'} {expect}.", err=json
        )
        raise typer.Exit(1 if differences else 0)


async def _run(
    config: Config, requests: list[Asked], recordings: list[Recording], records: bool
) -> tuple[list[Asked], list[Recording]]:
    """All on one event loop, since a user's function may keep connections between its calls."""
    if records:
        with real_time():
            requests, recordings = await record(config, requests, recordings)
    return [replace(asked, outcomes=await outcomes(config, asked, recordings)) for asked in requests], recordings


class _UnexpectedErrors(logging.Handler):
    """Keeps each distinct exception, with its traceback. The rest of the log is the drill's own failures."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self.seen.setdefault(repr(record.exc_info[1]), self.format(record))


def _is_internal_error(outcome: Outcome) -> bool:
    return outcome.status == 500 and isinstance(outcome.body, dict) and outcome.body.get("reason") == "internal"


def _asked(written: str, headers: dict[str, str], body: str | None) -> Asked:
    import jwt  # here, so that `gateway run` does not load cryptography

    method, _, target = ("GET " + written if written.startswith("/") else written).partition(" ")
    if not method.isalpha() or not target.startswith("/"):
        raise DrillError(f"{written!r} is not a path such as /orders/1, or a method and a path such as 'POST /orders'")
    asked = Asked(method=method.upper(), target=target, headers=headers)
    with suppress(jwt.PyJWTError):
        asked.claims = jwt.decode(
            headers.get("authorization", "").rpartition(" ")[2], options={"verify_signature": False}
        )
    try:
        asked.body = decode(body.encode()) if body and asked.method != "GET" else None
    except ValueError as error:
        raise DrillError(f"--body: {error}") from None
    return asked


def _chosen(saved: Drill, named: list[Asked], file: Path, variables: Variables) -> list[Asked]:
    lines = {variables.neutral(query_without_secrets(asked.line)) for asked in named}
    if missing := lines - {variables.neutral(asked.line) for asked in saved.requests}:
        raise DrillError(f"{file} has no drill of {', '.join(sorted(missing))}")
    if not saved.requests:
        raise DrillError(f"{file} has no outcomes to expect; write it with --save")
    return [asked for asked in saved.requests if not lines or variables.neutral(asked.line) in lines]


def _diff(before: Asked, after: Asked, variables: Variables) -> Iterator[str]:
    sides = [{each.scenario: comparable(each, variables) for each in asked.outcomes} for asked in (before, after)]
    for scenario in filter(before.covers, sides[0] | sides[1]):
        # A warm scenario is left out where it is the same as the cold one.
        pair = [_essence(side.get(scenario) or side.get(scenario.removesuffix(", warm"))) for side in sides]
        hidden = {"scenario", "body", "lost"} if len({each and each.status for each in pair}) > 1 else {"scenario"}
        expected, actual = (
            as_json(
                {key: value for key, value in asdict(each).items() if key not in hidden and value is not UNSET}
            ).splitlines(True)
            if each
            else []
            for each in pair
        )
        old, new = (f"{side}: {before.line}, {scenario}" for side in ("expected", "actual"))
        yield from difflib.unified_diff(expected, actual, old, new, n=1)


def _essence(outcome: Outcome | None) -> Outcome | None:
    """The words of the gateway's own errors may change between releases, and the order of fields with a formatter."""
    if outcome is None:
        return None
    outcome = replace(outcome, lost=sorted(outcome.lost), changed=sorted(outcome.changed), added=sorted(outcome.added))
    outcome = replace(outcome, body=canonical(outcome.body), writes=canonical(outcome.writes))
    if not isinstance(outcome.body, dict) or not {"reason", "request_id"} <= outcome.body.keys():
        return outcome
    body = {key: value for key, value in outcome.body.items() if key != "detail"}
    return replace(outcome, body=body, changed=[name for name in outcome.changed if name != "detail"])


def _print(results: list[Asked]) -> None:
    for asked in results:
        has_writes = any(outcome.writes for outcome in asked.outcomes)
        rows = table("Scenario", "Status", "Latency", "Why", "Fields", *["Writes"] * has_writes)
        for outcome in asked.outcomes:
            rows.add_row(*_row(outcome), *[_writes(outcome)] * has_writes)
        unrecorded = sorted({call for outcome in asked.outcomes for call in outcome.unrecorded})
        notes = [f"Not recorded, so given the nearest recording or failed: {call}" for call in unrecorded]
        if (asked.outcomes[0].status or 500) >= 400:
            notes.append(f"Even the healthy answer is an error: {as_text(asked.outcomes[0].body)[:300]}")
        show(Text(asked.line, "bold"), rows, *(Text(note, "yellow") for note in notes), "")


def _writes(outcome: Outcome) -> str:
    steps = {
        fate: Counter(each.partition(":")[0] for each in writes) for fate, writes in (outcome.writes or {}).items()
    }
    groups = (
        f"{fate.replace('_', ' ')}: {', '.join(name if n == 1 else f'{name} ({n})' for name, n in counts.items())}"
        for fate, counts in steps.items()
    )
    return "; ".join(groups) or "-"


def _row(outcome: Outcome) -> list[Text | str]:
    has_failed = outcome.status is None or outcome.status >= 400
    status = Text(str(outcome.status or "none"), "red" if has_failed else "yellow" if outcome.degraded else "green")
    unanswered = "-" if outcome.scenario.startswith(DIES) else "no limit"
    latency = unanswered if outcome.seconds is None else duration_text(outcome.seconds)
    reason = outcome.body.get("reason", "") if has_failed and isinstance(outcome.body, dict) else ""
    why = (outcome.degraded or "").replace(";reason=", ": ").replace(";source=", " > ") or str(reason)
    kinds = (("lost", outcome.lost, "red"), ("changed", outcome.changed, "yellow"), ("added", outcome.added, "cyan"))
    fields = Text("; ").join(
        Text.assemble((kind, colour), " ", ", ".join(names)) for kind, names, colour in kinds if names
    )
    return [outcome.scenario, status, latency, why or "-", "all lost" if has_failed and outcome.lost else fields or "-"]
