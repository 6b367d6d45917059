"""The functions of templates. Each is declared once: its signature, what it needs decoded, its type and its code."""

from gateway.templates.functions import lists, numbers, objects, texts, times
from gateway.templates.functions.declaration import Function
from gateway.templates.functions.numbers import OPERATORS, SIGNS

__all__ = ["FUNCTIONS", "OPERATORS", "SIGNS", "Function"]

FUNCTIONS = {
    each.name: each
    for module in (lists, numbers, objects, texts, times)
    for each in vars(module).values()
    if isinstance(each, Function)
}
