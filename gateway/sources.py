"""Reads text files, and records which of them a configuration was loaded from, for `--watch` to follow."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Unreadable(Exception):
    """A file cannot be used. The message quotes nothing from it, since it may hold secrets."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line

    def in_file(self, path: Path) -> str:
        return f"{path}:{self.line}: {self}" if self.line else f"{path}: {self}"


class Glob(NamedTuple):
    folder: Path
    pattern: str

    def files(self) -> list[Path]:
        """Sorted, and without hidden files, such as an editor's."""
        matches = sorted(glob.glob(self.pattern, root_dir=self.folder, recursive=True))  # noqa: PTH207
        return [self.folder / match for match in matches if not (self.folder / match).is_dir()]


@dataclass
class Sources:
    _signatures: dict[Path | Glob, object] = field(default_factory=dict)
    texts: dict[Path, str] = field(default_factory=dict)

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def add(self, source: Path | Glob) -> None:
        if source not in self._signatures:
            self._signatures[source] = _signature(source)

    def changes(self) -> dict[Path | Glob, object]:
        """The new signature of each source that has changed since it was added."""
        recorded = self._signatures.copy()  # a reload adds to it from another thread
        return {source: now for source, then in recorded.items() if (now := _signature(source)) != then}


_recording: ContextVar[Sources | None] = ContextVar("sources", default=None)


def depend_on(source: Path | Glob) -> None:
    """Call this before the source is read, so that a change made meanwhile counts as unread."""
    if sources := _recording.get():
        sources.add(source)


def read_text(path: Path, errors: str = "strict") -> str:
    """Raises Unreadable."""
    depend_on(path)
    try:
        return path.read_text("utf-8-sig", errors)
    except OSError as error:
        raise Unreadable(None, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, "this is not UTF-8; save the file as UTF-8") from None


def kept_text(path: Path) -> str:
    """The file's text as these sources first read it. So a replacement worker gets what the others have."""
    texts = (_recording.get() or Sources()).texts
    if path not in texts:
        texts[path] = read_text(path)
    return texts[path]


def _signature(source: Path | Glob) -> object:
    if isinstance(source, Glob):
        return source.files()
    try:
        status = source.stat()  # follows symlinks, which a Kubernetes ConfigMap needs
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
