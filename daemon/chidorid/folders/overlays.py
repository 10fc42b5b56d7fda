"""Changing a git-ignored folder under a running agent.

An overlay does not notice changes that are made directly to its upper folder. So these changes go through the agent's
own mount, which the daemon reaches under /proc. They can reach no further than the agent's own could.
"""

import os
import shutil
import stat
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from chidori_common import file_names
from chidori_journal.model.files import File
from chidorid.folders import disk
from chidorid.folders.safe_paths import SafePaths


def set_through_mount(
    monitor_pid: int, workspace: Path, wanted: Mapping[str, File | None], content: Callable[[File], bytes]
) -> None:
    """Make these paths be as `wanted` says, in the sandbox under this monitor, whose workspace is at `workspace`."""
    with closing(SafePaths(b"/proc/%d/root" % _pid_in_sandbox(monitor_pid))) as paths:
        for path, entry in sorted(wanted.items()):
            is_deleted = entry is None or entry.kind == "whiteout"
            with suppress(*([FileNotFoundError, NotADirectoryError] if is_deleted else [])):
                on_disk = paths.of(bytes(workspace).lstrip(b"/") + b"/" + file_names.to_bytes(path))
                is_folder = os.path.lexists(on_disk) and stat.S_ISDIR(os.lstat(on_disk).st_mode)
                if entry and entry.kind == "folder" and is_folder:
                    continue
                if is_folder:
                    shutil.rmtree(on_disk)  # An overlay cannot rename folders, as `disk.remove_tree` does.
                elif os.path.lexists(on_disk):
                    os.unlink(on_disk)
                if entry and not is_deleted:
                    disk.make(on_disk, replace(entry, kind="folder") if entry.is_folder else entry, content)
                    if entry.is_folder:
                        disk.change_mode(on_disk, entry.permissions | stat.S_IRWXU)
                if is_folder:
                    paths.close()


def _pid_in_sandbox(monitor_pid: int) -> int:
    """Return the sandbox's first process, which is the child of bubblewrap, itself the monitor's child."""
    with suppress(psutil.Error, IndexError):
        pid: int = psutil.Process(monitor_pid).children()[0].children()[0].pid
        if os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
            return pid
    raise OSError("the agent's sandbox has ended")
