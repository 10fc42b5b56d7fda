"""Reads the source files of an agent that runs in this process, and of the children that it starts."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from chidori_common.capture import BadSource, capture, root_of
from chidori_proto.v1.common_pb2 import Source

_GENERATED_ENTRY = "_chidori_entry.py"


def of_module(name: str) -> tuple[Source | None, Path]:
    """Return the source of a loaded module, or None if it has no readable file, and the source's root folder."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if not file or not file.endswith(".py"):
        return None, Path.cwd()
    path = Path(file).resolve()
    root = path.parent
    while getattr(module, "__package__", "") and (root / "__init__.py").is_file():
        root = root.parent
    try:
        root = root_of(path) if root == path.parent else root
        return capture(path, root), root
    except BadSource:  # The file has gone or been broken since it was loaded.
        return None, root


def to_launch(agent: Callable[..., object] | Path) -> tuple[Source, Path]:
    """Return a source that the daemon can launch, and its root folder. Raises `BadSource` if there is none.

    For a function, the entry is a file that imports and runs it, and that exists only in the source.
    """
    if isinstance(agent, Path):
        root = root_of(agent.resolve())
        return capture(agent.resolve(), root), root
    name, module = getattr(agent, "__qualname__", repr(agent)), sys.modules.get(agent.__module__)
    if getattr(module, name, None) is not agent or not (file := getattr(module, "__file__", None)):
        raise BadSource(f"a new process cannot import {name}; define the agent at the top level of a module")
    path = Path(file).resolve()
    above = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    dotted = ".".join(path.relative_to(above).with_suffix("").parts).removesuffix(".__init__")
    root = project if above.is_relative_to(project := root_of(path)) else above
    entry = above / _GENERATED_ENTRY
    code = f"import chidori_client\nfrom {dotted} import {name}\nchidori_client.run({name})\n"
    return capture(entry, root, edited={entry.relative_to(root).as_posix(): code.encode()}), root


def portable(path: object) -> object:
    """Make an absolute path relative to the working folder, so that a call is the same in another checkout."""
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    return os.path.relpath(path) if isinstance(path, str) and os.path.isabs(path) else path


def of_children(paths: Iterable[object]) -> dict[str, Source]:
    """Read the sources of children, by path, for a daemon that cannot read them itself.

    A file that cannot be read is left out. A replay does not need it, and otherwise the daemon refuses the call.
    """
    found = {}
    for path in {path for path in paths if isinstance(path, str)}:
        with suppress(BadSource, ValueError):
            entry, folder = Path(path).resolve(), Path.cwd()
            found[path] = capture(entry, folder if entry.is_relative_to(folder) else entry.parent)
    return found
