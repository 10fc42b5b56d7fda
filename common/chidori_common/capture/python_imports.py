"""Finds the local modules that a Python file imports.

This module needs only the standard library, because the agent's own interpreter runs it as a script when the code has
syntax that is too new for this one.
"""

import dis
import json
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

Import = tuple[int, list[str]]  # how many leading dots, and the parts of the name


def local_files(path: Path, content: bytes, entry: Path, root: Path, python: str) -> list[Path]:
    """Return the files that `content` may import. Raise `SyntaxError` if it is the entry and does not compile.

    An absolute import is looked for beside the entry, beside the package that holds the entry, and in the root.
    """
    found = _imports_of(content, python)
    if isinstance(found, str):
        if path == entry:
            raise SyntaxError(f"{path}{found}")
        return []  # The broken file may never be imported. If it is, the run fails with Python's own error.
    package = _outermost_package(entry)
    folders = (entry.parent, package.parent, root) if package else (entry.parent, root)
    files = [
        file
        for level, parts in found
        for folder in (path.parents[level - 1 : level] if level else folders)
        for file in _files_of(parts, folder)
    ]
    if any(level for level, _ in found):  # A relative import runs the packages that enclose the file.
        files += [file for folder in path.parents if (file := folder / "__init__.py").is_file()]
    return files


def top_level_names(content: bytes, python: str) -> frozenset[str]:
    """Return the first part of each name that `content` may import absolutely."""
    found = _imports_of(content, python)
    return frozenset() if isinstance(found, str) else frozenset(parts[0] for level, parts in found if not level)


def import_root(entry: Path, python: str = "") -> Path:
    """Return the folder that the entry imports from: its own, or the one above its package if it imports from that."""
    package = _outermost_package(entry)
    if package is None:
        return entry.parent
    try:
        found = _imports_of(entry.read_bytes(), python)
    except OSError:  # `capture` reports this when it reads the file.
        return entry.parent
    # A module beside the entry may have the package's name, and a script's import would find that one.
    is_shadowed = any(_files_of([package.name], entry.parent))
    for level, parts in () if isinstance(found, str) else found:
        if level or (parts[:1] == [package.name] and not is_shadowed):
            return package.parent
    return entry.parent


def _outermost_package(entry: Path) -> Path | None:
    """Return the outermost package that holds the entry.

    Folders without an `__init__.py` may lie between the two, as `shop/agents/` often does.
    """
    outermost = None
    for folder in entry.parents:
        if not folder.name.isidentifier():
            break
        if (folder / "__init__.py").is_file():
            outermost = folder
        elif outermost:
            break
    return outermost


def _imports_of(content: bytes, python: str) -> list[Import] | str:
    """Scan with this interpreter, and if that fails, with `python`."""
    found = _scan(content)
    if isinstance(found, str) and python and python != sys.executable:
        with suppress(OSError, subprocess.SubprocessError):  # The agent's interpreter may know newer syntax.
            argv = [python, "-I", "-S", __file__]
            found = json.loads(subprocess.run(argv, input=content, capture_output=True, timeout=10, check=True).stdout)
    return found


def _scan(content: bytes) -> list[Import] | str:
    """Return the code's imports, or a description of its syntax error."""
    try:
        return list(_imports(compile(content, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        return f"{line}: {getattr(error, 'msg', error)}"


def _imports(code: CodeType) -> Iterator[Import]:
    # This reads bytecode, as `modulefinder` does, because `ast.parse` can fail in a threaded program on Python 3.11.7.
    recent: deque[Any] = deque(maxlen=2)
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            level, names = recent
            module = list(filter(None, instruction.argval.split(".")))
            yield level, module
            yield from ((level, [*module, name]) for name in names or ())  # A name may be a submodule.
        elif instruction.opname != "EXTENDED_ARG":
            recent.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)


def _files_of(parts: list[str], folder: Path) -> Iterator[Path]:
    """Yield the files under `folder` that importing a dotted name runs, enclosing packages first."""
    for length in range(1, len(parts) + 1):
        stem = folder.joinpath(*parts[:length])
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file.is_file():
                yield file
                break


if __name__ == "__main__":
    json.dump(_scan(sys.stdin.buffer.read()), sys.stdout)
