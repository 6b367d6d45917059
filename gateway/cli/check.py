"""The `check` command."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from gateway.cli.options import AsJson, File, show, table
from gateway.config import ConfigError
from gateway.config.document import Document, Problem
from gateway.config.loading import checked_plan, describe, in_file_order, read
from gateway.core.types import duration_text
from gateway.core.worst_case import Finding, WorstCase
from gateway.model.plan import Plan
from gateway.tools.drill.file import as_json
from gateway.tools.findings import findings
from gateway.values.variables import Variables

Json = dict[str, Any]


def check(
    file: File,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
    json: AsJson = False,
) -> None:
    """Validate the file, and print each route's worst case."""
    try:
        document = read(file)
        plan = checked_plan(document, file, file.parent)
    except ConfigError as error:
        if not json:
            raise
        typer.echo(
            as_json({"errors": [_placed(each, file) for each in error.problems], "warnings": [], "routes": []}),
            nl=False,
        )
        raise typer.Exit(1) from None
    config = plan.config
    worst_cases = list(map(plan.worst_case, config.routes))
    shown = (_hidden(each, config.variables) for each in findings(config, worst_cases))
    found = [(document.problem(each.keys, each.message), each) for each in shown]
    found.sort(key=lambda pair: in_file_order(pair[0]))
    routes = [_route(index, worst, plan, document) for index, worst in enumerate(worst_cases)]
    if json:
        warnings = [
            _placed(problem, file) | {"code": each.code, "name": each.name, "remedy": each.remedy, "note": each.is_note}
            for problem, each in found
        ]
        typer.echo(as_json({"errors": [], "warnings": warnings, "routes": routes}), nl=False)
    else:
        _print(file, routes, found)
    raise typer.Exit(1 if strict and any(not each.is_note for _, each in found) else 0)


def _hidden(finding: Finding, variables: Variables) -> Finding:
    return finding._replace(message=variables.hide(finding.message), remedy=variables.hide(finding.remedy))


def _placed(problem: Problem, file: Path) -> Json:
    return {"file": str(problem.file or file), "line": problem.line, "key": problem.place, "message": problem.text}


def _route(index: int, plain: WorstCase, plan: Plan, document: Document) -> Json:
    route = plan.config.routes[index]
    place = document.problem(("routes", index), "")
    stretched = plan.worst_case(route, retry_after=True)
    return {
        "route": plan.config.variables.hide(route.name),
        "file": str(place.file or document.first_file),
        "line": place.line,
        "worst_seconds": _finite(plain.seconds),
        "worst_seconds_with_retry_after": _finite(stretched.seconds),
        "critical_path": plain.critical_path,
        "most_calls": plain.calls,
        "requires": plain.requires,
        "python": plain.runs_python,
    }


def _finite(seconds: float) -> float | None:
    return round(seconds, 6) if seconds < math.inf else None


def _table(rows: Sequence[Sequence[str | Text]]) -> Table | str:
    """rich takes seconds to lay out thousands of rows, and piped output needs none of its wrapping."""
    titles = ("Route", "Worst case", "Critical path", "Most calls", "Cannot live without")
    if sys.stdout.isatty():
        made = table(*titles)
        made.columns[0].min_width = min(40, max((len(row[0]) for row in rows), default=0))
        for row in rows:
            made.add_row(*row)
        return made
    texts = [list(map(str, row)) for row in (titles, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)) for row in texts)


def _print(file: Path, routes: list[Json], found: list[tuple[Problem, Finding]]) -> None:
    rows = []
    for route in routes:
        plain, stretched = route["worst_seconds"], route["worst_seconds_with_retry_after"]
        worst = Text("no limit", "red") if plain is None else Text(duration_text(plain))
        if stretched != plain:
            worst.append(f" ({duration_text(stretched)} with Retry-After)", "dim")
        python = " + Python's" * route["python"]
        path, requires = " > ".join(route["critical_path"]), ", ".join(route["requires"])
        rows.append((route["route"], worst + python, path or "-", f"{route['most_calls']}{python}", requires or "-"))
    lines = [
        Text.assemble(
            ("note: ", "cyan") if each.is_note else ("warning: ", "yellow"),
            f"{describe(file, problem)} [{each.name}]\n  To mend it, {each.remedy}.",
        )
        for problem, each in found
    ]
    notes = sum(each.is_note for _, each in found)
    counts = _counted(len(found) - notes, "warning") + f" and {_counted(notes, 'note')}" * bool(notes)
    show(_table(rows), "", *lines, f"{file} is valid, with {counts}.")


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
