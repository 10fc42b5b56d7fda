"""Buffering a large response on disk until there is memory for it, since a server that had to wait might hang up."""

import tempfile
from contextlib import suppress
from typing import BinaryIO

_IN_MEMORY_BYTES = 2**20


class Spool:
    """A buffer that overflows into an anonymous temporary file. If the disk is full, the rest stays in memory."""

    def __init__(self) -> None:
        self.size = 0
        self._file: BinaryIO | None = None
        self._tail = bytearray()  # what follows the file's contents

    @property
    def is_large(self) -> bool:
        return self.size > _IN_MEMORY_BYTES

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self._tail += piece
        if len(self._tail) > _IN_MEMORY_BYTES:
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                del self._tail[: self._file.write(self._tail)]

    def read(self) -> bytes:
        if self._file is None:
            return bytes(self._tail)
        self._file.seek(0)
        return self._file.read() + self._tail

    def close(self) -> None:
        if self._file:
            self._file.close()
