"""References to the user's Python code, written as `module:name`."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo, WithJsonSchema

from gateway.core.modules import load_module
from gateway.core.types import folder_of


def _function(reference: object, info: ValidationInfo) -> Callable[..., Any]:
    module, _, name = str(reference).partition(":")
    if not (module and name):
        raise ValueError("expected module:function")
    folder = folder_of(info).absolute()  # through its symlinks, which an update of a volume points elsewhere
    try:
        function: Callable[..., Any] = getattr(load_module(module, folder), name)
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        hint = f"; modules are looked for in {folder} and on Python's path, and a/b.py is written a.b" * is_missing
        raise ValueError(f"{reference} cannot be loaded: {type(error).__name__}: {error}{hint}") from None
    if not callable(function):
        raise ValueError(f"{reference} is not a function")
    return function


Function = Annotated[
    Callable[..., Any], PlainValidator(_function), WithJsonSchema({"type": "string", "format": "module:function"})
]


def reference_to(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{getattr(function, '__name__', function)}"
