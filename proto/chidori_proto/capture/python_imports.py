"""The local modules that a Python file imports.

It needs only the standard library, so that another interpreter can run it as a script.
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
    """Python looks beside the entry first, and then in the root."""
    found = _scan(content)
    if isinstance(found, str) and python and python != sys.executable:
        with suppress(OSError, subprocess.SubprocessError):  # It may know newer syntax.
            argv = [python, "-I", "-S", __file__]
            found = json.loads(subprocess.run(argv, input=content, capture_output=True, timeout=10, check=True).stdout)
    if isinstance(found, str):
        if path == entry:
            raise SyntaxError(f"{path}{found}")
        return []  # It may never be imported. If it is, the run fails with Python's own error.
    return [
        file
        for level, parts in found
        for folder in (path.parents[level - 1 : level] if level else (entry.parent, root))
        for file in _files_of(parts, folder)
    ]


def _scan(content: bytes) -> list[Import] | str:
    """The imports, or what is wrong with the code."""
    try:
        return list(_imports(compile(content, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        return f"{line}: {getattr(error, 'msg', error)}"


def _imports(code: CodeType) -> Iterator[Import]:
    # From bytecode, as `modulefinder` does: on Python 3.11.7, `ast.parse` can fail in a threaded program.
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
    for length in range(1, len(parts) + 1):
        stem = folder.joinpath(*parts[:length])
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file.is_file():
                yield file
                break


if __name__ == "__main__":
    json.dump(_scan(sys.stdin.buffer.read()), sys.stdout)
