"""The source of an agent that runs in this process, and of the children that it starts."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from chidori_client._runtime.draft import Draft
from chidori_common.capture import BadSource, capture, root_of
from chidori_proto.v1.common_pb2 import Source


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
        root = root_of(path) if root == path.parent else root
        return capture(path, root), root
    except BadSource:  # The file has gone or been broken since it was loaded.
        return None, root


def portable(path: object) -> object:
    """From the working folder, so that the recorded call is the same in another checkout."""
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    return os.path.relpath(path) if isinstance(path, str) and os.path.isabs(path) else path


def attach(call: Draft, paths: Iterable[object]) -> None:
    """For a daemon that cannot read them. One that is missing is the daemon's to refuse, as replay needs none."""
    for path in {path for path in paths if isinstance(path, str)}:
        with suppress(BadSource, ValueError):
            entry, folder = Path(path).resolve(), Path.cwd()
            source = capture(entry, folder if entry.is_relative_to(folder) else entry.parent)
            call.sources = (call.sources or {}) | {path: source}
