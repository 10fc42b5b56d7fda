"""Reading and making single entries of a workspace on disk. Nothing here follows a link at the entry itself."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chidori_journal.model.files import File, Kind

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


def read(path: bytes, kind: Kind, limit: int) -> bytes:
    """Return a link's target, or a file's content up to `limit` bytes."""
    if kind == "link":
        return os.readlink(path)
    with open(_open_file(path, os.O_RDONLY), "rb") as file:
        return file.read(limit)


def names_in(folder: bytes) -> list[bytes]:
    with _opened(folder, None) as opened:
        return [os.fsencode(name) for name in os.listdir(opened)]


def change_mode(path: bytes | str, mode: int, parent: int | None = None) -> None:
    if sys.platform != "linux":
        os.chmod(path, mode, dir_fd=parent, follow_symlinks=False)
        return
    entry = os.open(path, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)  # On Linux, `chmod` itself follows links.
    try:
        os.chmod(f"/proc/self/fd/{entry}", mode)
    finally:
        os.close(entry)


def rewrite(path: bytes, entry: File, content: bytes | None) -> None:
    """Change a file in place, so that a process which has it open goes on using it. With None, its content stays."""
    with open(_open_file(path, os.O_WRONLY), "wb") as file:
        if os.fstat(file.fileno()).st_nlink > 1:
            raise OSError(errno.EMLINK, "the file has another name, which must not change")
        if content is not None:
            file.write(content)
            file.truncate()
        _set_facts(file.fileno(), entry)


def make(path: bytes, entry: File, content: Callable[[File], bytes]) -> None:
    """Create an entry where there is none. A folder is left open to its owner, so that it can be filled."""
    if entry.is_folder:
        os.mkdir(path, 0o700)
        if entry.kind == "opaque" and sys.platform == "linux":
            os.setxattr(path, _OPAQUE, b"y", follow_symlinks=False)
    elif entry.kind == "whiteout":
        os.mknod(path, stat.S_IFCHR, 0)
    elif entry.kind == "link":
        os.symlink(content(entry), path)
    else:
        data, file = memoryview(content(entry)), os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            while data:
                data = data[os.write(file, data) :]
            _set_facts(file, entry)
        finally:
            os.close(file)


def remove(path: bytes) -> None:
    """Remove whatever is at this path, if anything is."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            remove_tree(Path(os.fsdecode(path)))
        else:
            os.unlink(path)


def remove_tree(folder: Path) -> None:
    """Remove a folder, however deep it is, and even if a command has taken away permissions on parts of it.

    Each inner folder is first moved to the top, so no path grows long. No link is followed, even if a process that is
    being killed puts one in the place of a folder meanwhile.
    """
    with suppress(OSError):
        change_mode(str(folder), 0o700)
        with _opened(str(folder), None) as top:
            pending = _empty_into(top, top)
            while pending:
                name = pending.pop()
                with suppress(OSError), _opened(name, top) as inner:
                    pending += _empty_into(inner, top)
                    os.rmdir(name, dir_fd=top)
        os.rmdir(folder)


def _empty_into(folder: int, top: int) -> list[str]:
    """Delete the files in a folder, move its folders into `top`, and return their new names."""
    moved = []
    for entry in list(os.scandir(folder)):
        with suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                change_mode(entry.name, 0o700, folder)
                name = secrets.token_hex(16)
                os.rename(entry.name, name, src_dir_fd=folder, dst_dir_fd=top)
                moved.append(name)
            else:
                os.unlink(entry.name, dir_fd=folder)
    return moved


def _open_file(path: bytes, access: int) -> int:
    """Open a regular file. A process may just have put a link or a pipe in its place."""
    file = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError(errno.EINVAL, "it is no longer a regular file")
    return file


def _set_facts(file: int, entry: File) -> None:
    os.fchmod(file, entry.permissions)
    if entry.modified_ns:
        os.utime(file, ns=(entry.modified_ns, entry.modified_ns))


@contextmanager
def _opened(name: bytes | str, parent: int | None) -> Iterator[int]:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
