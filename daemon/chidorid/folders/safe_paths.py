"""Naming entries of a folder that a sandboxed process may be changing meanwhile."""

import errno
import os
import sys

_MAX_OPEN_FOLDERS = 64
_MAX_PATH_BYTES = 4000


class SafePaths:
    """Gives paths that stay inside `top`, even if a process replaces one of their folders with a link.

    Each folder is opened without following links, and an entry is named through its folder's descriptor. The caller
    must not follow a link at the entry itself. Only Linux has a sandbox, so elsewhere these are plain paths.
    """

    def __init__(self, top: bytes) -> None:
        self._top = top
        self._folders: dict[bytes, int] = {}  # The descriptor that was used last comes last.

    def of(self, path: bytes) -> bytes:
        """Return a path for the entry at this relative path. It stays valid for the next few dozen calls."""
        if len(path) > _MAX_PATH_BYTES:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        folder, _, name = path.rpartition(b"/")
        if not folder or sys.platform != "linux":
            return self._top + b"/" + path if path else self._top
        return b"/proc/self/fd/%d/%b" % (self._open(folder), name)

    def close(self) -> None:
        """Close the descriptors. Later paths are looked up afresh."""
        while self._folders:
            os.close(self._folders.popitem()[1])

    def _open(self, folder: bytes) -> int:
        missing = []
        while folder and folder not in self._folders:
            missing.append(folder)
            folder = folder.rpartition(b"/")[0]
        parent = None
        if folder:
            parent = self._folders[folder] = self._folders.pop(folder)
        for each in reversed(missing):
            name = self._top + b"/" + each if parent is None else each.rpartition(b"/")[2]
            parent = self._folders[each] = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            if len(self._folders) > _MAX_OPEN_FOLDERS:
                os.close(self._folders.pop(next(iter(self._folders))))
        assert parent is not None
        return parent
