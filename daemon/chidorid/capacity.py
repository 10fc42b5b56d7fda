"""How many launched agents this host can carry at once."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_RUNS_PER_CORE = 16  # An agent mostly waits for a model, so a core serves many.
_BYTES_PER_RUN = 256 * 2**20  # A bare agent takes a tenth of this, and one on a large framework most of it.
_FEWEST_RUNS = 8
_CGROUPS = Path("/sys/fs/cgroup")


def concurrency_for(cores: float, memory_bytes: float) -> int:
    return max(_FEWEST_RUNS, int(min(cores * _RUNS_PER_CORE, memory_bytes / _BYTES_PER_RUN)))


@cache
def host_concurrency() -> int:
    """Return the default limit on launched runs. In a container, only the container's share of the host counts."""
    cores: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    memory_bytes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _own_cgroups():
        # A file is missing if its controller is off, and says "max" if there is no limit.
        with suppress(OSError, ValueError):
            memory_bytes.append(int((folder / "memory.max").read_text()))
        with suppress(OSError, ValueError):
            quota, period = (folder / "cpu.max").read_text().split()
            cores.append(int(quota) / int(period))
    return concurrency_for(min(cores), min(memory_bytes))


def _own_cgroups() -> list[Path]:
    """Return the folders of this process's cgroup and of those above it, each of which may set a limit."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                return [_CGROUPS / each for each in (own, *own.parents)]
    return []
