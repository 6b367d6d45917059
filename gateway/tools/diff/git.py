"""The files of a git revision, in a folder of their own. The work tree and the index are not touched."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


class GitError(Exception):
    pass


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise GitError(f"--base needs git, which cannot be run: {error.strerror}") from None
    if done.returncode:
        raise GitError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@contextmanager
def checked_out(file: Path, revision: str) -> Iterator[tuple[Path, list[Path]]]:
    """The file as it was, and the old place of each folder on Python's path that is in the repository."""
    folder = file.parent.resolve()
    root = Path(_git(folder, "rev-parse", "--show-toplevel"))
    try:
        tree = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
    except GitError:
        raise GitError(f"git has no revision {revision}; in a shallow clone, fetch it first") from None
    with TemporaryDirectory() as scratch:
        # `git archive` would leave out what .gitattributes marks export-ignore.
        old, index = Path(scratch).resolve() / "tree", f"{scratch}/index"
        _git(root, "read-tree", "--no-sparse-checkout", tree, GIT_INDEX_FILE=index)
        _git(root, "checkout-index", "--all", f"--prefix={old}/", GIT_INDEX_FILE=index)
        if not (old_file := old / folder.relative_to(root) / file.name).exists():
            raise GitError(f"{file} is not in {revision}")
        _link_ignored(root, old, folder / ".env")
        on_path = (Path(each).resolve() for each in sys.path)
        yield old_file, [old / each.relative_to(root) for each in on_path if each.is_relative_to(root)]


def _link_ignored(root: Path, old: Path, variables: Path) -> None:
    """What git does not keep, such as `.env` or a private key, is the same on both sides."""
    listed = _git(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").split("\0")
    if not _git(root, "ls-files", "--", str(variables)):
        listed.append(str(variables.relative_to(root)))
    for name in filter(None, listed):
        link = old / name
        is_inside = link.parent.resolve().is_relative_to(old)
        if is_inside and "__pycache__" not in name and (root / name).exists() and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(root / name)
