"""A small disk that a test can fill."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path


class SmallDisk:
    """A tmpfs in a mount namespace of its own, so it needs no root. Other processes reach it at `path`, in /proc."""

    def __init__(self, mount_point, megabytes, beside=None):
        """A disk that is `beside` another is in the same namespace."""
        script = f'mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs "$0" && echo $$ && read end'
        prefix = beside.enter if beside else ["unshare", "--map-root-user", "--mount"]
        argv = [*prefix, "sh", "-c", script, mount_point]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pid = int(self._holder.stdout.readline())
        self.path = Path(f"/proc/{pid}/root{mount_point}")
        # A program that is started with this prefix has the disk at `mount_point`, from where a sandbox can mount it.
        self.enter = [shutil.which("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def fill(self, leaving=0):
        """Use up all of the space but `leaving` bytes."""
        with suppress(OSError), open(self.path / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(2**20)):
                pass
        filler = self.path / "filler"
        os.truncate(filler, filler.stat().st_size - leaving)

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)

    def close(self):
        self._holder.communicate()
