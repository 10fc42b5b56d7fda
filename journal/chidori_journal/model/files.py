"""A run's workspace: a tree of files whose contents are blobs.

A manifest is the tree at one moment, and is a blob itself. A run starts from a manifest and journals each
change, so a branch costs nothing until it writes, and a write never stores the whole tree again.
"""

import base64
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Self

import orjson

from chidori_journal.errors import Invalid

_PATH_BYTES = 1024
_NAME_BYTES = 255


@dataclass(frozen=True, slots=True)
class File:
    """One file of a workspace."""

    blob: str
    size: int
    binary: bool = False  # The file was written as bytes, and so is read as bytes.


class FileValue(bytes):
    """A file as a JSON value. The journal keeps only the blob's id, so reading a file does not store it again."""

    blob: str
    binary: bool

    @classmethod
    def of(cls, blob: str, content: bytes, *, binary: bool) -> Self:
        """Build the value: a JSON string, or `{"$bytes": base64}` if the file is binary or not UTF-8."""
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


class Manifest:
    """The files of a workspace at one moment. A folder exists for as long as a file lies under it."""

    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self._folders: Counter[str] = Counter()  # how many files lie under each

    @classmethod
    def decode(cls, data: bytes) -> Self:
        manifest = cls()
        for path, fields in orjson.loads(data).items():
            manifest.put(path, File(*fields))
        return manifest

    def encode(self) -> bytes:
        return orjson.dumps({path: astuple(self.files[path]) for path in sorted(self.files)})

    def put(self, path: str, file: File | None) -> None:
        """Add or replace a file, or remove it if `file` is None."""
        existed = self.files.pop(path, None) is not None
        change = int(file is not None) - int(existed)
        self._folders.update(dict.fromkeys(_folders_of(path), change))
        if file:
            self.files[path] = file

    def is_folder(self, path: str) -> bool:
        return not path or self._folders[path] > 0

    def obstacle(self, path: str) -> str:
        """Return why no file can be written at this path, or an empty string if one can."""
        if self.is_folder(path):
            return f"{path or '.'} is a folder"
        return next((f"{folder} is a file" for folder in _folders_of(path) if folder in self.files), "")

    def under(self, folder: str) -> list[str]:
        return sorted(path for path in self.files if not folder or f"{path}/".startswith(f"{folder}/"))


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
