"""Reading and making single entries of a workspace on disk. Nothing here follows a link at the entry itself."""

import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chidori_journal.model.files import File, Kind

ENTRY_BYTES = 4096  # An entry counts as at least this large, so that the limit on size also limits their number.

_OPAQUE = "user.overlay.opaque"


def kind_of(path: bytes, status: os.stat_result, *, is_overlaid: bool) -> Kind | None:
    """Return an entry's kind, or None for a socket, a device or a pipe. `is_overlaid` means an overlay writes here."""
    if stat.S_ISREG(status.st_mode):
        return "file"
    if stat.S_ISLNK(status.st_mode):
        return "link"
    if stat.S_ISDIR(status.st_mode):
        if is_overlaid and sys.platform == "linux":
            with suppress(OSError):
                return "opaque" if os.getxattr(path, _OPAQUE, follow_symlinks=False) == b"y" else "folder"
        return "folder"
    return "whiteout" if is_overlaid and stat.S_ISCHR(status.st_mode) and not status.st_rdev else None


def read(path: bytes, kind: Kind) -> bytes:
    """Return a file's content, or a link's target."""
    if kind == "link":
        return os.readlink(path)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        return file.read()


def make(path: bytes, entry: File, content: Callable[[File], bytes]) -> None:
    """Create an entry where there is none. A folder is left open to its owner, so that it can be filled."""
    if entry.is_folder:
        os.mkdir(path, 0o700)
        if entry.kind == "opaque" and sys.platform == "linux":
            os.setxattr(path, _OPAQUE, b"y")
    elif entry.kind == "whiteout":
        os.mknod(path, stat.S_IFCHR, 0)
    elif entry.kind == "link":
        os.symlink(content(entry), path)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content(entry))
            file.flush()
            os.fchmod(file.fileno(), entry.permissions)
            if entry.modified_ns:
                os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))


def remove_tree(folder: Path) -> None:
    """Remove a folder, however deep it is, and even if a command has taken away permissions on parts of it.

    Each inner folder is first moved to the top, so no path grows long. No link is followed, even if a process that is
    being killed puts one in the place of a folder meanwhile.
    """
    with suppress(OSError):
        _give_owner_access(str(folder), None)
        with _opened(str(folder), None) as top:
            pending = _empty_into(top, top)
            while pending:
                name = pending.pop()
                with suppress(OSError), _opened(name, top) as inner:
                    pending += _empty_into(inner, top)
                    os.rmdir(name, dir_fd=top)
        os.rmdir(folder)


def size_of(folder: Path) -> int:
    """Return the size of all that can be seen in a folder, which a command may be changing meanwhile."""
    total, pending = 0, [bytes(folder)]
    while pending:
        with suppress(OSError):
            for entry in os.scandir(pending.pop()):
                with suppress(OSError):
                    total += max(entry.stat(follow_symlinks=False).st_size, ENTRY_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    return total


def _empty_into(folder: int, top: int) -> list[str]:
    """Delete the files in a folder, move its folders into `top`, and return their new names."""
    moved = []
    for entry in list(os.scandir(folder)):
        with suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                _give_owner_access(entry.name, folder)
                name = secrets.token_hex(16)
                os.rename(entry.name, name, src_dir_fd=folder, dst_dir_fd=top)
                moved.append(name)
            else:
                os.unlink(entry.name, dir_fd=folder)
    return moved


def _give_owner_access(name: str, parent: int | None) -> None:
    if sys.platform == "linux":  # Here `chmod` itself follows links.
        with _opened(name, parent, os.O_PATH) as folder:
            os.chmod(f"/proc/self/fd/{folder}", 0o700)
    else:
        os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)


@contextmanager
def _opened(name: str, parent: int | None, access: int = os.O_RDONLY) -> Iterator[int]:
    folder = os.open(name, access | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
