"""Checks the workspace that a new run is given, so that its entries can be put on a disk without leaving the tree."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from chidori_common import file_names
from chidori_journal.errors import Invalid
from chidori_journal.model.facts import HostFolder
from chidori_journal.model.files import SCRATCH, File, Manifest, folders_of, is_internal, normal_path
from chidori_journal.storage.store import StoreReader

_MAX_ENTRIES = 200_000  # Clients send up to 100,000 files, and with them folders and a small `.git`.
_MAX_IGNORED_FOLDERS = 64
_MAX_SYSTEM_PATH_BYTES = 4095
_MAX_NAME_BYTES = 255
_BLOB_ID = re.compile("[0-9a-f]{40}")
_HOST_OBJECTS = ".git/host-objects"


def manifest_of(entries: Sequence[tuple[str, File]], store: StoreReader) -> Manifest:
    """Raise `Invalid` unless every entry is well formed, has its content stored, and lies under folders alone."""
    if len(entries) > _MAX_ENTRIES:
        raise Invalid(f"a workspace starts with {_MAX_ENTRIES:,} files and folders at most; leave some out")
    manifest = Manifest()
    for given_path, file in entries:
        path = _normal_entry_path(given_path)
        if obstacle := _flaw(file) or _obstacle(manifest, path, file):
            raise Invalid(f"the workspace cannot hold {given_path!r}: {obstacle}")
        if not file.is_folder and not (_BLOB_ID.fullmatch(file.blob) and store.has_blob(file.blob)):
            raise Invalid(f"the content of {given_path!r} is not in the store; send it with Upload first")
        if file.kind == "link":
            _require_link_target(given_path, store.blob(file.blob))
        manifest.put(path, file)
    return manifest


def put_recorded(manifest: Manifest, entries: Iterable[tuple[str, File | None]], contents: Mapping[str, bytes]) -> None:
    """Put a fixture's entries into a manifest. Raises `Invalid` unless the tree is safe after each one of them.

    Unlike an upload, these may be anything that a command can leave, such as a file in its /tmp or a very long path.
    """
    for path, file in entries:
        _require_plain_path(path)
        if file and (obstacle := _flaw(file) or _obstacle_to_replacing(manifest, path, file)):
            raise Invalid(f"the workspace cannot hold {path[:200]!r}: {obstacle}")
        if file and file.kind == "link":
            _require_link_target(path, contents[file.blob])
        manifest.put(path, file)


def check_recorded_folder(name: str, path: str) -> None:
    """Raise `Invalid` unless a folder that a fixture names is empty, or is absolute and has only one meaning."""
    if path not in ("", "/"):
        _require_absolute(name, path)


def check_host_folder(folder: HostFolder, manifest: Manifest) -> None:
    """Raise `Invalid` unless each part of the host's folder has a place in the workspace that no link leads to."""
    _require_absolute("path", folder.path)
    if len(folder.ignored_folders) > _MAX_IGNORED_FOLDERS:
        raise Invalid(f"host_folder has more than {_MAX_IGNORED_FOLDERS} ignored folders")
    for path in folder.ignored_folders:
        if not path or normal_path(path) != path or is_internal(path):
            raise Invalid(f"the ignored folder {path!r} must be a plain relative path, outside .git")
        if folder.ignored_folders.count(path) > 1 or set(folders_of(path)).intersection(folder.ignored_folders):
            raise Invalid(f"the ignored folder {path!r} is given twice, or lies in another")
        _require_room(manifest, path)
    if folder.git_objects:
        _require_absolute("git_objects", folder.git_objects)
        _require_room(manifest, _HOST_OBJECTS)


def _normal_entry_path(path: str) -> str:
    """Return the canonical form of a path that may hold escaped bytes. Each name has only one accepted spelling."""
    if "\0" not in path:
        return normal_path(path)
    name = file_names.to_bytes(path)
    if b"\0" in name or file_names.to_text(name) != path:
        raise Invalid(f"in the path {path[:200]!r}, a NUL and two hex digits must stand for a byte that is not UTF-8")
    normal_path(re.sub("\0..", "?", path))  # The limits apply to the name that is put on a disk.
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def _require_plain_path(path: str) -> None:
    relative = path.removeprefix(f"{SCRATCH}/")
    name = file_names.to_bytes(relative)
    has_plain_parts = all(part not in (b"", b".", b"..") and len(part) <= _MAX_NAME_BYTES for part in name.split(b"/"))
    if not (has_plain_parts and _is_system_path(name) and file_names.to_text(name) == relative):
        raise Invalid(f"the path {path[:200]!r} would leave the workspace, or is not one that a file can have")


def _require_link_target(path: str, target: bytes) -> None:
    if not _is_system_path(target):
        raise Invalid(f"the target of the link {path!r} must be 1 to 4,095 bytes long, with no NUL")


def _obstacle_to_replacing(manifest: Manifest, path: str, file: File) -> str:
    """Return why an entry cannot take the place of whichever one is at its path, or an empty string if it can."""
    if not file.is_folder and manifest.has_entries_under(path):
        return "it is a folder that is not empty"
    folder = path.rpartition("/")[0]
    return _obstacle_to_folder(manifest, folder) if folder else ""


def _flaw(file: File) -> str:
    if file.permissions > 0o777:
        return "its mode is over 0777"
    if file.is_folder and (file.blob or file.size):
        return "a folder has no id and no size"
    return ""


def _obstacle(manifest: Manifest, path: str, file: File) -> str:
    if not file.is_folder or not path:
        return manifest.obstacle(path)
    return _obstacle_to_folder(manifest, path)


def _obstacle_to_folder(manifest: Manifest, path: str) -> str:
    return manifest.obstacle(f"{path}/.")  # A folder can be wherever a file could be written into it.


def _require_room(manifest: Manifest, path: str) -> None:
    if obstacle := _obstacle_to_folder(manifest, path):
        raise Invalid(f"the host's folder {path!r} has no place in the workspace: {obstacle}")


def _require_absolute(name: str, path: str) -> None:
    if not re.match("/[^/]", path) or posixpath.normpath(path) != path or not _is_system_path(path.encode()):
        raise Invalid(f"host_folder.{name} must be a resolved absolute path, other than /")


def _is_system_path(path: bytes) -> bool:
    return 0 < len(path) <= _MAX_SYSTEM_PATH_BYTES and b"\0" not in path
