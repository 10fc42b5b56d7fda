"""Finds call sites: the file and line of the agent's own code at which a call was made."""

import asyncio
import os
import sys
from functools import cache
from types import FrameType

_SDK = os.path.dirname(os.path.dirname(__file__)) + os.sep  # the folder of the whole package
_STANDARD_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep


def is_sdk_file(filename: str) -> bool:
    """Return whether a file is the SDK's or the daemon's runner, whose frames would only clutter a traceback."""
    return filename.startswith(_SDK) or filename.endswith("standalone/python_runner.py")


class Sites:
    """Describes places in the code as `path:line`, with the path relative to the root of the agent's source."""

    def __init__(self, source_root: str) -> None:
        self.root = os.path.join(source_root, "")
        self._path_of = cache(self._find_path)

    def here(self) -> str:
        """Return the innermost place on the stack that is in the agent's own code, or "" if there is none."""
        frame: FrameType | None = sys._getframe(2)  # The direct caller is always the SDK.
        while frame:
            if path := self._path_of(frame.f_code.co_filename):
                return f"{path}:{frame.f_lineno}"
            # Stop at the event loop. The frames above it belong to whatever started the loop, not to this task.
            if frame.f_globals.get("__name__", "").startswith(("asyncio.", "uvloop")):
                break
            frame = frame.f_back
        return ""

    def describe(self, filename: str, line: int) -> str:
        """Return `path:line`, or "" if the file is not the agent's."""
        path = self._path_of(filename)
        return f"{path}:{line}" if path else ""

    def _find_path(self, filename: str) -> str:
        full = os.path.realpath(filename)
        is_own = full.startswith(self.root) and not filename.startswith(("<", _SDK, _STANDARD_ASYNCIO))
        return full[len(self.root) :] if is_own and "site-packages" not in full else ""
