"""The `import-zuul` command."""

from pathlib import Path
from typing import Annotated

import typer


def import_zuul(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help=".properties or .yml files. A later one wins.", show_default=False),
    ],
    profile: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An active profile, in place of spring.profiles.active. Repeat for more."),
    ] = None,
) -> None:
    """Print a Zuul configuration as the gateway's. What cannot be carried over is listed on standard error."""
    from gateway.tools.zuul import CannotImport, import_files  # here, so that the other commands start without it

    active = [name.strip() for names in profile or () for name in names.split(",") if name.strip()]
    try:
        imported = import_files(files, active)
    except CannotImport as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from None
    typer.echo(imported.text.encode(), nl=False)  # bytes, since the file is UTF-8 whatever the console is
    for note in imported.notes:
        typer.echo(str(note), err=True)
