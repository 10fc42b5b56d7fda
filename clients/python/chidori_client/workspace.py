"""`chidori.workspace`: the run's own files."""

import builtins
from pathlib import PurePath
from typing import Any

from chidori_client._effects.caller import Caller, Pending
from chidori_client.branches import BranchOutcome


class Workspace:
    """A file tree that belongs to the run and is kept in the daemon's store.

    Paths are relative, and cannot lead out of the tree. Every operation is a recorded call.
    """

    def read(self, path: str | PurePath, *, binary: bool = False) -> Pending[Any]:
        """Return a file's content, or raise `FileNotFoundError`.

        The content is text, unless the file is not UTF-8 or `binary` is set.
        """
        return Caller.here().call("workspace.read", {"path": path, "binary": binary or None})

    def write(self, path: str | PurePath, content: str | bytes) -> Pending[None]:
        """Create or replace a file. Its folders need not exist."""
        return Caller.here().call("workspace.write", {"path": path, "content": content})

    def list(self, path: str | PurePath = "") -> Pending[builtins.list[str]]:
        """Return the sorted paths of all files under a folder, by default the whole workspace."""
        return Caller.here().call("workspace.list", {"path": path or None})

    def delete(self, path: str | PurePath) -> Pending[bool]:
        """Delete a file, and return whether it existed."""
        return Caller.here().call("workspace.delete", {"path": path})

    def adopt(self, outcome: BranchOutcome) -> Pending[None]:
        """Replace this run's files with those of one of its branches, given as `chidori.branch` returned it."""
        return Caller.here().call("workspace.adopt", {"branch": outcome.branch_id})
