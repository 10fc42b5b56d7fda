"""Implements the `chidori_replay` fixture: records agents, and replays them against their recordings."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Unpack

import grpc
import orjson
import pytest

from chidori_client import errors
from chidori_client._codec import details, values
from chidori_client._control.requests import RunOptions
from chidori_client._files import recordings
from chidori_client._net.scratch import ScratchDaemon
from chidori_client._runtime.driver import Main
from chidori_client.client import Client
from chidori_client.sync import wait_for
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_RECORD_HINT = "record it with: pytest --chidori-record"


@dataclass(frozen=True, slots=True)
class ReplayEnvironment:
    """The private daemon that a whole test session shares. It has providers' keys only while recording."""

    client: Client
    runs: RunsStub
    recording: bool

    @staticmethod
    @contextmanager
    def open(*, recording: bool) -> Iterator["ReplayEnvironment"]:
        with (
            ScratchDaemon(with_keys=recording) as daemon,
            daemon.channel() as channel,
        ):
            client = Client._for_daemon(daemon)
            try:
                yield ReplayEnvironment(client, RunsStub(channel), recording)
            finally:
                wait_for(client.close())


class Replayer:
    """The value of the `chidori_replay` fixture. Each call of it within a test has a recording of its own."""

    def __init__(self, environment: ReplayEnvironment, folder: Path, test: str) -> None:
        name = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:80]
        # Two tests whose names differ only in what a path cannot hold must not share a recording.
        suffix = "" if name == test else f"-{hashlib.sha256(test.encode()).hexdigest()[:6]}"
        self._environment = environment
        self._path = folder / (name.rstrip("-") + suffix)
        self._uses = 0

    def __call__(
        self,
        main: Main,
        input: Any = None,
        *,
        recording: str | Path | None = None,
        answers: Sequence[str] = (),
        **options: Unpack[RunOptions],
    ) -> Any:
        """Replay `main` against the test's recording and return its output. With `--chidori-record`, record it.

        The test fails if there is no recording, or if the agent or its input differs from it.

        Args:
            recording: The folder of any fixture, to use instead of the test's own.
            answers: The answers to the agent's questions, in order. They are used only when recording.
            options: The options of `Client.run`. They are used only when recording.
        """
        __tracebackhide__ = True
        self._uses += 1
        default = self._path if self._uses == 1 else f"{self._path}-{self._uses}"
        folder = Path(recording or default)
        try:
            if self._environment.recording:
                return self._record(main, input, folder, options, answers)
            return self._replay(main, input, folder)
        except errors.Diverged as error:
            # The message starts with "run ID", and that id exists only in the private daemon.
            without_id = str(error).partition(" ")[2].partition(" ")[2]
            problem = f"{without_id}\nif that is meant, {_RECORD_HINT}"
        except grpc.RpcError as error:
            problem = str(error.details())
        return _fail(f"{folder}: {problem}")

    def _replay(self, main: Main, input: Any, folder: Path) -> Any:
        __tracebackhide__ = True
        if not folder.is_dir():
            _fail(f"there is no recording at {folder}; {_RECORD_HINT}")
        try:
            pieces = recordings.read(folder)
        except errors.ChidoriError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        run_id = recordings.store(self._environment.runs, pieces, secrets.token_hex(6)).run.id
        recorded = self._environment.runs.Get(pb.GetRequest(run_id=run_id)).input
        if input is not None and _canonical(values.encode(input, "input")) != _canonical(recorded):
            _fail(f"{folder} was recorded with other input; {_RECORD_HINT}")
        return wait_for(self._environment.client.replay(main, run_id))

    def _record(self, main: Main, input: Any, folder: Path, options: RunOptions, answers: Sequence[str]) -> Any:
        run_id, runs = secrets.token_hex(6), self._environment.runs
        try:
            return wait_for(self._run_with_answers(main, input, run_id, options, list(answers)))
        finally:
            if runs.Get(pb.GetRequest(run_id=run_id)).run.status in (pb.STATUS_COMPLETED, pb.STATUS_FAILED):
                recordings.export(runs, run_id, folder)

    async def _run_with_answers(
        self, main: Main, input: Any, run_id: str, options: RunOptions, answers: list[str]
    ) -> Any:
        runs = self._environment.runs

        async def answer() -> NoReturn:
            while True:
                await asyncio.sleep(0.02)
                waiting = runs.List(pb.ListRequest(waiting_for_person=True)).runs
                for wait in (wait for run in waiting if run.id == run_id for wait in run.waits if wait.kind == "input"):
                    if answers:
                        runs.Answer(
                            pb.AnswerRequest(
                                run_id=run_id, seq=wait.seq, occurrence=wait.occurrence, answer=answers.pop(0)
                            )
                        )
                    elif not wait.deadline_at_ms:
                        runs.Cancel(pb.CancelRequest(run_id=run_id))
                        raise errors.ChidoriError(f"the agent asks {wait.prompt!r}; pass chidori_replay answers=[...]")

        running = asyncio.ensure_future(self._environment.client.run(main, input, **(options | {"id": run_id})))
        answering = asyncio.ensure_future(answer())
        try:
            await asyncio.wait([running, answering], return_when=asyncio.FIRST_COMPLETED)
            return (answering if answering.done() else running).result()
        finally:
            running.cancel()
            answering.cancel()


def _canonical(data: bytes) -> bytes:
    return orjson.dumps(details.detach(orjson.loads(data))[0], option=orjson.OPT_SORT_KEYS)


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
