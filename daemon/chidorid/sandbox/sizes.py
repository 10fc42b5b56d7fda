"""Measuring a folder that a process is writing to. The monitor uses this too, so it imports only `os`."""

import os

ENTRY_BYTES = 4096  # An entry counts as at least this large, so that a limit on size also limits their number.


def size_of(folder: bytes) -> int:
    """Return the size of all that can be seen in a folder."""
    total, pending = 0, [folder]
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        for entry in entries:
            try:
                total += max(entry.stat(follow_symlinks=False).st_size, ENTRY_BYTES)
            except OSError:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
    return total


def size_of_unnamed_files(pids: list[str], device: int) -> int:
    """Return the size of the files on `device` that these processes hold open and that no folder lists any more."""
    sizes = {}
    for pid in pids:
        try:
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                status = entry.stat()
                if not status.st_nlink and status.st_dev == device:
                    sizes[status.st_ino] = status.st_size
        except OSError:  # The process has just ended, or has closed the file.
            continue
    return sum(sizes.values())
