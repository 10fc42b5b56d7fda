"""Where in the agent's own code a call was made."""

import os
import sys
from types import FrameType

_SDK = os.path.dirname(__file__) + os.sep


def is_sdk_file(filename: str) -> bool:
    return filename.startswith(_SDK) or filename.endswith("standalone/python_runner.py")


class Sites:
    def __init__(self, source_root: str) -> None:
        self.root = os.path.join(source_root, "")
        self._paths: dict[str, str] = {}

    def here(self) -> str:
        frame: FrameType | None = sys._getframe(1)
        # Above a task's first frame is the event loop, and above that whatever started the loop.
        while frame and not frame.f_globals.get("__name__", "").startswith(("asyncio.", "uvloop")):
            if site := self.describe(frame.f_code.co_filename, frame.f_lineno):
                return site
            frame = frame.f_back
        return ""

    def describe(self, filename: str, line: int) -> str:
        """`path:line`, or nothing if the file is not the agent's."""
        path = self._paths.get(filename)
        if path is None:
            full = os.path.realpath(filename)
            is_own = full.startswith(self.root) and not filename.startswith(("<", _SDK))
            path = self._paths[filename] = full[len(self.root) :] if is_own and "site-packages" not in full else ""
        return f"{path}:{line}" if path else ""
