"""What a run's processes print. It goes to files, not pipes, so that an agent outlives a crash of the daemon."""

import errno
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from chidori_journal.storage.disk import allocate

_NEARLY_FULL_BYTES = 512 * 1024  # The end of a process frees a little, and so does a step of the reserve.
_TAIL_BYTES = 2000
_LAST_PRINTED_BYTES = 2**20


class Output:
    """One run's output files.

    Standard output is kept apart from the log, since it is a plain script's result. For any other agent, `merge` adds
    it to the log.
    """

    def __init__(self, log: Path) -> None:
        self.log = log
        self.out = log.with_suffix(".out")
        self._merged = log.with_suffix(".merged")  # This holds the number of bytes that have been merged.
        self.has_met_full_disk = False

    def start(self, note: str) -> None:
        self.has_met_full_disk = False
        self.out.unlink(missing_ok=True)  # A process that is on its way out keeps the old file.
        self._merged.unlink(missing_ok=True)
        if note:
            with self.log.open("a") as log:
                print(f"[chidorid] {note}", file=log)

    def merge(self) -> None:
        with suppress(OSError, ValueError):
            offset = int(self._merged.read_text()) if self._merged.exists() else 0
            if self.out.stat().st_size > offset:
                with self.out.open("rb") as out, self.log.open("ab") as log:
                    out.seek(offset)
                    shutil.copyfileobj(out, log)
                    self._merged.write_text(str(out.tell()))

    def stdout(self, limit: int) -> str:
        with self.out.open("rb") as out:
            return out.read(limit).decode(errors="replace")

    def read(
        self, offset: int, limit: int, run_id: str, *, stdout: bool = False, secrets: Collection[bytes] = ()
    ) -> tuple[bytes, int]:
        """Return a part of the log or of standard output, and the size of the whole.

        The run's tokens are masked, and so are `secrets`.
        """
        token = re.compile(rb"(?<=%b:)[0-9a-f]{48}" % re.escape(run_id).encode())
        margin = longest_secret(run_id, secrets)  # A secret may lie across either end of the part.
        with suppress(FileNotFoundError), (self.out if stdout else self.log).open("rb") as log:
            size = log.seek(0, 2)
            start = log.seek(min(max(0, offset - margin), size))
            masked = token.sub(b"*" * 48, log.read(limit + 2 * margin))
            for secret in secrets:
                masked = masked.replace(secret, b"*" * len(secret))
            return masked[offset - start :][:limit], size
        return b"", 0

    def tail(self) -> str:
        return _tail_of(self.log)

    def stdout_tail(self) -> str:
        return _tail_of(self.out)

    def last_printed(self) -> bytes:
        """Return the end of each of the two streams, as far as they can be read."""
        ends = []
        for path in (self.out, self.log):
            with suppress(OSError), path.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - _LAST_PRINTED_BYTES))
                ends.append(file.read(_LAST_PRINTED_BYTES))
        return b"\n".join(ends)

    def may_be_cut_off(self) -> bool:
        """Whether a write of the process that has just ended may have failed, or made it exit."""
        return self.has_met_full_disk or self.is_disk_full()

    def is_space_low(self) -> bool:
        """This is cheaper than `is_disk_full`, but does not count the space that is kept for root."""
        with suppress(OSError):
            return shutil.disk_usage(self.log.parent).free < _NEARLY_FULL_BYTES
        return False

    def is_disk_full(self) -> bool:
        """Whether a write may just have failed for lack of space. The figure for free space knows nothing of quotas."""
        try:
            with tempfile.TemporaryFile(dir=self.log.parent) as probe:
                allocate(probe.fileno(), 0, _NEARLY_FULL_BYTES)
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        return False

    def delete(self) -> None:
        for path in (self.log, self.out, self._merged):
            path.unlink(missing_ok=True)


class Outputs:
    """The folder that holds the output of all runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def of(self, name: int | str) -> Output:
        """Return the output of the run with this number, or of a verification with this name."""
        return Output(self.folder / f"{name}.log")


def longest_secret(run_id: str, secrets: Collection[bytes]) -> int:
    return max((len(run_id) + 49, *map(len, secrets)))


def _tail_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def last_words(output: str) -> str:
    """Return the last line that a process printed, as the end of a message about it."""
    line = output.strip().rpartition("\n")[2]
    return f": {line}" if line and not line.startswith("[chidorid]") else ""
