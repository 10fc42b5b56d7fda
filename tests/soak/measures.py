"""What the soak measures, and how much each measure may grow."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import lmdb
import psutil

from support.box import until

# Each may grow by this much from the end of the warm-up to the end of the soak.
ALLOWANCES = {
    "daemon: memory in KiB": 2048,
    "daemon: Python objects": 1000,
    "daemon: descriptors": 2,
    "daemon: threads": 2,
    "daemon: child processes": 1,
    "worker: memory in KiB": 2048,
    "worker: Python objects": 1000,
    "worker: descriptors": 2,
    "worker: threads": 2,
    "worker: child processes": 1,
    "folder: store in KiB": 1024,
    "folder: all else in KiB": 64,
    "folder: files": 5,
    "store: rows": 100,
}


def of_process(name, pid, counts_folder):
    """Return the measures of a process that runs under `counting.py`, and the counts of its objects by type."""
    process = psutil.Process(pid)
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    measures = {
        # The pages of mapped files, such as the store's, are the kernel's cache.
        "memory in KiB": sum(int(status[field].split()[0]) for field in ("RssAnon", "RssShmem", "VmSwap")),
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "child processes": len(process.children(recursive=True)),
    }
    file = counts_folder / f"{pid}.json"
    process.send_signal(signal.SIGUSR2)
    until(file.exists)
    counts = json.loads(file.read_text())
    file.unlink()
    measures["Python objects"] = counts["blocks"]
    return _named(name, measures), _named(name, counts["types"])


def of_folder(home):
    """Return the measures of the daemon's folder, and those of each thing at its top."""
    sizes, files = Counter(), Counter()
    for parent, folders, names in os.walk(home):
        for path in (Path(parent, name) for name in (*folders, *names)):
            with suppress(FileNotFoundError):
                top = path.relative_to(home).parts[0]
                sizes[top] += path.lstat().st_blocks // 2
                files[top] += 1
    measures = {
        "store in KiB": sizes["store"],
        "all else in KiB": sizes.total() - sizes["store"],
        "files": files.total(),
    }
    return _named("folder", measures), _named("KiB in", sizes) | _named("files in", files)


def of_store(home):
    """Return the number of the store's rows, and that of each table. A leak of rows is slow to fill its free pages."""
    with lmdb.open(str(home / "store"), readonly=True, max_dbs=32, lib_version=0) as env:
        with env.begin() as reading:
            names = list(reading.cursor().iternext(values=False))
        tables = {name.decode(): env.open_db(name, create=False) for name in names}
        with env.begin() as reading:
            rows = {name: reading.stat(table)["entries"] for name, table in tables.items()}
    return {"store: rows": sum(rows.values())}, _named("rows in", rows)


def _named(prefix, values):
    return {f"{prefix}: {name}": value for name, value in values.items()}
