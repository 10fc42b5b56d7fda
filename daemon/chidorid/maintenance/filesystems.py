"""Refusing file systems on which LMDB is not safe."""

import os
from pathlib import Path

import psutil

from chidori_journal.errors import Invalid

_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "ceph", "lustre", "gpfs", "beegfs", "webdav"}
_NETWORK |= {f"fuse.{name}" for name in ("sshfs", "glusterfs", "ceph-fuse", "s3fs", "gcsfuse", "rclone", "juicefs")}


def require_local(folder: Path) -> None:
    """Raise `Invalid` for a network file system, whose locks and memory maps need not agree with the file."""
    place = Path(os.path.realpath(folder))
    mounts = [mount for mount in psutil.disk_partitions(all=True) if place.is_relative_to(mount.mountpoint)]
    # Of several mounts on one folder, the last hides the others.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest and nearest.fstype in _NETWORK:
        raise Invalid(
            f"{folder} is on a network file system ({nearest.fstype}), where the store could be corrupted; "
            "move the daemon's folder to a local disk, and name it in CHIDORI_HOME"
        )
