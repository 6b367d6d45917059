"""What several commands take, and where they print."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gateway.http.charsets import header_texts, wire_bytes
from gateway.http.messages import TOKEN
from gateway.tools.forms import read_fields

File = Annotated[Path, typer.Argument(metavar="FILE", help="The configuration file.", show_default=False)]
Method = Annotated[str, typer.Argument(metavar="METHOD", show_default=False)]
Target = Annotated[str, typer.Argument(metavar="PATH", help="With its query, if any.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
HeaderLines = Annotated[list[str] | None, typer.Option("--header", "-H", help="A request header, as 'Name: value'.")]
FormLines = Annotated[
    list[str] | None, typer.Option("--form", "-F", help="A field of a multipart body, as name=text or name=@file.")
]


def parse_form(lines: list[str], body: str | None, *, with_content: bool) -> dict[str, list[Any]]:
    try:
        if body:
            raise ValueError("it cannot go with --body")
        return read_fields(lines, with_content=with_content)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--form") from None


def parse_headers(lines: list[str] | None) -> dict[str, str]:
    parsed = [re.fullmatch(rf"({TOKEN}):[ \t]*([^\0\r\n]*)", line) for line in lines or ()]
    if not all(parsed):
        raise typer.BadParameter("write a header as 'Name: value'", param_hint="--header")
    return header_texts([(found[1].lower().encode(), wire_bytes(found[2].strip())) for found in parsed if found])


def show(*parts: RenderableType) -> None:
    """Each part begins a line. When piped, no line is wrapped or padded."""
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, str | Text))
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def table(*columns: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, pad_edge=False, show_edge=False)
    for column in columns:
        made.add_column(column, overflow="fold")
    return made
