"""One run of a scenario."""

import json
import socket
import sys
import time
from contextlib import suppress

import grpc

from chidori_proto.v1 import common_pb2, history_pb2
from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import with_matches
from support.box import allowing, pid_outside_sandbox, until

_ENDED = (pb.STATUS_COMPLETED, pb.STATUS_FAILED, pb.STATUS_DIVERGED)


class ScenarioRun:
    """Starts a run, and stands in for the person who answers its questions, signals it and retries its tools."""

    def __init__(self, harness, sdk, scenario, run_id):
        self.harness, self.sdk, self.scenario, self.id = harness, sdk, scenario, run_id
        self.folder = harness.box.project / run_id
        self.folder.mkdir()
        self.doubts, self.was_asked = 0, False
        self.write(scenario.program)

    def write(self, program):
        """Replace the program that the agent reads when it starts, which is like editing its code."""
        given = [{key: item for key, item in op.items() if key != "gives"} for op in program]
        (self.folder / "program.json").write_text(self._filled(given))

    def launch(self):
        source, launch = self.harness.agent(self.sdk)
        self._start(source=source, launch=launch)
        return self

    def attach(self, owner_pid):
        """Start the run as an attached one, and return the token of a lease that ends when that process does."""
        self.harness.agent(self.sdk)
        return self._start(agent=self.sdk, attach=self._owner(owner_pid)).token

    def acquire(self, owner_pid):
        return self.harness.runs.Acquire(pb.AcquireRequest(run_id=self.id, owner=self._owner(owner_pid))).token

    def replay(self, sdk, run_id=None, **options):
        source, launch = self.harness.agent(sdk)
        request = pb.ReplayRequest(run_id=run_id or self.id, source=source, launch=launch, **options)
        return self.harness.runs.Replay(request, timeout=60)

    @property
    def state(self):
        return self.harness.runs.Get(pb.GetRequest(run_id=self.id)).run

    def output(self):
        found = self.harness.runs.Get(pb.GetRequest(run_id=self.id))
        assert found.run.status == pb.STATUS_COMPLETED, self._describe()
        return json.loads(found.output)

    def records(self):
        return list(self.harness.history.Records(history_pb2.RecordsRequest(run_id=self.id)).records)

    def effects(self):
        path = self.folder / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, *gates):
        for gate in gates:
            (self.folder / f"open-{gate}").touch()

    def held(self):
        """Return each closed gate that the agent has reached, with the pid that the agent has for itself."""
        reached = {path.name.removeprefix("at-"): path.read_text() for path in self.folder.glob("at-*")}
        return {gate: int(pid) for gate, pid in reached.items() if pid and not (self.folder / f"open-{gate}").exists()}

    def advance(self, timeout=40):
        """Respond to the run's requests until it reaches a closed gate or ends. Return the result of `held`."""
        deadline = time.monotonic() + timeout
        while not (held := self.held()) and (state := self.state).status not in _ENDED:
            assert time.monotonic() < deadline, self._describe()
            for wait in state.waits:
                self._respond_to(wait)
            time.sleep(0.03)
        return held

    def reach(self, gate):
        """Advance the run to this gate, and return the pid of the process that waits there."""
        held = self.advance()
        assert gate in held, self._describe()
        return self.process_at(gate)

    def process_at(self, gate):
        """Return the pid of the process at a closed gate, as the test sees it."""
        pid, state = self.held()[gate], self.state
        return pid_outside_sandbox(state.owner.pid, pid) if state.isolation else pid

    def until_in_doubt(self):
        until(lambda: [wait.kind for wait in self.state.waits] == ["doubt"])

    def finish(self, timeout=40):
        """Advance the run to its end, and check its output and its effects against the scenario."""
        self.advance(timeout)
        output, expected = self.output(), [op.get("gives") for op in self.scenario.program]
        assert output == with_matches(json.loads(self._filled(expected)), output)
        assert not self.was_asked or json.loads(self._ask().reply) == {"by": "ada"}
        self.assert_nothing_repeated()
        return self

    def assert_nothing_repeated(self):
        assert self.effects() == self.scenario.effects
        visits = [visit for visit in self.harness.site.visits if self.id in f"{visit.path} {visit.body}"]
        assert len(visits) == self.scenario.visits

    def _respond_to(self, wait):
        runs = self.harness.runs
        if wait.kind == "input" and not wait.deadline_at_ms:
            runs.Answer(pb.AnswerRequest(run_id=self.id, seq=wait.seq, occurrence=wait.occurrence, answer="yes"))
        elif wait.kind == "signal" and wait.choices == ["ask"]:
            self.was_asked = True
            with suppress(grpc.RpcError):  # The reply is read when the run has ended.
                self._ask(timeout_ms=1)
        elif wait.kind == "signal":
            runs.Signal(pb.SignalRequest(run_id=self.id, name=wait.choices[0], payload=b'{"by": "ada"}'))
        elif wait.kind == "doubt":
            self.doubts += 1
            runs.Resolve(pb.ResolveRequest(run_id=self.id, seq=wait.seq, occurrence=wait.occurrence, retry=True))

    def _ask(self, **options):
        request = pb.AskRequest(run_id=self.id, name="ask", payload=b'{"by": "ada"}', key="only", **options)
        return self.harness.runs.Ask(request, timeout=60)

    def _start(self, **how):
        rules = self.harness.site.rule + allowing("tool:*")
        policy = common_pb2.PolicyFile(name="scenario.toml", content=rules.encode())
        terms = common_pb2.Terms(policy=policy)
        input = json.dumps({"folder": str(self.folder)}).encode()
        return self.harness.runs.Start(pb.StartRequest(id=self.id, input=input, terms=terms, **how))

    def _owner(self, pid):
        folder = str(self.harness.box.project)
        return pb.Owner(host=socket.gethostname(), pid=pid, working_folder=folder, python=sys.executable)

    def _filled(self, value):
        return json.dumps(value).replace("$RUN", self.id).replace("$SITE", self.harness.site.url)

    def _describe(self):
        printed = self.harness.runs.ReadOutput(pb.ReadOutputRequest(run_id=self.id)).data.decode(errors="replace")
        return f"{self.scenario.name}: {self.state}\n{printed}"
