"""Implements the fixtures of the pytest plugin: records agents, and replays or drills them against their recordings."""

import asyncio
import hashlib
import os
import re
import secrets
import sys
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
from chidori_client._files import recordings, sources
from chidori_client._net.scratch import ScratchDaemon
from chidori_client._runtime.driver import Main
from chidori_client.client import Client
from chidori_client.sync import wait_for
from chidori_common.capture import BadSource
from chidori_common.views import drills
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.drills_pb2 import DrillRequest
from chidori_proto.v1.drills_pb2_grpc import DrillsStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_RECORD_HINT = "record it with: pytest --chidori-record"


@dataclass(frozen=True, slots=True)
class ReplayEnvironment:
    """The private daemon that a whole test session shares. It has providers' keys only while recording."""

    client: Client
    runs: RunsStub
    drills: DrillsStub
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
                yield ReplayEnvironment(client, RunsStub(channel), DrillsStub(channel), recording)
            finally:
                wait_for(client.close())


class _Recordings:
    """The recordings of one test. Each call of a fixture within the test has its own."""

    def __init__(self, environment: ReplayEnvironment, folder: Path, test: str) -> None:
        name = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:80]
        # Two tests whose names differ only in what a path cannot hold must not share a recording.
        suffix = "" if name == test else f"-{hashlib.sha256(test.encode()).hexdigest()[:6]}"
        self._environment = environment
        self._path = folder / (name.rstrip("-") + suffix)
        self._uses = 0

    def _next_folder(self, given: str | Path | None) -> Path:
        self._uses += 1
        return Path(given or (self._path if self._uses == 1 else f"{self._path}-{self._uses}"))

    def _import(self, input: Any, folder: Path) -> str:
        """Store a recording in the private daemon, and return its run's id there."""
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
        return run_id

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
                        raise errors.ChidoriError(f"the agent asks {wait.prompt!r}; pass answers=[...]")

        running = asyncio.ensure_future(self._environment.client.run(main, input, **(options | {"id": run_id})))
        answering = asyncio.ensure_future(answer())
        try:
            await asyncio.wait([running, answering], return_when=asyncio.FIRST_COMPLETED)
            return (answering if answering.done() else running).result()
        finally:
            running.cancel()
            answering.cancel()


class Replayer(_Recordings):
    """The value of the `chidori_replay` fixture."""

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
        folder = self._next_folder(recording)
        try:
            if self._environment.recording:
                return self._record(main, input, folder, options, answers)
            return wait_for(self._environment.client.replay(main, self._import(input, folder)))
        except errors.Diverged as error:
            # The message starts with "run ID", and that id exists only in the private daemon.
            without_id = str(error).partition(" ")[2].partition(" ")[2]
            problem = f"{without_id}\nif that is meant, {_RECORD_HINT}"
        except grpc.RpcError as error:
            problem = str(error.details())
        return _fail(f"{folder}: {problem}")


class Driller(_Recordings):
    """The value of the `chidori_drill` fixture."""

    def __init__(self, environment: ReplayEnvironment, folder: Path, test: str) -> None:
        super().__init__(environment, folder, test)
        self._path = self._path.with_name(f"{self._path.name}-drill")  # The test may use `chidori_replay` too.

    def __call__(
        self,
        agent: Main | str | Path,
        input: Any = None,
        *,
        recording: str | Path | None = None,
        answers: Sequence[str] = (),
        sample: int = 0,
        seed: int = 0,
        repeats: int = 0,
        skip: Sequence[str] = (),
        **options: Unpack[RunOptions],
    ) -> dict[str, Any]:
        """Drill an agent, and return what `chidorictl drill --json` prints. With `--chidori-record`, record it first.

        The test fails if a crash at any position would lead to a divergence.

        Args:
            agent: A function at the top level of a module, or the file of an agent in any language. A file is never
                recorded, so it needs a `recording`.
            recording: The folder of any fixture, to use instead of the test's own.
            answers: As for `chidori_replay`, and so are `options`.
            sample: As the flag of `chidorictl drill`, and so are `seed`, `repeats` and `skip`. 0 is the default.
        """
        __tracebackhide__ = True
        if recording is None and not callable(agent):
            _fail(f"to drill the file {agent}, pass recording=, with a folder that `chidorictl export` has written")
        folder = self._next_folder(recording)
        request = DrillRequest(sample=sample, seed=seed, repeats=repeats, skip=skip)
        try:
            source, root = sources.to_launch(agent if callable(agent) else Path(agent))
            if self._environment.recording and callable(agent):
                self._record(agent, input, folder, options, answers)
            launch = pb.Launch(source_root=str(root), working_folder=os.getcwd(), python=sys.executable)
            request.replay.CopyFrom(pb.ReplayRequest(run_id=self._import(input, folder), source=source, launch=launch))
            response = self._environment.drills.Drill(request)
        except BadSource as error:
            problem = str(error)
        except grpc.RpcError as error:
            problem = f"{folder}: {error.details()}"
        else:
            report = f"{drills.headline(str(folder), response)}\n\n{drills.details(response)}".strip()
            if not (response.error or response.faults):
                print(report)  # `pytest -rP` shows what was left out.
                return drills.as_json(folder.name, response)
            problem = report
        return _fail(problem)


def _canonical(data: bytes) -> bytes:
    return orjson.dumps(details.detach(orjson.loads(data))[0], option=orjson.OPT_SORT_KEYS)


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
