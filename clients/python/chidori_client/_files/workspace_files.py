"""Chooses which files of a folder go into a new run's workspace."""

import os
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from chidori_client._files import git_ignored
from chidori_client.errors import InvalidCall
from chidori_common.capture.key_files import is_key_file, is_key_folder
from chidori_proto.discovery import is_home

_MAX_FILES = 100_000
_MAX_FILE_BYTES = 128 * 2**20
_MAX_TOTAL_BYTES = 2 * 2**30
_EXAMPLES = 3
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


class Reason(Enum):
    """Why a path is left out."""

    KEY = "with keys"
    IGNORED = "git-ignored"
    NOT_A_FILE = "special"


class WorkspaceFiles:
    """The entries of a folder, without `.git`, what git ignores, and files that hold keys. No link is followed.

    A path in `include` is taken in anyway. A key file inside an included folder must be included by its own path.
    """

    def __init__(self, folder: Path, include: Iterable[str | Path] = ()) -> None:
        self.files: dict[str, os.stat_result] = {}  # These are the regular files and the links.
        self.folders: dict[str, int] = {}  # This has the mode of each folder that is empty or has an unusual mode.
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

    def readable_ignored_folders(self) -> list[str]:
        """Return the git-ignored folders that commands may read in place, shallowest first."""
        folders = [path[:-1] for path in self.left_out.get(Reason.IGNORED, ()) if path.endswith("/")]
        readable = [path for path in folders if _is_for_commands(self._folder / path)]
        return sorted(readable, key=lambda path: (path.count("/"), path))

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
                count = len(self.files) + len(self.folders)
                self._walk(f"{path}/", inherited=reason, is_included=is_named or (is_included and not reason))
                mode = entry.stat(follow_symlinks=False).st_mode & 0o777
                if mode != 0o755 or count == len(self.files) + len(self.folders):
                    self.folders[path] = mode
            elif reason:
                self.left_out[reason].append(f"{path}/" if is_folder else path)
            else:
                self._add(path, entry.stat(follow_symlinks=False))

    def _reason(self, entry: "os.DirEntry[str]", path: str, *, is_included: bool) -> Reason | None:
        if not (entry.is_symlink() or entry.is_dir() or entry.is_file()):
            return Reason.NOT_A_FILE
        if _holds_keys(entry):
            return Reason.KEY
        return Reason.IGNORED if path in self._ignored and not is_included else None

    def _add(self, path: str, status: os.stat_result) -> None:
        size = status.st_size
        self._bytes += size
        if size > _MAX_FILE_BYTES or self._bytes > _MAX_TOTAL_BYTES or len(self.files) == _MAX_FILES:
            raise InvalidCall(
                f"{path} takes the workspace past a limit (128 MiB a file, 2 GiB and {_MAX_FILES:,} files in all); "
                "give a smaller folder"
            )
        self.files[path] = status


def _holds_keys(entry: "os.DirEntry[str]") -> bool:
    if entry.is_dir(follow_symlinks=False):
        return is_key_folder(entry.name) or is_home(Path(os.path.abspath(entry.path)))
    return entry.is_file(follow_symlinks=False) and is_key_file(entry.path)


def _is_for_commands(ignored_folder: Path) -> bool:
    """Leave out caches, and folders with keys at their top. Git calls a folder ignored if it holds only a `.env`."""
    if ignored_folder.name in _CACHES or is_key_folder(ignored_folder.name):
        return False
    try:
        with os.scandir(ignored_folder) as entries:
            return not any(map(_holds_keys, entries))
    except OSError:
        return False


def _inside(folder: Path, given: Path) -> str:
    """Return the path relative to `folder`. `given` may be relative to that folder or to the working folder."""
    path = Path(os.path.abspath(folder / given if os.path.lexists(folder / given) else given))
    root = next((each for each in (Path(os.path.abspath(folder)), folder.resolve()) if path.is_relative_to(each)), None)
    if root is None or not os.path.lexists(path):
        raise InvalidCall(f"cannot include {given}: there is no such path in {folder}")
    relative = path.relative_to(root)
    is_direct = not relative.parts or path.parent.resolve() == root.resolve() / relative.parent
    if not is_direct or not (path.is_symlink() or path.is_file() or path.is_dir()) or ".git" in relative.parts:
        raise InvalidCall(f"cannot include {given}: it is a special file, lies behind a link, or is part of .git")
    return relative.as_posix()
