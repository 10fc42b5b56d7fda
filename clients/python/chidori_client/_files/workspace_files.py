"""Chooses which files of a folder go into a new run's workspace."""

import os
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from chidori_client._files import git_ignored
from chidori_client.errors import InvalidCall
from chidori_common.capture.key_files import is_key_file, is_key_folder

_MAX_FILES = 100_000
_MAX_FILE_BYTES = 128 * 2**20
_MAX_TOTAL_BYTES = 2 * 2**30
_EXAMPLES = 3


class Reason(Enum):
    """Why a path is left out."""

    KEY = "with keys"
    IGNORED = "git-ignored"
    NOT_A_FILE = "linked or special"


class WorkspaceFiles:
    """The files of a folder, without `.git`, links, what git ignores, and files that hold keys.

    A path in `include` is taken in anyway. A key file inside an included folder must be included by its own path.
    """

    def __init__(self, folder: Path, include: Iterable[str | Path] = ()) -> None:
        self.paths: list[str] = []
        self.left_out: dict[Reason, list[str]] = defaultdict(list)
        self._folder = folder
        self._ignored: set[str] = set()
        self._bytes = 0
        try:
            self._included = {_inside(folder, Path(path)) for path in include}
            self._walk("", inherited=None, is_included="." in self._included)
        except OSError as error:
            raise InvalidCall(f"cannot fill the workspace from {error.filename}: {error.strerror}") from None

    def summary(self) -> str:
        """Say what was left out, counting a folder as one. The result is empty if nothing was."""
        parts = [
            f"{len(paths):,} {reason.value} ({', '.join(paths[:_EXAMPLES])}{', …' if len(paths) > _EXAMPLES else ''})"
            for reason in Reason
            if (paths := self.left_out.get(reason))
        ]
        return f"left out of the workspace: {', '.join(parts)}" if parts else ""

    def _walk(self, prefix: str, *, inherited: Reason | None, is_included: bool) -> None:
        """Add the files under `prefix`.

        `inherited` is why this folder is left out, if it is entered only to reach an included path.
        """
        here = self._folder / prefix
        entries = {entry.name: entry for entry in os.scandir(here)}
        if ".gitignore" in entries and not is_included:
            git_ignored.require_git(here / ".gitignore")
        if not prefix or ".git" in entries:
            self._ignored |= {prefix + path for path in git_ignored.ignored_in(here)}
        entries.pop(".git", None)
        for name, entry in sorted(entries.items()):
            path, is_folder = prefix + name, entry.is_dir(follow_symlinks=False)
            is_named = path in self._included
            reason = None if is_named else inherited or self._reason(entry, path, is_included=is_included)
            if is_folder and (not reason or any(each.startswith(f"{path}/") for each in self._included)):
                self._walk(f"{path}/", inherited=reason, is_included=is_named or (is_included and not reason))
            elif reason:
                self.left_out[reason].append(f"{path}/" if is_folder else path)
            else:
                self._add(path, entry.stat().st_size)

    def _reason(self, entry: "os.DirEntry[str]", path: str, *, is_included: bool) -> Reason | None:
        if entry.is_symlink() or not (entry.is_dir() or entry.is_file()):  # A link could lead out of the folder.
            return Reason.NOT_A_FILE
        if is_key_folder(entry.name) if entry.is_dir() else is_key_file(Path(entry.path)):
            return Reason.KEY
        return Reason.IGNORED if path in self._ignored and not is_included else None

    def _add(self, path: str, size: int) -> None:
        self._bytes += size
        if size > _MAX_FILE_BYTES or self._bytes > _MAX_TOTAL_BYTES or len(self.paths) == _MAX_FILES:
            raise InvalidCall(
                f"{path} takes the workspace past a limit (128 MiB a file, 2 GiB and {_MAX_FILES:,} files in all); "
                "give a smaller folder"
            )
        try:
            path.encode()
        except UnicodeEncodeError:
            raise InvalidCall(f"the name {path!r} is not UTF-8; rename it") from None
        self.paths.append(path)


def _inside(folder: Path, given: Path) -> str:
    """Return the path relative to `folder`. `given` may be relative to that folder or to the working folder."""
    path = Path(os.path.abspath(folder / given if os.path.lexists(folder / given) else given))
    root = next((each for each in (Path(os.path.abspath(folder)), folder.resolve()) if path.is_relative_to(each)), None)
    if root is None or not os.path.lexists(path):
        raise InvalidCall(f"cannot include {given}: there is no such path in {folder}")
    relative = path.relative_to(root)
    is_plain = path.resolve() == root.resolve() / relative and (path.is_file() or path.is_dir())
    if not is_plain or ".git" in relative.parts:
        raise InvalidCall(f"cannot include {given}: links, special files and .git never go into a workspace")
    return relative.as_posix()
