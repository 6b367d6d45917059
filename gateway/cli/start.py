"""The commands that write a document: `init`, `schema` and `openapi`."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from gateway.config.json_schema import json_schema
from gateway.core.modules import load_module
from gateway.tools.drill.file import as_json
from gateway.tools.test.format import Suite


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")] = Path("gateway.yaml"),
) -> None:
    """Write a starter configuration, and a first test for it."""
    tests = file.parent / f"{file.stem}.test.yaml"
    starters = {file: "starter.yaml", tests: "starter.test.yaml"}
    for path in filter(Path.exists, starters):
        typer.echo(f"Nothing was written: {path} exists", err=True)
        raise typer.Exit(1)
    for path, name in starters.items():
        starter = Path(__file__).with_name(name).read_text("utf-8")
        try:
            with path.open("x", encoding="utf-8") as output:
                output.write(
                    starter.replace(" gateway.test.yaml", f" {tests.name}").replace(" gateway.yaml ", f" {file.name} ")
                )
        except OSError as error:
            typer.echo(f"{path} was not written: {error.strerror}", err=True)
            raise typer.Exit(1) from None
    typer.echo(f"Wrote {file} and {tests}. Put in your services' URLs, and then run: gateway check {file}")


def schema(tests: Annotated[bool, typer.Option("--tests", help="That of a file of tests.")] = False) -> None:
    """Print the configuration's JSON Schema, for editors."""
    keys = Suite.model_json_schema() if tests else json_schema()
    typer.echo(as_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **keys}), nl=False)


def openapi(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="The configuration file, or your application as module:name.")
    ],
) -> None:
    """Print the public OpenAPI document, without serving."""
    from gateway.app import GatewayApp, create_app  # FastAPI is slow to import

    if (named := re.fullmatch(r"([\w.]{2,}):(\w+)", source)) and not Path(source).exists():
        try:
            app = getattr(load_module(named[1], Path.cwd()), named[2], None)
        except ImportError as error:
            raise typer.BadParameter(f"{source} cannot be loaded: {error}") from None
        if not isinstance(app, GatewayApp):
            raise typer.BadParameter(f"{source} is not an application from create_app")
    else:
        app = create_app(Path(source))
    typer.echo(msgspec.json.format(msgspec.json.encode(app.openapi())))
