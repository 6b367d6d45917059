"""Reads text files, and records which of them a configuration was loaded from, for `--watch` to follow."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")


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
class Kept:
    text: str
    digest: bytes
    _fault: tuple[int | None, str] | None = None

    def parsed(self, parse: Callable[[str], T]) -> T:
        """Raises Unreadable. A text with a mistake is parsed once, however many places name it."""
        if self._fault is None:
            try:
                return parse(self.text)
            except Unreadable as error:
                self._fault = error.line, str(error)
        raise Unreadable(*self._fault)


@dataclass
class Sources:
    _signatures: dict[Path | Glob, object] = field(default_factory=dict)
    texts: dict[Path, Kept] = field(default_factory=dict)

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


def one_reading() -> AbstractContextManager[None]:
    """Within it, `kept_text` reads each file once."""
    return (_recording.get() or Sources()).recording()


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


def kept_text(path: Path) -> Kept:
    """The file's text as these sources first read it. So a replacement worker gets what the others have."""
    texts = (_recording.get() or Sources()).texts
    if path not in texts:
        depend_on(path)
        if (real := Path(os.path.realpath(path))) not in texts:  # each included file may spell the path its own way
            text = read_text(path)
            texts[real] = Kept(text, sha256(text.encode()).digest())
        texts[path] = texts[real]
    return texts[path]


def _signature(source: Path | Glob) -> object:
    if isinstance(source, Glob):
        return source.files()
    try:
        status = source.stat()  # follows symlinks, which a Kubernetes ConfigMap needs
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
