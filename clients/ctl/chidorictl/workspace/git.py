"""Runs git, either in the user's repository or in a temporary one that has no settings, hooks or attributes."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from chidori_client.errors import ChidoriError

# In a git hook, these variables would point at another repository.
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


class GitFailed(ChidoriError):
    """git has exited with an error."""


class Repository:
    """A git repository, given by a folder inside it."""

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        if not shutil.which("git"):
            raise ChidoriError("this needs git, which is not installed; `apply` and `files -o` work without it")
        self.folder = folder
        self._env = env

    @classmethod
    def of_user(cls, folder: Path) -> "Repository":
        return cls(folder, {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY})

    def run(self, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> bytes:
        """Run a git command. Its output is returned, unless it goes to the file `stdout`."""
        result = subprocess.run(
            ["git", *arguments],
            cwd=self.folder,
            env=self._env,
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
        if result.returncode:
            reason = result.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise GitFailed(f"git {arguments[0]} failed: {reason}")
        return result.stdout or b""

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).removesuffix("\n")


@contextmanager
def temporary_repository(object_format: str = "sha1") -> Iterator[Repository]:
    with tempfile.TemporaryDirectory(prefix="chidori-git-") as folder:
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "GIT_DIR": folder}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_DEFAULT_HASH": object_format}
        repository = Repository(Path(folder), env)
        repository.run("init", "--quiet", "--bare", "--template=")
        yield repository
