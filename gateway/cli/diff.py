"""The `diff` command."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import AsJson
from gateway.config import ConfigError
from gateway.core.changes import Change
from gateway.tools.diff.compare import compare
from gateway.tools.diff.git import GitError, checked_out
from gateway.tools.diff.report import Report
from gateway.tools.diff.version import Version
from gateway.tools.drill.file import as_json


def diff(
    files: Annotated[list[Path], typer.Argument(metavar="[OLD] NEW", help="Configuration files.", show_default=False)],
    base: Annotated[str | None, typer.Option(metavar="REV", help="Take the old files from this git revision.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="CODE[:ROUTE]", help="A change that is intended. Repeat it for more.")
    ] = None,
    json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")] = False,
) -> None:
    """Say what a change does to clients and upstreams. Exits with 1 if it needs a review, and 2 if it cannot tell."""
    if len(files) != (2 if base is None else 1):
        raise typer.BadParameter("give OLD and NEW, or NEW and --base REV")
    if json and markdown:
        raise typer.BadParameter("give --json or --markdown, and not both")
    try:
        report = Report(_changes(files, base), accept or ())
    except (ConfigError, GitError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(2) from None
    typer.echo(as_json(report.json()).rstrip() if json else report.markdown() if markdown else report.text())
    for line in report.unused:
        typer.echo(line, err=True)
    raise typer.Exit(1 if report.failing else 0)


def _changes(files: list[Path], base: str | None) -> list[Change]:
    new = Version(files[-1])
    if base is None:
        return compare(Version(files[0]), new)
    with checked_out(files[0], base) as (file, python_path):
        try:
            return compare(Version(file, python_path), new)
        except ConfigError as error:
            raise GitError(str(error).replace(f"{file.parent}/", f"{base}:")) from None
