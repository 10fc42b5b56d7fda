"""Builds the small `.git` folder with which commands can use git in a workspace.

The folder holds no objects, and borrows the real repository's instead. It has no remotes, credentials or hooks.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chidori_client._files.git import git
from chidori_client.errors import InvalidCall

# git reads a relative path in this file from .git/objects, and GitPython's own reader from the working folder. So
# there is a line for each, and git finds an empty folder at GitPython's.
_ALTERNATES = b"../host-objects\n.git/host-objects\n"
EMPTY_FOLDERS = (".git/refs/heads", ".git/refs/tags", ".git/objects/.git/host-objects")


@dataclass(frozen=True, slots=True)
class GitFolder:
    """The files of the small `.git` by their paths in the workspace, and the path of the real object database."""

    files: dict[str, bytes]
    objects: str


def build(folder: Path, left_out: Sequence[str], ignored_folders: Sequence[str]) -> GitFolder | None:
    """Return None unless `folder`, which is a resolved path, is the top of a repository or a worktree.

    `left_out` has the paths that the workspace lacks, with a slash after each folder.
    """
    if not (folder / ".git").exists() or not shutil.which("git"):
        return None
    if _answer(folder, "rev-parse", "--show-toplevel") != os.fsencode(folder):
        return None
    branch = _answer(folder, "symbolic-ref", "-q", "HEAD")
    head = b"ref: " + branch if branch else _answer(folder, "rev-parse", "HEAD")
    files = {
        ".git/HEAD": head + b"\n",
        ".git/config": _config(folder),
        ".git/index": _index(folder, left_out),
        ".git/info/exclude": _exclude(folder, ignored_folders),
        ".git/objects/info/alternates": _ALTERNATES,
        ".git/packed-refs": git(folder, "for-each-ref", "--format=%(objectname) %(refname)").stdout,
        ".git/shallow": _read(folder, "shallow"),
    }
    objects = str(_real_path(folder, "objects").resolve())
    return GitFolder({path: content for path, content in files.items() if content}, objects)


def _config(folder: Path) -> bytes:
    object_format = _answer(folder, "config", "--local", "extensions.objectFormat")
    lines = [b"[core]", b"\trepositoryformatversion = " + (b"1" if object_format else b"0")]
    if object_format:
        lines += [b"[extensions]", b"\tobjectformat = " + _quoted(object_format)]
    lines += [
        b"[user]",
        b"\tname = " + _quoted(_answer(folder, "config", "user.name") or b"Agent"),
        b"\temail = " + _quoted(_answer(folder, "config", "user.email") or b"agent@chidori.invalid"),
        b"[gc]",
        b"\tauto = 0",
    ]
    return b"\n".join(lines) + b"\n"


def _index(folder: Path, left_out: Sequence[str]) -> bytes:
    """Return the index as one file, in which the tracked files that are left out are marked `skip-worktree`.

    Without the mark, git would take those files for deleted, and `git commit -a` would remove them.
    """
    content = _read(folder, "index")
    if not content:
        return b""
    files = {os.fsencode(path) for path in left_out}
    folders = tuple(path for path in files if path.endswith(b"/"))
    tracked = git(folder, "ls-files", "-z").stdout.split(b"\0")
    missing = b"".join(path + b"\0" for path in tracked if path in files or path.startswith(folders))
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "index")
        copy.write_bytes(content)
        options = ["--no-split-index", "--no-untracked-cache", "--skip-worktree", "-z", "--stdin"]
        git(folder, "update-index", *options, stdin=missing, index=copy)
        return copy.read_bytes()


def _exclude(folder: Path, ignored_folders: Sequence[str]) -> bytes:
    """Name the ignored folders too, since their rule may be in the user's global ignore file, which commands lack."""
    patterns = [re.sub(r"[\\*?\[]", r"\\\g<0>", path).replace("\n", "?") for path in ignored_folders]
    return _read(folder, "info/exclude") + os.fsencode("".join(f"\n/{pattern}/" for pattern in patterns)) + b"\n"


def _quoted(value: bytes) -> bytes:
    return b'"' + value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n") + b'"'


def _read(folder: Path, name: str) -> bytes:
    """Return a file of the real git folder, or nothing if it is missing or is a link."""
    path = _real_path(folder, name)
    try:
        return path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    except OSError as error:
        raise InvalidCall(f"cannot read {path}: {error.strerror}") from None


def _real_path(folder: Path, name: str) -> Path:
    return folder / os.fsdecode(_answer(folder, "rev-parse", "--git-path", name))


def _answer(folder: Path, *arguments: str) -> bytes:
    return git(folder, *arguments).stdout.removesuffix(b"\n")
