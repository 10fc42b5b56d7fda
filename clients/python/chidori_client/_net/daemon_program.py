"""Finds the daemon's program, which chidori-client does not include."""

import os
import shutil
import sys
from importlib.util import find_spec

from chidori_client.errors import DaemonUnavailable


def daemon_command() -> list[str]:
    """Return the command of this environment's daemon, or else of the one on the PATH."""
    # A folder of that name, such as a clone of the repository, would be found too, but it has no origin.
    if (spec := find_spec("chidorid")) and spec.origin:
        return [sys.executable, "-P", "-m", "chidorid"]
    if program := shutil.which("chidorid"):
        return [os.path.abspath(program)]
    raise DaemonUnavailable(
        "a daemon must be started, and chidorid is not on the PATH; "
        "install it with pipx or `uv tool`, as docs/install.md in its repository shows"
    )
