"""Where in the agent's own code a call was made."""

import asyncio
import os
import sys
from functools import cache
from types import FrameType

_SDK = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep


def is_sdk_file(filename: str) -> bool:
    return filename.startswith(_SDK) or filename.endswith("standalone/python_runner.py")


class Sites:
    def __init__(self, source_root: str) -> None:
        self.root = os.path.join(source_root, "")
        self._path_of = cache(self._find_path)

    def here(self) -> str:
        frame: FrameType | None = sys._getframe(2)  # Its caller is the SDK.
        while frame:
            if path := self._path_of(frame.f_code.co_filename):
                return f"{path}:{frame.f_lineno}"
            # Above a task's first frame is the event loop, and above that whatever started the loop.
            if frame.f_globals.get("__name__", "").startswith(("asyncio.", "uvloop")):
                break
            frame = frame.f_back
        return ""

    def describe(self, filename: str, line: int) -> str:
        """`path:line`, or nothing if the file is not the agent's."""
        path = self._path_of(filename)
        return f"{path}:{line}" if path else ""

    def _find_path(self, filename: str) -> str:
        full = os.path.realpath(filename)
        is_own = full.startswith(self.root) and not filename.startswith(("<", _SDK, _STANDARD_ASYNCIO))
        return full[len(self.root) :] if is_own and "site-packages" not in full else ""
