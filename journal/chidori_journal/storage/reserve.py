"""Disk space that is set aside, so that a daemon can still start and delete runs when the disk is full."""

import errno
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from chidori_journal.storage.disk import allocate

T = TypeVar("T")

_LARGEST_BYTES = 16 * 2**20
_LARGEST_SHARE = 8  # The reserve takes no more than an eighth of a small disk.
_STEP_BYTES = 256 * 1024
_BLOCK_BYTES = 4096


class Reserve:
    """An empty file that occupies space. It is shrunk in small steps, since any process may take the freed space."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._full_bytes = min(_LARGEST_BYTES, shutil.disk_usage(file.parent).total // _LARGEST_SHARE)
        self._is_full = False

    def release_step(self) -> bool:
        """Give some space back to the disk. Returns False if none is left."""
        self._is_full = False
        with suppress(OSError):
            if size := self._file.stat().st_size:
                os.truncate(self._file, max(0, size - _STEP_BYTES))
                return True
        return False

    def release_for_start(self) -> None:
        """Make room for the few small files that a daemon writes as it starts."""
        if shutil.disk_usage(self._file.parent).free < _STEP_BYTES:
            self.release_step()

    def with_room(self, write: Callable[[], T]) -> T:
        """Repeat a small write, releasing space, until it fits. Another process may have taken earlier releases."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self.release_step():
                    raise

    def refill(self) -> None:
        """Take back as much space as the disk has, up to the full size."""
        if self._is_full:
            return
        with suppress(OSError):
            descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                for step in (self._full_bytes, _STEP_BYTES, _BLOCK_BYTES):
                    with suppress(OSError):
                        while (size := os.fstat(descriptor).st_size) < self._full_bytes:
                            allocate(descriptor, size, min(step, self._full_bytes - size))
                        self._is_full = True
            finally:
                os.close(descriptor)
