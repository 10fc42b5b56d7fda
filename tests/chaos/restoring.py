"""Restores a backup or the mirror under a new daemon, as an operator would after losing the machine."""

import tempfile
from contextlib import closing
from pathlib import Path

from chaos.machine import NO_CLOUD
from support.box import Box


def problems_of_copy(commands, expected, *source):
    """Return what is wrong with a copy, as pairs of a run and a problem. `source` is the arguments of `restore`."""
    with tempfile.TemporaryDirectory() as root, closing(Box(Path(root), commands)) as box:
        box.env |= NO_CLOUD
        for command in (("restore", *source), ("daemon", "start")):  # `restore` checks all that `fsck` does.
            done = commands.run(list(map(str, command)), box.project, box.env, timeout=None)
            if done.returncode:
                return [("daemon", f"cannot be restored: {done.stderr.strip()}")]
        with box.channel() as channel:
            return list(expected.differences(channel))
