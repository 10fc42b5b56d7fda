"""Shows the standard output of a run of `exec`."""

import codecs
import sys
from collections.abc import Callable
from contextlib import suppress

import grpc
import orjson

from chidori_proto.v1 import runs_pb2 as pb
from chidorictl import installed
from chidorictl.remote import remote
from chidorictl.views.output import show, show_content


class ProgramOutput:
    """A terminal gets each line as it comes. A pipe or a file gets the whole once, when the run has ended, since a
    program that starts again after a crash prints everything again.
    """

    def __init__(self, run_id: str, above_progress: Callable[[str], None] | None) -> None:
        """`above_progress` prints a line without disturbing the animation, if there is one."""
        self._run_id = run_id
        self._is_live = sys.stdout.isatty()
        self._show = above_progress or show
        self._epoch = 0
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished_line = ""

    def update(self, run: pb.Run) -> None:
        # Until the new process exists, the output is still that of the last one.
        if not (self._is_live and installed.is_command(run.launch) and run.owner.pid):
            return
        if run.epoch != self._epoch:
            self._epoch, self._offset, self._unfinished_line = run.epoch, 0, ""
        with suppress(grpc.RpcError):  # The watch notices a lost daemon.
            self._show_new_lines()

    def finish(self, found: pb.GetResponse) -> bool:
        """Show what is left of a stopped run's output. Return False if the run's result should be printed as usual."""
        run = found.run
        if not installed.is_command(run.launch) or run.status not in (pb.STATUS_COMPLETED, pb.STATUS_FAILED):
            return False
        if self._is_live and self._epoch == run.epoch:
            self._show_new_lines()
            rest = self._unfinished_line.encode()
        else:
            rest = b"".join(remote().output(self._run_id, stdout=True))
        if run.status == pb.STATUS_COMPLETED and not (rest or self._offset):
            # A run that was imported has no output files, and one that used the SDK has a result of its own.
            result = orjson.loads(found.output or b"null")
            if not isinstance(result, str):
                return False
            rest = result.encode()
        if rest:
            show_content(rest)
        return True

    def _show_new_lines(self) -> None:
        for data in remote().output(self._run_id, self._offset, stdout=True):
            self._offset += len(data)
            lines, newline, self._unfinished_line = (self._unfinished_line + self._decoder.decode(data)).rpartition(
                "\n"
            )
            if newline:
                self._show(lines)
