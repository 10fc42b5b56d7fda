"""The Python runner: `python python_runner.py ENTRY ARGUMENTS...`, in the agent's own interpreter.

It runs the daemon's pinned copy of an agent's source as if the files lay where they were recorded. So `__file__` finds
the data files beside them and tracebacks name real paths, while the code is the recorded code, whatever is on disk now.
It needs only the standard library, since a plain script's environment may have no SDK.
"""

import asyncio
import builtins
import errno
import io
import linecache
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn

_PINNED = Path(os.environ["CHIDORI_PINNED_ROOT"])
_ORIGINAL = Path(os.environ["CHIDORI_SOURCE_ROOT"])

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.[\w.]*[ \t]+import\b", re.MULTILINE)


class _Loader(SourceFileLoader):
    """Loads a module from its pinned copy, under the path of the original."""

    @property
    def original(self) -> Path:
        return _ORIGINAL / Path(self.path).relative_to(_PINNED)

    def get_code(self, fullname: str) -> CodeType:
        content, name = Path(self.path).read_bytes(), str(self.original)
        code = compile(content, name, "exec", dont_inherit=True)
        # With no modification time, linecache never looks for the file on disk.
        linecache.cache[name] = (len(content), None, decode_source(content).splitlines(keepends=True), name)
        return code

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = str(self.original)
        if hasattr(module, "__path__"):  # A submodule that was not captured is imported from the disk.
            module.__path__.append(str(self.original.parent))
        exec(self.get_code(module.__name__), vars(module))


def _finder(path: str) -> FileFinder:
    """Find modules with `_Loader` in the pinned folders. As a `sys.path_hooks` entry, it declines by raising."""
    if not Path(path).is_relative_to(_PINNED):
        raise ImportError
    return FileFinder(path, (_Loader, [".py"]))


def _pin_data_files() -> None:
    """Make `open` read the pinned copy of each data file in the source."""
    files = (path for path in _PINNED.rglob("*") if path.suffix != ".py" and path.is_file())
    copies = {str(_ORIGINAL / path.relative_to(_PINNED)): path for path in files}
    # The files in the workspace are part of the run already, and the agent must see its own changes to them.
    workspace = os.environ.get("CHIDORI_WORKSPACE")
    copies = {name: path for name, path in copies.items() if not (workspace and Path(name).is_relative_to(workspace))}
    plain_open = io.open

    def pinned_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not isinstance(file, int) and set(mode) <= set("rbt"):
            file = copies.get(os.fsdecode(os.path.realpath(file)), file)
        return plain_open(file, mode, *args, **kwargs)

    if copies:
        builtins.open = io.open = pinned_open


class _FullDiskWaitingFile(io.FileIO):
    """An output file whose writes wait while the disk is full.

    The agent's output is on the daemon's disk. A `print` that failed there could fail a tool that had already taken
    effect.
    """

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        while left:
            try:
                left = left[super().write(left) :]
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                time.sleep(0.25)
        return len(whole)


def _waiting_on_full_disk(stream: Any) -> io.TextIOWrapper:
    file = _FullDiskWaitingFile(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)


class _SetInGivenOrder(set[Any]):
    """A set that iterates in the order of insertion, for `asyncio.wait` and `as_completed`.

    Their own sets are ordered by memory address, which differs on every resume. This serves a script that has no SDK;
    the SDK installs its own.
    """

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._given = dict.fromkeys(members)
        super().__init__(self._given)

    def __iter__(self) -> Iterator[Any]:
        return iter([each for each in self._given | dict.fromkeys(super().__iter__()) if each in self])

    def add(self, member: Any) -> None:
        self._given[member] = None
        super().add(member)


def _report(failure: Exception) -> None:
    """Fail the run with an error. If the SDK is there, it reports the error, which keeps its type and its site."""

    def fail() -> NoReturn:
        raise failure

    if "CHIDORI_RUN_TOKEN" not in os.environ or not find_spec("chidori_client"):
        raise failure
    import_module("chidori_client").run(fail)


def _import_root(entry: Path) -> Path:
    """Return the folder above the outermost package that holds the entry, or else the source's root."""
    folders = (folder for folder in entry.parents if folder.parent.is_relative_to(_PINNED))
    packages = [folder for folder in folders if (folder / "__init__.py").is_file()]
    return packages[-1].parent if packages else _PINNED


def _enter_package(module: ModuleType, loader: _Loader) -> None:
    """Set the import path, and make an entry that has relative imports a member of its package, as `-m` does."""
    entry = Path(loader.path)
    root = _import_root(entry)
    package = ".".join(entry.parent.relative_to(root).parts)
    is_member = bool(package and _RELATIVE_IMPORT.search(entry.read_bytes()))
    # A script's own folder comes first. For a package member it comes last, so that `shop/json.py` cannot hide `json`.
    folders = [root, _PINNED] if is_member else [entry.parent, root, _PINNED]
    on_disk = [_ORIGINAL / folder.relative_to(_PINNED) for folder in folders]
    sys.path[:1] = map(str, dict.fromkeys(folders + on_disk))  # The pinned copy of anything goes before the disk's.
    if is_member:
        sys.path += [str(entry.parent), str(loader.original.parent)]
        module.__package__, module.__spec__ = package, ModuleSpec(f"{package}.{entry.stem}", loader)


def _run(path: str) -> None:
    loader, module = _Loader("__main__", path), ModuleType("__main__")
    _pin_data_files()
    vars(asyncio.tasks)["set"] = _SetInGivenOrder
    sys.stdout, sys.stderr = _waiting_on_full_disk(sys.stdout), _waiting_on_full_disk(sys.stderr)
    sys.path_hooks.insert(0, _finder)
    _enter_package(module, loader)
    sys.argv[:2] = [str(loader.original)]
    sys.modules["chidori_runner"], sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        loader.exec_module(module)
    except Exception as error:
        if isinstance(error, ImportError) and "attempted relative import" in str(error):
            error.msg += "; put an __init__.py in each folder of the agent's package, or a chidori.toml above them"
        _report(error)
    is_agent = getattr(vars(module).get("run"), "__module__", "") == "chidori_client.entry" and "main" in vars(module)
    if is_agent and "CHIDORI_RUN_TOKEN" in os.environ and not os.fstat(1).st_size:
        _report(RuntimeError(f"{loader.original.name} ended without calling run(main); add that as its last line"))


if __name__ == "__main__":
    _run(sys.argv[1])
