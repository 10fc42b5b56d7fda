"""Collects an agent's source: its entry file, the local files that it imports, and those that its project lists.

Clients capture the agents that they start, and the daemon captures those agents' children. Imports are found by reading
the code, never by running it. Key files are left out. There is one module for each language, and `rules` has the
patterns that the TypeScript SDK shares.
"""

from collections.abc import Mapping
from pathlib import Path

from chidori_common.capture import go_imports, node_imports, python_imports, rules, shell_imports, templates
from chidori_common.capture.errors import BadSource
from chidori_common.capture.key_files import is_key_file, is_key_folder
from chidori_common.capture.project import Project, ignore_rules_around, is_secret_name
from chidori_common.capture.python_imports import import_root
from chidori_proto.v1.common_pb2 import Source

__all__ = ["BadSource", "capture", "ignore_rules_around", "import_root", "is_secret_name", "root_of"]

_MAX_BYTES = 64 * 2**20


def root_of(entry: Path) -> Path:
    """Return the folder that the paths of an entry's source are relative to.

    That is the project's folder, or else the entry's own, unless the entry's Python package or Go module lies higher.
    """
    project = Project.around(entry.parent)
    folder = project.folder if project else entry.parent
    module = go_imports.module_folder(entry) if entry.suffix == ".go" else None
    if entry.suffix == ".py":
        module = import_root(entry)
    return module if module and folder.is_relative_to(module) else folder


def capture(entry: Path, root: Path, python: str = "", edited: Mapping[str, bytes] | None = None) -> Source:
    """Read `entry` and every file under `root` that it needs. Raise `BadSource` if that is not possible.

    `python` is the interpreter that will run the agent, if it is not this one. `edited` gives the contents of some
    files, by their paths from the root, in place of what is on disk.
    """
    edited = edited or {}
    if not entry.is_file() and not edited:
        raise BadSource(f"{entry} is {'a folder' if entry.is_dir() else 'missing'}; give the agent's file")
    source, bytes_left = Source(entry=entry.relative_to(root).as_posix()), _MAX_BYTES
    project = Project.around(entry.parent)
    pending = [*(project.included() if project else ()), *(root / name for name in edited), entry]
    while pending:
        path = pending.pop()
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
        if name and name not in source.files and (path == entry or not _holds_keys(name, path)):
            source.files[name] = content = edited[name] if name in edited else _read(path, bytes_left)
            bytes_left -= len(content)
            pending += _imported_by(path, content, entry, root, python)
            pending += templates.local_files(path, content, entry, root)
    return source


def _holds_keys(name: str, path: Path) -> bool:
    return any(map(is_key_folder, name.split("/"))) or any(map(is_key_file, {path, path.resolve()}))


def _imported_by(path: Path, content: bytes, entry: Path, root: Path, python: str) -> list[Path]:
    if shell_imports.is_script(path, content):
        if path == entry:
            shell_imports.check(path, content)
        return shell_imports.local_files(path, content, entry, root)
    if path.suffix == ".go":
        return go_imports.local_files(path, content, entry, root)
    if path.suffix in rules.CODE_ENDINGS:
        return node_imports.local_files(path, content)
    try:
        return python_imports.local_files(path, content, entry, root, python) if path.suffix == ".py" else []
    except SyntaxError as error:
        raise BadSource(f"{error}; fix it and run again") from None


def _read(path: Path, bytes_left: int) -> bytes:
    try:
        str(path).encode()
        if path.stat().st_size > bytes_left:
            raise BadSource(f"{path} takes the agent's source over the limit of {_MAX_BYTES:,} bytes")
        return path.read_bytes()
    except UnicodeEncodeError:
        raise BadSource(f"the name {str(path)!r} is not UTF-8; rename it") from None
    except OSError as error:
        raise BadSource(f"cannot read {path}: {error.strerror}") from None
