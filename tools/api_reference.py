"""Writes docs/api.md from the exported names' signatures and docstrings: python tools/api_reference.py"""

import ast
import inspect
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs/api.md"
OPENING = """\
<!-- Made by tools/api_reference.py from the docstrings. Change those, and run it. -->
# Python API

[Later releases keep](production.md#what-later-releases-keep) the names of `gateway` and `gateway.resilience`.
For examples see [Python](python.md), [your own policies](policies/custom.md) and
[the library](policies/README.md#in-your-own-program).
"""
MODULES = ("gateway", "gateway.config", "gateway.resilience", "gateway.testing")
WIDTH = 100

# The public members of the classes that also have internal ones.
PUBLIC = {
    "ConfigError": (),
    "GatewayApp": ("call", "openapi"),
    "Request": ("method", "path", "query", "target", "headers", "claims", "request_id", "header", "with_headers"),
    "Response": ("status", "headers", "header", "with_headers", "close"),
    "UpstreamError": (),
    "Config": (),
    "Call": ("upstream", "method", "target", "headers", "body", "outcome"),
    "Seen": ("status", "headers", "body", "degraded", "calls"),
    "Tester": ("run", "run_files"),
}

Function = ast.FunctionDef | ast.AsyncFunctionDef


def exported() -> list[Any]:
    return [getattr(module, name) for module in map(import_module, MODULES) for name in module.__all__]


def signature(name: str, function: Function) -> str:
    """The signature as the source has it, without `self`, and with a parameter on each line if it is long."""
    given = function.args

    def parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = [parameter(*pair) for pair in zip(positional, defaults, strict=True) if pair[0].arg != "self"]
    if given.vararg or given.kwonlyargs:
        parts.append("*" + (parameter(given.vararg) if given.vararg else ""))
    parts += map(parameter, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parts.append("**" + parameter(given.kwarg))
    start = f"{'async ' if isinstance(function, ast.AsyncFunctionDef) else ''}{name}("
    end = ")" if function.name == "__init__" or not function.returns else f") -> {ast.unparse(function.returns)}"
    line = start + ", ".join(parts) + end
    return line if len(line) <= WIDTH else "\n    ".join([start, *(f"{part}," for part in parts)]) + f"\n{end}"


def members(body: list[ast.stmt]) -> dict[str, tuple[str, str]]:
    """The declaration and the docstring of each attribute, property and method."""
    found = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
            found[name] = f"{name}: {ast.unparse(node.annotation)}", text
        elif isinstance(node, Function):
            shown = signature(node.name, node)
            if "property" in map(ast.unparse, node.decorator_list):
                shown = shown.replace("() ->", ":")
            found[node.name] = shown, ast.get_docstring(node) or ""
    return found


def class_parts(value: type, node: ast.ClassDef) -> list[str]:
    own = members(node.body)
    parts = []
    if "__init__" in own and node.name not in PUBLIC:
        parts.append(f"```python\n{own['__init__'][0].replace('__init__', node.name)}\n```")
    bases = (each for each in value.__mro__[1:] if each.__module__ == "builtins" or each in exported())
    kind = f" A subclass of `{next(bases).__name__}`." if issubclass(value, Exception) else ""
    parts.append(f"{ast.get_docstring(node)}{kind}")
    # Each policy's `wrap` is described once, in Policy.
    public = [name for name in own if not name.startswith("_") and (name != "wrap" or own[name][1])]
    rows = []
    for declaration, text in (own[name] for name in PUBLIC.get(node.name, public)):
        line = " ".join(declaration.split()).replace("( ", "(").replace(", )", ")")
        cells = (cell.replace("|", r"\|") for cell in (f"`{line}`", " ".join(text.split())))
        rows.append(f"| {' | '.join(cells)} |")
    return [*parts, "\n".join(["| Member | Meaning |", "|---|---|", *rows])] if rows else parts


def entry(name: str, value: Any) -> list[str]:
    node = ast.parse(inspect.getsource(value)).body[0]
    if isinstance(node, ast.ClassDef):
        return [f"### {name}", *class_parts(value, node)]
    assert isinstance(node, Function)
    return [f"### {name}", f"```python\n{signature(name, node)}\n```", inspect.getdoc(value) or ""]


def reference() -> str:
    parts, seen = [OPENING.rstrip()], set()
    for module in map(import_module, MODULES):
        links = ", ".join(f"[{name}](#{name.lower()})" for name in module.__all__)
        parts += [f"## {module.__name__}", inspect.getdoc(module) or "", links]
        for name in module.__all__:
            if name not in seen:
                seen.add(name)
                parts += entry(name, getattr(module, name))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
