"""Learning from the kernel which files a command has touched, so that a large folder need not be scanned."""

import sys
from contextlib import suppress

from chidori_common import file_names

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _APPEARED = flags.CREATE | flags.MOVED_TO
    _WATCHED = _APPEARED | flags.DELETE | flags.MOVED_FROM | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE


class TouchedFiles:
    """Reports touched files only when its list is certainly complete. Otherwise the caller must scan everything."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}  # This has the path of each watched folder, by its watch descriptor.
        self._inotify = None
        if sys.platform == "linux":
            with suppress(OSError):  # A user may have only so many instances.
                self._inotify = INotify()

    def watch(self, on_disk: bytes, path: str) -> None:
        if self._inotify:
            try:
                self._folders[self._inotify.add_watch(on_disk, _WATCHED | flags.ONLYDIR | flags.DONT_FOLLOW)] = path
            except OSError:  # A user may have only so many watches.
                self.close()

    def has_reports(self) -> bool:
        return bool(self._inotify and self._inotify.read(timeout=0))

    def take(self) -> set[str] | None:
        """Return the paths that have been touched since the last call, or None if there may be others."""
        if not self._inotify:
            return None
        touched, appeared, is_complete = set(), set(), True
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            folder = self._folders.get(event.wd)
            if folder is None or event.mask & (flags.ISDIR | flags.Q_OVERFLOW):
                is_complete = False  # Nothing was watching inside a new folder.
                continue
            name = file_names.to_text(event.name.encode(sys.getfilesystemencoding(), "surrogateescape"))
            path = f"{folder}/{name}" if folder else name
            # A name that came and went may have been a hard link, through which another file was changed unseen.
            if path in appeared and event.mask & (flags.DELETE | flags.MOVED_TO):
                is_complete = False
            if event.mask & _APPEARED:
                appeared.add(path)
            touched.add(path)
        return touched if is_complete else None

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
            self._inotify = None
