"""The settings of python."""

from gateway.core.python import Function
from gateway.core.types import Section


class PythonConfig(Section):
    """A function in place of a template."""

    python: Function
