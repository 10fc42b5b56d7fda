"""Lets the person at the terminal answer a run's questions and approvals."""

import os
import select
import sys
import termios
from collections.abc import Callable

import grpc

from chidori_client._console.terminal import printable, say, user
from chidori_common.views.waits import details_of
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2 import Wait
from chidori_proto.v1.runs_pb2_grpc import RunsStub


def is_askable(wait: Wait) -> bool:
    """Return whether `resolve` can put this wait to a person."""
    return wait.kind in ("input", "approval")


def resolve(runs: RunsStub, run_id: str, wait: Wait) -> bool:
    """Ask the person, and send their answer to the daemon. Return False if input ended with the wait still open."""

    question = _fetch(runs, run_id, wait)
    if question is None:
        return True
    if wait.kind == "approval":
        prompt = f"{wait.prompt}\nAllow it once, always for {wait.target} in this run, or not?"
        question = Wait(prompt=prompt, details=question.details, choices=["once", "always", "no"])
    answer = _ask(question, lambda: _fetch(runs, run_id, wait) is not None)
    if answer is None:
        return _fetch(runs, run_id, wait) is None
    try:
        if wait.kind == "approval":
            deny, always = answer == "no", answer == "always"
            runs.Approve(
                pb.ApproveRequest(
                    run_id=run_id,
                    seq=wait.seq,
                    occurrence=wait.occurrence,
                    since_at_ms=wait.since_at_ms,
                    by=user(),
                    deny=deny,
                    always=always,
                )
            )
        else:
            runs.Answer(
                pb.AnswerRequest(
                    run_id=run_id, seq=wait.seq, occurrence=wait.occurrence, since_at_ms=wait.since_at_ms, answer=answer
                )
            )
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.FAILED_PRECONDITION:
            raise
        say("that was resolved meanwhile")
    return True


def confirm(runs: RunsStub, run_id: str, wait: Wait, question: str) -> bool:
    """Show a wait with its full details, and ask `question` about it. Return False if the wait ends meanwhile."""

    def is_open() -> bool:
        return _fetch(runs, run_id, wait) is not None

    shown = Wait(prompt=f"seq {wait.seq}: {wait.prompt}\n{question}", details=details_of(wait), choices=["yes", "no"])
    return _ask(shown, is_open) == "yes" and is_open()


def _fetch(runs: RunsStub, run_id: str, wait: Wait) -> Wait | None:
    """Return the wait with its full details, which only `Get` provides, or None if the wait has ended."""
    waits = runs.Get(pb.GetRequest(run_id=run_id)).run.waits
    wanted = (wait.seq, wait.kind, wait.since_at_ms)
    return next((each for each in waits if (each.seq, each.kind, each.since_at_ms) == wanted), None)


def _ask(wait: Wait, is_open: Callable[[], bool]) -> str | None:
    """Return the person's answer, or None if input ends or the wait is resolved elsewhere."""
    if wait.details:
        print(f"\n{printable(wait.details)}\n", file=sys.stderr)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question must not be taken for its answer.
    choices = f" [{'/'.join(wait.choices)}]" if wait.choices else ""
    default = f" (default: {wait.default_answer})" if wait.HasField("default_answer") else ""
    while True:
        print(printable(f"{wait.prompt}{choices}{default} "), end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if not is_open():
                print(file=sys.stderr)
                return None
        line = os.read(sys.stdin.fileno(), 2**16).decode(errors="replace")  # A terminal returns one line for each read.
        if not line.endswith("\n"):
            print(file=sys.stderr)
            return None
        answer = line.strip()
        if answer in wait.choices or (answer and not wait.choices) or (not answer and default):
            return answer
