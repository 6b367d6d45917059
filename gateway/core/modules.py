"""Imports the user's modules, and imports them afresh once one of their files has changed."""

import importlib
import importlib.util
import sys
import sysconfig
import threading
import traceback
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from gateway.sources import Sources, depend_on

_INSTALLED = [Path(__file__).parents[1], *map(Path, map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))]


def _is_own(file: Path) -> bool:
    is_installed = "site-packages" in file.parts or any(map(file.is_relative_to, _INSTALLED))
    return file.suffix == ".py" and not is_installed


class _Modules:
    """Those that one folder's configuration imported. They go together, since each may hold names from the others.

    A module that the process had imported by itself, such as its application, is never replaced.
    """

    def __init__(self) -> None:
        self._files: dict[str, Path] = {}
        self._read = Sources()
        self.digests: dict[str, bytes] = {}
        """Of each module's file, as it was imported."""

    def load(self, name: str) -> ModuleType:
        for file in self._files.values():
            depend_on(file)
        if not self._read.changes():
            return sys.modules.get(name) or self._import(name)
        files, read, digests = self._files, self._read, self.digests
        old = {each: sys.modules.pop(each) for each in files if each in sys.modules}
        self._files, self._read, self.digests = {}, Sources(), {}
        for file in files.values():
            _forget_bytecode(file)
            self._read.add(file)
        try:
            return self._import(name)
        except BaseException:  # the running functions may yet import their neighbours
            for each in self._files:
                sys.modules.pop(each, None)
            sys.modules.update(old)
            self._files, self._read, self.digests = files, read, digests
            raise

    def holds(self, name: str) -> bool:
        return str(self._files[name]) == getattr(sys.modules.get(name), "__file__", None)

    def _import(self, name: str) -> ModuleType:
        before = set(sys.modules)
        importlib.invalidate_caches()
        try:
            return importlib.import_module(name)
        except BaseException as error:  # so that mending it is noticed
            named = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            named += [error.filename] if isinstance(error, SyntaxError) and error.filename else []
            for file in filter(_is_own, map(Path, named)):
                _forget_bytecode(file)
                depend_on(file)
            raise
        finally:
            for each in sys.modules.keys() - before:
                if _is_own(file := Path(getattr(sys.modules.get(each), "__file__", None) or "")):
                    self._files[each], self.digests[each] = file, _digest_of(file)
                    self._read.add(file)
                    depend_on(file)


def _digest_of(file: Path) -> bytes:
    try:
        return sha256(file.read_bytes()).digest()
    except OSError:  # it may be inside an archive
        return b""


def _forget_bytecode(file: Path) -> None:
    """Python would take it for current after an edit that keeps the file's size, within the same second."""
    with suppress(OSError):
        Path(importlib.util.cache_from_source(str(file))).unlink()


_by_folder: defaultdict[Path, _Modules] = defaultdict(_Modules)
_lock = threading.RLock()


def source_digest(name: str) -> object:
    """Changes with the module's code, and for one of the user's with that of the others that were loaded with it."""
    with _lock:
        for modules in reversed(_by_folder.values()):
            if name in modules.digests and modules.holds(name):
                return sorted(modules.digests.items())
    return _digest_of(Path(getattr(sys.modules.get(name), "__file__", None) or ""))


def load_module(name: str, folder: Path) -> ModuleType:
    """From the folder or Python's path. Raises whatever the module does."""
    with _lock:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        try:
            return _by_folder[folder].load(name)
        except ModuleNotFoundError as error:
            depend_on(folder / f"{(error.name or name).replace('.', '/')}.py")  # it may be written next
            raise
