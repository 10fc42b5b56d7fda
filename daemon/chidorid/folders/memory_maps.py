"""Finding the files that a process can change through memory, as SQLite and NumPy do.

The kernel reports no such write, and need not move the file's times for it. So these files are read at every scan.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from chidori_common import file_names

_SHARED_AND_WRITABLE = re.compile(rb" rw[x-]s \S+ \S+ \S+ +(/.*)")


def mapped_files(pid: int, tops: Mapping[bytes, str]) -> set[str]:
    """Return the paths that this process or a descendant has mapped for writing.

    `tops` gives each folder as the process sees it, and what its paths start with in the workspace.
    """
    paths: set[str] = set()
    for each in _with_descendants(pid):
        mapped: set[bytes] = set(_SHARED_AND_WRITABLE.findall(_read(f"/proc/{each}/maps")))
        for written in mapped:
            for name in {written, written.replace(rb"\012", b"\n")}:
                inside = ((name[len(top) + 1 :], prefix) for top, prefix in tops.items() if name.startswith(top + b"/"))
                paths.update(prefix + file_names.to_text(relative) for relative, prefix in inside)
    return paths


def _with_descendants(pid: int) -> Iterator[int]:
    # psutil would read the status of every process on the host.
    pending = [pid]
    while pending:
        yield (parent := pending.pop())
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                pending += map(int, _read(f"/proc/{parent}/task/{thread}/children").split())


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""
