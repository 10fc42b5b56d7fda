"""A scripted developer, who runs an unchanged program with `chidorictl exec`, and drills and backtests that run."""

import json
import shutil
import threading
import time
from itertools import count

from chaos import archive
from chaos.checker import GAVE_UP
from chaos.machine import AGENTS
from chidori_proto.v1 import runs_pb2 as pb

PROGRAM = "program.sh"

_CALLS = {f"{kind}-{turn}": kind for turn in (1, 2, 3) for kind in ("prompt", "get", "post")}
_EXAMINE_EVERY = 2  # One run in this many is drilled and backtested.
_PAUSE_S = 0.5
_TIMEOUT_S = 300


class _Stopped(Exception):
    pass


class Developer(threading.Thread):
    """Works on one run at a time. Each command is repeated until it gives a result. The person decides any doubt."""

    def __init__(self, machine, person):
        super().__init__(daemon=True)
        self.error = None
        self._machine, self._person = machine, person
        self._env = machine.env | {"CHIDORI_ADDR": machine.address, "CHIDORI_ISOLATE": "1"}
        self._env["CHIDORI_POLICY"] = str(machine.write("program.toml", machine.site.rule))
        self._busy = threading.Lock()
        self._stopping = threading.Event()

    @property
    def is_idle(self):
        return not self._busy.locked()

    def run(self):
        try:
            numbers = count()
            while True:
                self._pause()
                with self._busy:
                    if self._person.is_starting_runs:
                        number = next(numbers)
                        self._work(f"x{number}", examines=number % _EXAMINE_EVERY == 0)
        except _Stopped:
            pass
        except Exception as error:
            self.error = error

    def stop(self):
        self._stopping.set()

    def _work(self, run_id, examines):
        events, person = self._machine.events, self._person
        folder = self._machine.project.with_name(run_id)
        folder.mkdir()
        shutil.copy(AGENTS / PROGRAM, folder)
        person.planned_at_ms[run_id] = time.time() * 1000  # No prune may take the run from now on.
        events.write("planned", run_id, calls=_CALLS)
        start = ("--id", run_id, "--label", f"suite={run_id}", "--detach", "--no-stdin")
        self._result(folder, "exec", *start, "--json", "--", "sh", PROGRAM, run_id, self._machine.site.url)
        while not (ended := person.attempt(self._ended, run_id)):
            self._pause()
        found, records = ended
        printed = json.loads(found.output or '""')
        events.write("printed", run_id, text=printed, error=found.run.failure.message)
        if examines and found.run.status == pb.STATUS_COMPLETED:
            # A drill that a fault cuts short has an error, and no verdict.
            while (drill := self._result(folder, "drill", ".", run_id, "--repeats", "1", "--json"))["error"]:
                self._pause()
            events.write("drilled", run_id, faults=drill["faults"])
            with (folder / PROGRAM).open("a") as program:
                program.write("ask review\n")
            case = self._result(folder, "backtest", ".", "--label", f"suite={run_id}", "--json")
            events.write("backtested", run_id, case=case)
        person.archive.add(found, records)
        del person.planned_at_ms[run_id]
        shutil.rmtree(folder)

    def _ended(self, run_id):
        found, records = archive.read(self._person.channel, run_id)
        if found.run.status == pb.STATUS_FAILED and GAVE_UP in found.run.failure.message:
            self._person.retry(run_id)
        elif found.run.status in (pb.STATUS_COMPLETED, pb.STATUS_FAILED, pb.STATUS_DIVERGED):
            return found, records
        return None

    def _result(self, folder, *args):
        """Run a command until it prints an object, and return that."""
        while True:
            done = self._machine.commands.run(list(args), folder, self._env, _TIMEOUT_S)
            if done.stdout:
                return json.loads(done.stdout)
            self._machine.events.write("refused", folder.name, command=args[0], said=done.stderr)
            self._pause()

    def _pause(self):
        if self._stopping.wait(_PAUSE_S):
            raise _Stopped
