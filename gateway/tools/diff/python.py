"""Keeps two versions of the user's Python apart, and tells whether it changed."""

import ast
import importlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_LIBRARIES = [
    Path(each).resolve() for each in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
]


def _own_modules(names: Iterable[str]) -> dict[str, list[Path]]:
    """Those that are the user's, each with its file, or its folders if it has none."""
    found = {}
    for name in names:
        values = getattr(sys.modules[name], "__dict__", {})
        places = [values["__file__"]] if values.get("__file__") else list(values.get("__path__", ()))
        paths = [Path(each).resolve() for each in places]
        is_installed = any(path.is_relative_to(each) for path in paths for each in _LIBRARIES)
        if paths and not is_installed and name.partition(".")[0] != "gateway":
            found[name] = paths
    return found


class Code:
    """The modules that a configuration imports, also those that a function imports only when it runs."""

    def __init__(self) -> None:
        self.trees: dict[str, str] = {}
        """By module. Comments and layout are not in it."""
        self._imports: dict[str, set[str]] = {}

    @contextmanager
    def importing(self, folders: Sequence[Path]) -> Iterator[None]:
        """Modules are looked for in the folders first, and are forgotten afterwards. No bytecode is written."""
        path, known, writes = sys.path.copy(), set(sys.modules), sys.dont_write_bytecode
        sys.path[:0], sys.dont_write_bytecode = [str(each.resolve()) for each in folders], True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            for name, (file, *_) in _own_modules(set(sys.modules) - known).items():
                if file.suffix == ".py":
                    self._read(name, file)
                del sys.modules[name]
            sys.path[:], sys.dont_write_bytecode = path, writes

    def _read(self, name: str, file: Path) -> None:
        if name in self.trees:
            return
        source = file.read_bytes()
        try:
            tree = ast.parse(source)
        except SyntaxError:
            self.trees[name] = repr(source)
            return
        package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
        self.trees[name], self._imports[name] = ast.dump(tree), set(_imported(tree, package))
        for other in self._imports[name]:
            stem = file.parents[len(package)].joinpath(*other.split("."))
            for candidate in (stem / "__init__.py", stem.with_suffix(".py")):
                if candidate.is_file():
                    self._read(other, candidate)

    def behind(self, module: str) -> list[str]:
        """The module, and all that it imports in turn."""
        found = [module]
        for name in found:
            found += sorted(self._imports.get(name, set()) - set(found))
        return found


def _imported(tree: ast.AST, package: list[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        names = [each.name.split(".") for each in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            names = [[*base, *filter(None, (node.module or "").split(".")), *name] for name in names]
        yield from (".".join(name[: end + 1]) for name in names for end in range(len(name)))
