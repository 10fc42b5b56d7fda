"""Making sure that files have their space on the disk, and survive a power cut."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file or a folder. A new file needs both: it is lost in a power cut if its folder was not flushed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def allocate(descriptor: int, offset: int, length: int) -> None:
    """Make sure that this range of a file has blocks on the disk. What the file holds does not change."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, offset, length)
    elif offset >= os.fstat(descriptor).st_size:  # macOS
        os.pwrite(descriptor, bytes(length), offset)
