"""Asks git which paths of a folder it ignores."""

import os
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from chidori_client._files.git import git
from chidori_client.errors import InvalidCall


def ignored_in(folder: Path) -> set[str]:
    """Return the ignored paths, relative to the folder. Paths inside a nested repository are not among them.

    A tracked file is never ignored. A folder that is in no repository, or that its repository ignores as a whole, is
    judged by its own `.gitignore` files.
    """
    if not shutil.which("git"):
        return set()
    # Before 2.32, git overlooks the ignored files in an untracked folder if it is asked to list folders.
    folders = ["--directory"] if _version() >= (2, 32) else []
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", *folders]
    is_in_repository = (folder / ".git").exists() or git(folder, "check-ignore", "-q", ".").returncode == 1
    result = git(folder, *listing) if is_in_repository else None
    if result is None or result.returncode:
        with tempfile.TemporaryDirectory() as empty:
            git(folder, "init", "-q", "--bare", "--template=", empty)
            result = git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    if result.returncode:
        raise InvalidCall(f"git cannot tell what is ignored in {folder}: {os.fsdecode(result.stderr).strip()}")
    return {os.fsdecode(path).removesuffix("/") for path in result.stdout.split(b"\0") if path}


def require_git(rules: Path) -> None:
    if not shutil.which("git"):
        raise InvalidCall(f"git is needed to leave out what {rules} names; install git, or give a folder without it")


@cache
def _version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"\d+", git(Path("/"), "version").stdout)[:2]))
