"""Follows a run until it finishes, diverges or is paused."""

import codecs
import queue
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import grpc

from chidori_client.tooling import asking, terminal
from chidori_common.views import advice, shapes, wording
from chidori_proto.v1 import history_pb2, runs_pb2
from chidorictl import installed
from chidorictl.command_output import CommandOutput
from chidorictl.exits import Exit
from chidorictl.program_output import ProgramOutput
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json
from chidorictl.views.report import report_outcome

_OUTPUT_POLL_S = 0.1
_LINE_CHARACTERS = 2**16
# A run that asks a question pauses within this time, unless it has other work. Then its wait is announced.
_BUSY_WAIT_MS = 2000

STOPPED = (
    runs_pb2.STATUS_COMPLETED,
    runs_pb2.STATUS_FAILED,
    runs_pb2.STATUS_CANCELLED,
    runs_pb2.STATUS_DIVERGED,
)


def announce(run_id: str, *, json: bool) -> None:
    """Print the run's id: on stdout, or on stderr if stdout is to hold one JSON object."""
    if json:
        say(f"run {run_id}")
    else:
        show(run_id)


def announce_and_follow(run: runs_pb2.Run, *, is_new: bool, detach: bool, json: bool) -> Exit:
    """Print a run's id and, unless `detach` is set, follow it. Only a new run is shown from its start."""
    if json and detach:
        show_json(shapes.report(remote().get(run.id)))
    elif installed.is_command(run.launch) and not detach:
        say(f"run {run.id}")  # Standard output is the command's alone.
    else:
        announce(run.id, json=json)
    if detach:
        return Exit.SUCCESS
    follower = Follower(run.id) if is_new else Follower.from_now(remote().get(run.id))
    return follower.follow(json=json)


def watch(request: history_pb2.WatchRequest) -> Generator[history_pb2.WatchResponse, None, None]:
    """Yield a run's updates, across restarts of the daemon. An empty one is yielded whenever none comes for a while."""
    while True:
        inbox: queue.SimpleQueue[history_pb2.WatchResponse | grpc.RpcError | None] = queue.SimpleQueue()
        stream = remote().history.Watch(request)
        threading.Thread(target=_pump, args=(stream, inbox), daemon=True).start()
        try:
            while True:
                try:
                    update = inbox.get(timeout=_OUTPUT_POLL_S)
                except queue.Empty:
                    update = history_pb2.WatchResponse()
                if update is None:
                    return
                if isinstance(update, grpc.RpcError):
                    remote().reconnect(update)
                    break
                request.from_position = update.next_position or request.from_position
                yield update
        finally:
            stream.cancel()


def _pump(
    stream: Iterator[history_pb2.WatchResponse],
    inbox: "queue.SimpleQueue[history_pb2.WatchResponse | grpc.RpcError | None]",
) -> None:
    try:
        for update in stream:
            inbox.put(update)
        inbox.put(None)
    except grpc.RpcError as error:
        inbox.put(error)


class Follower:
    """Shows a run's progress and output, and puts its questions to the person at the terminal.

    It outlasts restarts of the daemon. Ctrl-C stops the following, not the run.
    """

    def __init__(self, run_id: str, *, position: int = 1, output_offset: int = 0) -> None:
        self._run_id = run_id
        self._progress = None
        if sys.stderr.isatty():
            from chidorictl.views.progress import Progress  # rich is slow to import.

            self._progress = Progress()
        # Without a terminal only commands are shown, and reporting every call would slow a busy run.
        functions = [] if self._progress else ["exec"]
        self._request = history_pb2.WatchRequest(run_id=run_id, from_position=position, functions=functions, brief=True)
        self._command_output = CommandOutput(run_id, self._progress.say if self._progress else say)
        self._program_output: ProgramOutput | None = None
        self._output_offset = output_offset
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished_line = ""
        self._can_ask = terminal.can_ask()
        self._explained: set[str] = set()

    @staticmethod
    def from_now(found: runs_pb2.GetResponse) -> "Follower":
        """Return a follower that skips the calls and output that the run has so far."""
        return Follower(found.run.id, position=found.next_position, output_offset=remote().output_size(found.run.id))

    def follow(self, *, json: bool) -> Exit:
        """Follow the run until it stops, print its outcome, and return the exit code for it."""
        if not json:
            self._program_output = ProgramOutput(self._run_id, self._progress.say if self._progress else None)
        try:
            while True:
                try:
                    question = self._until_stopped_or_asked()
                    if question:
                        self._can_ask = asking.resolve(remote().runs, self._run_id, question)
                    elif (found := remote().get(self._run_id)).run.status in (
                        *STOPPED,
                        runs_pb2.STATUS_PAUSED,
                    ):
                        is_shown = bool(self._program_output and self._program_output.finish(found))
                        return report_outcome(found, json=json, is_output_shown=is_shown)
                except grpc.RpcError as error:
                    remote().reconnect(error)
        except KeyboardInterrupt:
            say(f"\nthe run goes on: `chidorictl wait {self._run_id}` follows it, `chidorictl cancel` stops it")
            return Exit.INTERRUPTED

    def _until_stopped_or_asked(self) -> runs_pb2.Wait | None:
        if self._progress:
            self._progress.start()
        run = runs_pb2.Run()
        try:
            with closing(watch(self._request)) as stream:
                for update in stream:
                    self._relay_output()
                    self._command_output.update(update)
                    if self._progress:
                        self._progress.update(update)
                    run = update.run if update.HasField("run") else run
                    if self._program_output:
                        self._program_output.update(run)
                    question = next(filter(asking.is_askable, run.waits), None)
                    if question and self._can_ask and run.status not in STOPPED:
                        return question
                    if run.status in (*STOPPED, runs_pb2.STATUS_PAUSED):
                        break
                    self._explain_delay(run)
            return None
        finally:
            self._say_lines(self._unfinished_line)
            self._unfinished_line = ""
            if self._progress:
                self._progress.stop()

    def _explain_delay(self, run: runs_pb2.Run) -> None:
        """Say, once for each reason, why a run that is not paused is making no progress."""
        notes = {}
        if run.status == runs_pb2.STATUS_SLEEPING and not run.owner.pid:
            notes = {f"wait {wait.seq}": f"sleeping: {advice.describe_wait(wait)}" for wait in run.waits}
        elif run.held_by and not run.pause_requested:
            notes = {f"{run.held_by} before lease {run.epoch}": f"waiting: {run.reason}"}
        elif run.status == runs_pb2.STATUS_INTERRUPTED and not run.launched and not run.served:
            notes = {f"lease {run.epoch}": f"interrupted; to go on: {advice.resume_command(run)}"}
        elif run.status == runs_pb2.STATUS_RUNNING:
            notes = {
                f"wait {wait.seq}": f"waiting: {advice.describe_wait(wait)}; {advice.command_for(run, wait)}"
                for wait in advice.waits_for_person(run)
                if wait.kind != "signal" and time.time() * 1000 - wait.since_at_ms > _BUSY_WAIT_MS
            }
        if run.restarts:
            notes[f"restart {run.restarts}"] = f"restart {run.restarts}: {run.restart_reason}"
        if run.HasField("rerun"):
            notes[f"turn {run.rerun.turn} of lease {run.epoch}"] = f"resuming: {wording.rerun(run)}"
        for key in [key for key in notes if key not in self._explained]:
            self._explained.add(key)
            self._say_lines(notes[key])

    def _relay_output(self) -> None:
        with suppress(grpc.RpcError):  # The watch notices a lost daemon.
            for data in remote().output(self._run_id, self._output_offset):
                self._output_offset += len(data)
                lines, _, self._unfinished_line = (self._unfinished_line + self._decoder.decode(data)).rpartition("\n")
                if len(self._unfinished_line) > _LINE_CHARACTERS:
                    lines, self._unfinished_line = f"{lines}\n{self._unfinished_line}".lstrip("\n"), ""
                self._say_lines(lines)

    def _say_lines(self, text: str) -> None:
        if text:
            (self._progress.say if self._progress else say)(text)
