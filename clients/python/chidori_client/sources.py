"""An agent's source: its entry file and the local modules that it imports.

Imports are found by reading the code, not by running it. Run as a module, this writes a file's source to
stdout, so that an agent can be read by the interpreter that will run it.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from chidori_client.errors import InvalidCall
from chidori_proto.v1.common_pb2 import Source

EXIT_BAD_SOURCE = 65

_MAX_FILE_BYTES = 64 * 2**20


def capture(entry: Path, root: Path) -> Source:
    """A module is local if it is found under `root`, which is where Python looks first."""
    source = Source(entry=entry.relative_to(root).as_posix())
    pending = [entry]
    while pending:
        path = pending.pop()
        name = path.relative_to(root).as_posix()
        if name not in source.files:
            source.files[name] = content = _read(path)
            if path.suffix == ".py":
                pending += _local_imports(path, content, root, is_entry=path == entry)
    return source


def of_module(name: str) -> tuple[Source | None, Path]:
    """The source of a loaded module, if it has a file, and its root."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if not file or not file.endswith(".py"):
        return None, Path.cwd()
    path = Path(file).resolve()
    root = path.parent
    while getattr(module, "__package__", "") and (root / "__init__.py").is_file():
        root = root.parent
    try:
        return capture(path, root), root
    except InvalidCall:  # The file has gone or been broken since it was loaded.
        return None, root


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InvalidCall(f"{path} is over the limit of {_MAX_FILE_BYTES:,} bytes for an agent's source")
        return path.read_bytes()
    except OSError as error:
        raise InvalidCall(f"cannot read {path}: {error.strerror}") from None


def _local_imports(path: Path, content: bytes, root: Path, *, is_entry: bool) -> list[Path]:
    try:
        code = compile(content, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        if not is_entry:
            return []  # It may never be imported. If it is, the run fails with Python's own error.
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InvalidCall(f"{path}{line}: {getattr(error, 'msg', error)}; fix it and run again") from None
    package = path.parent.relative_to(root).parts
    return [file for parts in _imported(code, package) for file in _files_of(parts, root)]


def _imported(code: CodeType, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    # From bytecode, as `modulefinder` does: on Python 3.11.7, `ast.parse` can fail in a threaded program.
    recent: deque[Any] = deque(maxlen=2)
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            level, names = recent
            base = package[: max(0, len(package) + 1 - level)] if level else ()
            module = (*base, *filter(None, instruction.argval.split(".")))
            yield module
            yield from ((*module, name) for name in names or ())  # A name may be a submodule.
        elif instruction.opname != "EXTENDED_ARG":
            recent.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported(constant, package)


def _files_of(parts: tuple[str, ...], root: Path) -> Iterator[Path]:
    for length in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:length])
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file.is_file():
                yield file
                break


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(capture(Path(sys.argv[1]), Path(sys.argv[1]).parent).SerializeToString())
    except InvalidCall as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_BAD_SOURCE)
