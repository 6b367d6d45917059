"""Describes a model's keys in its JSON Schema, by the docstrings under its fields.

pydantic's `use_attribute_docstrings` reads the source as each class is defined, which is a sixth of every start.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel


def describe_keys(model: type[BaseModel], schema: dict[str, Any]) -> None:
    """`schema` is the model's own. A field that is declared again does not inherit a description."""
    written: dict[str, str | None] = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        written |= _docstrings(owner.__module__).get(owner.__name__, {})
    for name, field in model.model_fields.items():
        if (text := written.get(name)) and (key := schema["properties"].get(field.alias or name)) is not None:
            key["description"] = text


@cache
def _docstrings(module: str) -> dict[str, dict[str, str | None]]:
    """By class, and then by field."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        node.name: {
            field.target.id: _text(after)
            for field, after in pairwise([*node.body, node])
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
        }
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }


def _text(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Expr(ast.Constant(str() as text)):
            return inspect.cleandoc(text)
    return None
