"""Telling the segments that this daemon wrote from those of another daemon with a copy of its store."""

import os
import secrets
from itertools import pairwise
from pathlib import Path


class WriterIds:
    """Each start of the daemon writes under a new id. The ids are kept outside the store, so no backup has them."""

    def __init__(self, file: Path, last_commit: int) -> None:
        self.id = secrets.token_bytes(8)
        self.is_first_start = not file.exists()
        self._file = file
        self._first_commit = last_commit
        self._is_recorded = False

    def record(self) -> None:
        """Save this start's id. Do so before any upload, so that the next start knows even an unconfirmed one."""
        if not self._is_recorded:
            with self._file.open("a") as file:
                file.write(f"\n{self.id.hex()} {self._first_commit}")
                file.flush()
                os.fsync(file.fileno())
            self._is_recorded = True

    def last_commit_of(self, writer_id: bytes) -> int | None:
        """Return the last commit that this store has from an earlier start, or None if the id is another daemon's.

        A copy of a running daemon's whole folder knows that daemon's id, but lacks its later commits. The empty id
        stands for 0.1.0, which wrote no ids.
        """
        lines = (line.split() for line in self._file.read_text(errors="replace").splitlines())
        starts = [(words[0], int(words[1])) for words in lines if len(words) == 2 and words[1].isdecimal()]
        ends = {earlier: commit for (earlier, _), (_, commit) in pairwise([("", 0), *starts])}
        return ends.get(writer_id.hex())
