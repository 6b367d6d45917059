"""JSON and YAML files, each read once for as long as it is unchanged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gateway.sources import Unreadable, depend_on, read_text
from gateway.values.json_text import parse_json
from gateway.values.yaml_nodes import document, value_of


@dataclass(frozen=True, eq=False)
class SchemaFile:
    path: Path
    root: Any


_MAX_FILES = 1024
_latest: dict[Path, tuple[tuple[int, int], SchemaFile]] = {}
"""In order of use. Only a file's latest version is kept, since one document can take a hundred megabytes."""


def read_file(path: Path) -> SchemaFile:
    """The same object for as long as the file is unchanged. Raises ValueError."""
    depend_on(path)
    try:
        status, real = path.stat(), path.resolve()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    version = status.st_mtime_ns, status.st_size
    known = _latest.pop(real, None)
    if known is None or known[0] != version:
        _make_room(may_have_moved=real != path.absolute())
        known = version, _read(real)
    _latest[real] = known
    return known[1]


def _make_room(*, may_have_moved: bool) -> None:
    """Each update of a Kubernetes volume puts its files in a new folder, behind the same symlinks."""
    for age, path in enumerate(reversed(list(_latest)), 1):
        if age >= _MAX_FILES or (may_have_moved and not path.exists()):
            _latest.pop(path, None)


def _read(path: Path) -> SchemaFile:
    try:
        text = read_text(path)
        if path.suffix.lower() == ".json":
            return SchemaFile(path, parse_json(text, msgspec.json.decode))
        return SchemaFile(path, (root := document(text)) and value_of(root))
    except Unreadable as error:
        raise ValueError(error.in_file(path)) from None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
