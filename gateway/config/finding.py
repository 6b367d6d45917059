"""Finds the files that one entry of `include` names, and has `--watch` follow them."""

import glob
import re
from pathlib import Path

from gateway.sources import Glob, depend_on
from gateway.values.spelling import suggestion

_OTHER_SUFFIX = {".yaml": ".yml", ".yml": ".yaml"}
_MISTAKES = {
    r"^\w+://": "a URL cannot be included; download the file first",
    r"\\": "write / between folders, on Windows too",
    r"\{.*,.*\}": "a glob has no {a,b}; list each one, or use * as in *.y*ml",
}


def find(name: object, folder: Path) -> list[Path]:
    """The files that a name or a glob matches, relative to `folder`. Raises ValueError."""
    if not isinstance(name, str | Path) or not str(name).strip():
        raise ValueError("expected a file or a glob, such as teams/*.yaml")
    for mistake, message in _MISTAKES.items():
        if isinstance(name, str) and re.search(mistake, name):
            raise ValueError(message)
    try:
        written = Path(name).expanduser()
        if glob.has_magic(str(written)) and not (folder / written).is_file():
            return _matches(written, folder)
        return [_existing(folder / written)]
    except (OSError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read: {getattr(error, 'strerror', error)}") from None


def near_misses(name: str | Path, folder: Path) -> list[Path]:
    """The files that a glob would match but for their suffix: .yml for .yaml, or the reverse."""
    written = Path(name).expanduser()
    if not glob.has_magic(str(written)) or written.suffix not in _OTHER_SUFFIX:
        return []
    return _matches(written.with_suffix(_OTHER_SUFFIX[written.suffix]), folder)


def _existing(path: Path) -> Path:
    depend_on(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder; to include its files, add /*.yaml")
    if not path.is_file():
        beside = sorted(each.name for each in path.parent.glob("*.y*ml"))
        raise ValueError(f"there is no file {path}{suggestion(path.name, beside)}")
    return path


def _matches(written: Path, folder: Path) -> list[Path]:
    depend_on(pattern := Glob(folder, str(written)))
    searched = folder / next(each for each in written.parents if not glob.has_magic(str(each)))
    if not searched.is_dir():
        depend_on(searched)
        raise ValueError(f"there is no folder {searched}")
    return pattern.files()
