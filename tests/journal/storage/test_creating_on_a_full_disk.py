"""Creating a store on a full disk, as `fsck` and a new standby may."""

import subprocess
import sys
from contextlib import closing

import pytest

from support.disk import SmallDisk

CREATE = "import pathlib, sys, chidori_journal.storage.lmdb.store as lmdb; lmdb.LmdbStore(pathlib.Path(sys.argv[1]))"


@pytest.mark.needs("unshare")
def test_it_is_an_error_and_not_a_crash_and_leaves_no_damage(tmp_path):
    with closing(SmallDisk(tmp_path, 1)) as disk:
        argv = [sys.executable, "-c", CREATE, disk.path / "store"]
        disk.fill()
        refused = subprocess.run(argv, capture_output=True, text=True)
        assert refused.returncode == 1 and "No space left on device" in refused.stderr
        disk.free()
        subprocess.run(argv, check=True)
