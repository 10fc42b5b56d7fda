"""A run's workspace: a tree of files whose contents are blobs.

A manifest is the tree at one moment, and is a blob itself. A run starts from a manifest and journals each
change, so a branch costs nothing until it writes, and a write never stores the whole tree again.
"""

import base64
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

import orjson

from chidori_journal.errors import Invalid

_PATH_BYTES = 1024
_NAME_BYTES = 255


# What a run leaves in /tmp is kept in the tree under this path, which no workspace path can be or lie under.
SCRATCH = "/tmp"

# The last two kinds occur only in a git-ignored folder that is not stored. They record that a command has deleted one
# of its entries (a whiteout), or has replaced one of its folders (which makes that opaque). The words are overlayfs's.
Kind = Literal["file", "link", "folder", "whiteout", "opaque"]


@dataclass(frozen=True, slots=True)
class File:
    """One entry of a workspace. The blob holds a file's content or a link's target, and other kinds have none."""

    blob: str
    size: int
    binary: bool = False  # Release 0.1.0 stored whether the file was written as bytes. Nothing uses that now.
    mode: int | None = None  # These are the permission bits. None means 644 for a file, and 755 for a folder.
    modified_ns: int = 0  # With 0, the file gets the time at which it is put on a disk.
    kind: Kind = "file"

    @property
    def is_folder(self) -> bool:
        return self.kind in ("folder", "opaque")

    @property
    def permissions(self) -> int:
        if self.mode is None:
            return 0o755 if self.is_folder else 0o644
        return self.mode


class FileValue(bytes):
    """A file as a JSON value. The journal keeps only the blob's id, so reading a file does not store it again."""

    blob: str
    binary: bool

    @classmethod
    def of(cls, blob: str, content: bytes, *, binary: bool) -> Self:
        """Build the value: a JSON string, or `{"$bytes": base64}` if `binary` is set or the file is not UTF-8."""
        value: object = None
        if not binary:
            with suppress(UnicodeDecodeError):
                value = content.decode()
        made = cls(orjson.dumps({"$bytes": base64.b64encode(content).decode()} if value is None else value))
        made.blob, made.binary = blob, binary
        return made


def normal_path(path: str) -> str:
    """Return the canonical form of a workspace path, which is empty for the root. Raises `Invalid` if it has none."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise Invalid(f"the path {path[:200]!r} would leave the workspace; give a relative one with no '..'")
    if len(path.encode()) > _PATH_BYTES or any(len(part.encode()) > _NAME_BYTES for part in parts):
        raise Invalid(f"a path is over the limit of {_PATH_BYTES:,} bytes, or {_NAME_BYTES} for one name")
    return "/".join(parts)


def is_scratch(path: str) -> bool:
    return path.startswith(SCRATCH)


def is_internal(path: str) -> bool:
    """Whether an entry is git's own or in the scratch folder, and so is left out of lists of a run's files."""
    return path.startswith("/") or "/.git/" in f"/{path}/"


class Manifest:
    """The entries of a workspace at one moment, by path.

    A folder exists if it has an entry of its own, or for as long as any entry lies under it.
    """

    def __init__(self) -> None:
        self.entries: dict[str, File] = {}
        self._folders: Counter[str] = Counter()  # This counts the entries that lie under each folder.

    @classmethod
    def decode(cls, data: bytes) -> Self:
        manifest = cls()
        for path, fields in orjson.loads(data).items():
            manifest.put(path, File(*fields))
        return manifest

    def encode(self) -> bytes:
        return orjson.dumps({path: _fields_of(self.entries[path]) for path in sorted(self.entries)})

    def copy(self) -> Self:
        copied = type(self)()
        copied.entries, copied._folders = self.entries.copy(), self._folders.copy()
        return copied

    def put(self, path: str, file: File | None) -> None:
        """Add or replace an entry, or remove it if `file` is None."""
        existed = self.entries.pop(path, None) is not None
        if change := int(file is not None) - int(existed):
            for folder in folders_of(path):
                self._folders[folder] += change
        if file:
            self.entries[path] = file

    def file(self, path: str) -> File | None:
        """Return the regular file at this path, if there is one."""
        entry = self.entries.get(path)
        return entry if entry and entry.kind == "file" else None

    def is_folder(self, path: str) -> bool:
        entry = self.entries.get(path)
        return not path or self.has_entries_under(path) or (entry is not None and entry.is_folder)

    def has_entries_under(self, folder: str) -> bool:
        return self._folders[folder] > 0

    def obstacle(self, path: str) -> str:
        """Return why no file can be written at this path, or an empty string if one can."""
        if self.is_folder(path):
            return f"{path or '.'} is a folder"
        for folder in folders_of(path):
            if (entry := self.entries.get(folder)) and not entry.is_folder:
                return f"{folder} is a {'link' if entry.kind == 'link' else 'file'}"
        return ""

    def under(self, folder: str) -> list[str]:
        """Return the sorted paths of the regular files at or under `folder`, without the internal ones."""
        inside = (path for path in self.entries if not folder or f"{path}/".startswith(f"{folder}/"))
        return sorted(path for path in inside if self.file(path) and not is_internal(path))


def folders_of(path: str) -> Iterator[str]:
    """Yield the folders that a path lies in, innermost first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _fields_of(file: File) -> tuple[object, ...]:
    # A plain file keeps its three stored fields, so that a manifest of such files has the id that it always had.
    plain = file.blob, file.size, file.binary
    extra = file.mode, file.modified_ns, file.kind
    return plain if extra == (None, 0, "file") else plain + extra
