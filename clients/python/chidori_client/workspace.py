"""The run's own files."""

import builtins
from pathlib import PurePath
from typing import Any

from chidori_client._effects.caller import Caller, Pending


class Workspace:
    """A file tree that is kept in the daemon's store. Paths are relative, and cannot leave it."""

    def read(self, path: str | PurePath, *, binary: bool = False) -> Pending[Any]:
        """Text; or bytes if it was written as bytes, is not UTF-8, or `binary` is set. Raises `FileNotFoundError`."""
        return Caller.here().call("workspace.read", {"path": path, "binary": binary or None})

    def write(self, path: str | PurePath, content: str | bytes) -> Pending[None]:
        """Create or replace a file. Folders need no making."""
        return Caller.here().call("workspace.write", {"path": path, "content": content})

    def list(self, path: str | PurePath = "") -> Pending[builtins.list[str]]:
        """The paths of all files under a folder, sorted."""
        return Caller.here().call("workspace.list", {"path": path or None})

    def delete(self, path: str | PurePath) -> Pending[bool]:
        """Whether there was such a file."""
        return Caller.here().call("workspace.delete", {"path": path})
