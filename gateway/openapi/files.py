"""JSON and YAML files, and `$ref`s between them. Nothing is ever fetched from the network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from gateway.sources import Unreadable, depend_on, read_text
from gateway.values.yaml_nodes import document, value_of


class BrokenReference(ValueError):
    pass


@dataclass(frozen=True, eq=False)
class SchemaFile:
    path: Path
    """For a schema that is written in the configuration, any name in its folder."""
    root: Any


class Located(NamedTuple):
    """A part of a file, with the file that its references are relative to."""

    value: Any
    file: SchemaFile

    def child(self, key: str | int) -> "Located":
        """Its value is None if there is no such member."""
        is_there = (
            key in self.value if isinstance(self.value, dict) else isinstance(self.value, list) and isinstance(key, int)
        )
        return Located(self.value[key] if is_there else None, self.file)

    def members(self) -> dict[str, "Located"]:
        """A list's are named by their positions."""
        keys = (
            self.value
            if isinstance(self.value, dict)
            else range(len(self.value))
            if isinstance(self.value, list)
            else ()
        )
        return {str(key): self.child(key) for key in keys}

    @property
    def reference(self) -> str | None:
        found = self.value.get("$ref") if isinstance(self.value, dict) else None
        return found if isinstance(found, str) else None

    def target(self) -> "Located":
        """What its `$ref` names. Raises BrokenReference."""
        url = urlsplit(self.reference or "")
        if url.scheme or url.netloc:
            raise BrokenReference(f"{self.reference} is not a local file; save a copy beside the configuration")
        try:
            file = read_file(self.file.path.parent / unquote(url.path)) if url.path else self.file
        except ValueError as error:
            raise BrokenReference(str(error)) from None
        value = file.root
        try:
            if url.fragment and not url.fragment.startswith("/"):
                raise LookupError
            for word in unquote(url.fragment).split("/")[1:]:  # RFC 6901
                value = value[int(word) if isinstance(value, list) else word.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise BrokenReference(f"{self.reference} names nothing in {file.path.name}") from None
        return Located(value, file)

    def resolved(self) -> "Located":
        """Itself, or the end of its chain of references."""
        found = self
        for _ in range(32):
            if found.reference is None:
                return found
            found = found.target()
        raise BrokenReference(f"{self.reference} refers to itself")


def inline(value: Any, folder: Path) -> Located:
    return Located(value, SchemaFile(folder / "the configuration", value))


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
            return SchemaFile(path, msgspec.json.decode(text))
        return SchemaFile(path, (root := document(text)) and value_of(root))
    except Unreadable as error:
        raise ValueError(error.in_file(path)) from None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
