"""The `explain` command."""

import typer
from rich.text import Text
from rich.tree import Tree

from gateway.cli.options import AsJson, File, HeaderLines, Method, Target, parse_headers, show
from gateway.config import load_config
from gateway.core.layer import Node
from gateway.http.errors import ClientError, detail_of, status_of
from gateway.tools import explain as analysis
from gateway.tools.drill.file import as_json
from gateway.values import as_text


def explain(file: File, method: Method, path: Target, header: HeaderLines = None, json: AsJson = False) -> None:
    """Show the route that a request matches, the URLs that it would call, and every policy in order."""
    try:
        node = analysis.explain(load_config(file), method.upper(), path, parse_headers(header))
    except ClientError as refusal:
        typer.echo(f"{status_of(refusal)} {refusal.reason}: {detail_of(refusal)}", err=True)
        raise typer.Exit(1) from None
    if json:
        typer.echo(as_json(node), nl=False)
    else:
        show(_tree(node))


def _tree(node: Node) -> Tree:
    values = [f"  {name}={as_text(value)}" for name, value in node.values.items() if value != {} or name == "value"]
    tree = Tree(Text.assemble((node.name, "bold"), *values), guide_style="dim")
    tree.children = [_tree(child) for child in node.children]
    return tree
