"""Gives a rebuilt exception the frames that its recorded traceback lists, for logs and debuggers to show."""

import re
import sys
from types import FrameType, FunctionType, TracebackType

_BETWEEN_ERRORS = re.compile(
    r"^(?:The above exception was the direct cause of the following exception"
    r"|During handling of the above exception, another exception occurred):$",
    re.MULTILINE,
)
_FRAME = re.compile(r'^  File "([^"\0\n]+)", line (\d{1,9}), in (.+)$', re.MULTILINE)
_NOTE = "It was recorded with this traceback:\n"
_MOST_FRAMES = 200


def attach(error: BaseException, recorded_traceback: str) -> None:
    """Set the `__traceback__` of `error` and of its causes.

    The text has a section for each error of the chain, and the section of the raised error comes last.
    """
    link: BaseException | None = error
    for section in reversed(_BETWEEN_ERRORS.split(recorded_traceback)):
        if link is None or not section:
            return
        if isinstance(link, BaseExceptionGroup):  # A group's section includes those of its members.
            link.add_note(_NOTE + section.strip("\n"))
        for filename, line, function in reversed(_FRAME.findall(section)[-_MOST_FRAMES:]):
            link.__traceback__ = TracebackType(link.__traceback__, _frame(filename, int(line), function), -1, int(line))
        link = link.__cause__ if link.__cause__ is not None or link.__suppress_context__ else link.__context__


def is_own_note(note: object) -> bool:
    return isinstance(note, str) and note.startswith(_NOTE)


def _own_frame() -> FrameType:
    return sys._getframe()


def _frame(filename: str, line: int, function: str) -> FrameType:
    """Make a frame for this place. Python has no constructor for frames, so this runs a renamed `_own_frame`."""
    code = _own_frame.__code__.replace(co_filename=filename, co_firstlineno=line, co_name=function)
    frame: FrameType = FunctionType(code, {"sys": sys})()
    return frame
