"""Runs git in a user's folder, without letting the repository's config start a program."""

import os
import re
import subprocess
from pathlib import Path


def git(
    folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None
) -> "subprocess.CompletedProcess[bytes]":
    """Run git, on the index file `index` if one is given. A failure is returned, not raised."""
    # In a git hook, these variables would point at another repository.
    env = {
        name: value for name, value in os.environ.items() if not re.fullmatch("GIT_(DIR|WORK_TREE|INDEX_FILE)", name)
    }
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    command = ["git", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", *arguments]
    return subprocess.run(command, cwd=folder, env=env, input=stdin, capture_output=True, check=False)
