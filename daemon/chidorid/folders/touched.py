"""Learning from the kernel which files a process has touched, so that a large folder need not be scanned."""

import select
import sys
from contextlib import suppress

from chidori_common import file_names
from chidori_journal.model.files import SCRATCH, is_scratch

if sys.platform == "linux":
    from inotify_simple import Event, INotify, flags

    _APPEARED = flags.CREATE | flags.MOVED_TO
    _WATCHED = _APPEARED | flags.DELETE | flags.MOVED_FROM | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE

TOPS = ("", SCRATCH)

_FOLDERS_PER_READ = 1000


def top_of(path: str) -> str:
    return SCRATCH if is_scratch(path) else ""


class TouchedFiles:
    """Reports touched paths. Where its list may be incomplete, it names the whole workspace or all of /tmp."""

    def __init__(self, *, watches_opens: bool = False) -> None:
        """With `watches_opens`, `has_reports` is also true after a mere open, for which `take` names no path."""
        self._watches_opens = watches_opens
        self._watch_count = 0
        self._events: list[Event] = []  # These have been read from the kernel, and not taken yet.
        self._folders: dict[int, str] = {}  # This has the path of each watched folder, by its watch descriptor.
        self._inotify = None
        self._poll = select.poll()
        if sys.platform == "linux":
            with suppress(OSError):  # A user may have only so many instances.
                self._inotify = INotify()
                self._poll.register(self._inotify, select.POLLIN)

    def watch(self, on_disk: bytes, path: str) -> None:
        if self._inotify:
            self._watch_count += 1
            if self._watch_count % _FOLDERS_PER_READ == 0:  # A scan's own opens must not overflow the kernel's queue.
                self.collect()
            mask = _WATCHED | flags.ONLYDIR | flags.DONT_FOLLOW | (flags.OPEN if self._watches_opens else 0)
            try:
                self._folders[self._inotify.add_watch(on_disk, mask)] = path
            except (FileNotFoundError, NotADirectoryError):  # The folder has just gone, which its parent reports.
                return
            except OSError:  # A user may have only so many watches.
                self.close()

    @property
    def is_watching(self) -> bool:
        return self._inotify is not None

    def has_reports(self) -> bool:
        """Whether anything has been reported since the last `take`. This is quick enough to ask before every call."""
        return self._inotify is not None and bool(self._events or self._poll.poll(0))

    def take(self) -> set[str]:
        """Return the paths at or under which anything may have been touched since the last call."""
        if not self._inotify:
            return set(TOPS)
        touched, appeared = set[str](), set[str]()
        self.collect()
        events, self._events = self._events, []
        for event in (each for each in events if not each.mask & flags.OPEN):
            folder = self._folders.pop(event.wd, None) if event.mask & flags.IGNORED else self._folders.get(event.wd)
            if folder is None:  # The kernel's queue has overflowed.
                touched.update(TOPS)
                continue
            name = file_names.to_text(event.name.encode(sys.getfilesystemencoding(), "surrogateescape"))
            path = f"{folder}/{name}" if folder and name else folder or name
            # Nothing was watching inside a new folder. And a name that came and went may have been a hard link,
            # through which another file was changed unseen.
            if event.mask & flags.ISDIR or (path in appeared and event.mask & (flags.DELETE | flags.MOVED_TO)):
                touched.add(top_of(path))
            if event.mask & _APPEARED:
                appeared.add(path)
            touched.add(path)
        return touched

    def collect(self) -> None:
        """Empty the kernel's queue, and drop its reports of opened folders, which every scan causes."""
        if self._inotify:
            opened_folder = flags.OPEN | flags.ISDIR
            self._events += (each for each in self._inotify.read(timeout=0) if each.mask != opened_folder)

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
            self._inotify = None
