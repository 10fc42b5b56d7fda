"""A real folder, in which a path can never lead through a link, into `.git` or outside."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common import file_names
from chidori_common.views import wording

# File systems that ignore case, or these invisible characters, take other spellings for `.git`.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(\.git|git~1)[. ]*", re.IGNORECASE)
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a folder gives one of these errors if it is missing, or is a file or a link.
_NO_SUCH_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Folder:
    """Each path is a workspace path. Every folder on the way to it is opened in turn, without following links."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor

    def status(self, path: str) -> os.stat_result | None:
        """Return the status of the entry itself, or None if there is none that can be reached without a link."""
        try:
            with self._parent(path) as (parent, name):
                return os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno in _NO_SUCH_FOLDER:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def holds(self, path: str, content: bytes, *, is_link: bool) -> bool:
        """Whether there is a link with this target, or else a regular file with this content."""
        status = self.status(path)
        if status is None or stat.S_IFMT(status.st_mode) != (stat.S_IFLNK if is_link else stat.S_IFREG):
            return False
        with self._parent(path) as (parent, name):
            if is_link:
                return os.readlink(name, dir_fd=parent) == content
            return status.st_size == len(content) and self.read(path) == content

    def read(self, path: str) -> bytes:
        with self._parent(path) as (parent, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        with open(descriptor, "rb") as file:
            return file.read()

    def names_in(self, path: str) -> list[str]:
        with self._parent(f"{path}/any") as (folder, _):
            return [file_names.to_text(os.fsencode(name)) for name in os.listdir(folder)]

    def create_file(self, path: str, content: bytes, mode: int, *, sync: bool) -> None:
        with self._parent(path) as (parent, name):
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode & 0o777)
            if sync:
                os.fsync(descriptor)

    def create_link(self, path: str, target: bytes) -> None:
        with self._parent(path) as (parent, name):
            os.symlink(target, name, dir_fd=parent)

    def create_folder(self, path: str, mode: int) -> None:
        with self._parent(path) as (parent, name):
            os.mkdir(name, mode & 0o777 | 0o700, dir_fd=parent)

    def remove_if_empty(self, path: str) -> None:
        try:
            with self._parent(path) as (parent, name):
                os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno not in (*_NO_SUCH_FOLDER, errno.ENOTEMPTY, errno.EEXIST):
                raise

    def remove(self, path: str) -> None:
        with self._parent(path) as (parent, name):
            os.unlink(name, dir_fd=parent)

    def move(self, source: str, target: str) -> None:
        with self._parent(source) as (from_folder, from_name), self._parent(target) as (to_folder, to_name):
            os.rename(from_name, to_name, src_dir_fd=from_folder, dst_dir_fd=to_folder)

    def sync_parent(self, path: str) -> None:
        with self._parent(path) as (parent, _):
            os.fsync(parent)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, bytes]]:
        """Open the folder that a path lies in, and give it with the last name. An error names the whole path."""
        *folders, name = map(file_names.to_bytes, _safe_names(path))
        parent = os.dup(self.descriptor)
        try:
            for each in folders:
                outer, parent = parent, os.open(each, _OPEN_FOLDER, dir_fd=parent)
                os.close(outer)
            yield parent, name
        except OSError as error:
            if not isinstance(error.filename, str):
                error.filename = path
            raise
        finally:
            os.close(parent)


@contextmanager
def open_folder(path: Path) -> Iterator[Folder]:
    """Open a folder. An `OSError` from the work on it becomes a message that names the path."""
    if any(map(_is_git, path.resolve().parts)):
        raise ChidoriError(f"{path} is in a .git folder, which is never written to; choose another folder")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise ChidoriError(f"cannot open the folder {path}: {error.strerror}") from None
    try:
        yield Folder(path, descriptor)
    except OSError as error:
        raise ChidoriError(f"cannot change {path / wording.path(error.filename or '')}: {error.strerror}") from None
    finally:
        os.close(descriptor)


def folders_of(path: str) -> list[str]:
    """Return the folders that a path lies in, outermost first."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _safe_names(path: str) -> list[str]:
    names = path.split("/")
    if any(name in ("", ".", "..") or b"\0" in file_names.to_bytes(name) or _is_git(name) for name in names):
        raise ChidoriError(f"the path {wording.path(path)} would lead into .git or out of the folder")
    return names


def _is_git(name: str) -> bool:
    return _GIT.fullmatch(_INVISIBLE.sub("", name)) is not None
