"""Converts a Spring Cloud Netflix Zuul configuration to the gateway's, with a note for each unsupported setting."""

from gateway.tools.zuul.entries import CannotImport, Note
from gateway.tools.zuul.importer import Imported, import_files

__all__ = ["CannotImport", "Imported", "Note", "import_files"]
