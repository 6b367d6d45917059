"""The `gateway` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from gateway.cli.check import check
from gateway.cli.diff import diff
from gateway.cli.drill import drill
from gateway.cli.explain import explain
from gateway.cli.key import key
from gateway.cli.options import File
from gateway.cli.start import init, openapi, schema
from gateway.cli.test import test
from gateway.cli.trace import trace
from gateway.cli.zuul import import_zuul
from gateway.config import ConfigError
from gateway.server.sockets import CannotStart
from gateway.telemetry.logs import LogFormat
from gateway.tools.drill.file import DrillError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("resilient-gateway"))
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    """An API gateway that composes answers from several services, and stays useful while they fail."""


@app.command()
def run(
    file: File,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes to serve with. Each uses one core.")] = 1,
    watch: Annotated[bool, typer.Option("--watch", help="Reload when one of the files changes.")] = False,
    log_format: Annotated[
        LogFormat | None,
        typer.Option(envvar="GATEWAY_LOG_FORMAT", help="By default, text on a terminal and else JSON."),
    ] = None,
) -> None:
    """Serve. SIGHUP reloads the file, and SIGTERM drains."""
    from gateway.process import run as process  # FastAPI is slow to import, and only this command needs it

    process.run(file, workers=workers, watch=watch, log_format=log_format)


for command in (check, test, explain, trace, drill, diff, openapi, import_zuul, init, key, schema):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="gateway")
    except (ConfigError, CannotStart, DrillError) as error:
        typer.echo(str(error), err=True)
        raise SystemExit(1) from None
