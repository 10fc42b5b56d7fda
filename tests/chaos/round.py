"""A round: faults one after another, each on runs in flight, and now and then a lull in which every run must end."""

import json
import time
from collections import Counter, defaultdict
from random import Random

from chaos import faults
from chaos.checker import LOST, STUCK, UNSOUND, Checker
from chaos.machine import Machine
from chaos.person import Person, status_of
from chidori_proto.v1 import runs_pb2

# A restart may well free a run that is stuck, so that must be looked for between faults too.
_LULL_EVERY = 50
_PATIENCE_S = 60
_TICK_S = 0.02


class _Over(Exception):
    pass


class Round:
    def __init__(self, root, *, count, seed, kinds=faults.WEIGHTS, daemon_argv=("chidorid",), stop_at=None):
        """`stop_at` is a promise: the round ends as soon as that is broken."""
        self.random, self.checker = Random(seed), Checker()
        self.struck = defaultdict(Counter)  # by kind of fault
        # Every kind once, and then by weight.
        self._plan = self.random.sample(list(kinds), len(kinds))
        self._plan = [*self._plan, *self.random.choices(list(kinds), list(kinds.values()), k=count)][:count]
        self.machine = Machine(root, megabytes=32 + count // 8, daemon_argv=daemon_argv)
        self.person = Person(self.machine, Random(seed))
        self._stop_at = stop_at
        self._in_force = {}  # each fault, with its kind and its victim

    def play(self, progress=lambda done: None):
        """Returns the violations."""
        try:
            self.machine.keep_up()
            self.person.start()
            for done, kind in enumerate(self._plan, 1):
                self._strike(kind)
                if done % _LULL_EVERY == 0 or done == len(self._plan):
                    self._lull()
                    progress(done)
            self._audit()
        except _Over:
            pass
        finally:
            self.person.stop()
            self.machine.close()
            self.machine.ledger.close()
        return self.checker.violations

    def agents(self):
        """The pids of those that are in a run."""
        passes = self.machine.ledger.passes
        for by in [by for by, each in passes.items() if not self.machine.owns(each.pid)]:
            del passes[by]
        return sorted({each.pid for each in passes.values()})

    def _strike(self, kind):
        self.person.is_starting_runs = True
        ledger, due = self.machine.ledger, self.checker.counts["did"] + self.random.randint(1, 4)
        victim = self.random.choice(self._wait(lambda: self.checker.counts["did"] >= due and self._victims()))
        hit = [each for each in ledger.passes.values() if kind not in faults.OF_ONE_AGENT or each.pid == victim]
        self.struck[kind.__name__].update(faults=1, runs=len(hit), calls=sum(len(each.open_calls) for each in hit))
        fault = kind(self, victim)
        self._in_force[fault] = kind, victim
        self._advance(fault)

    def _victims(self):
        """Agents with a call open, and no fault upon them."""
        if not self.machine.is_serving or any(each not in faults.OF_ONE_AGENT for each, _ in self._in_force.values()):
            return []
        free = set(self.agents()) - {victim for _, victim in self._in_force.values()}
        passes = self.machine.ledger.passes.values()
        return sorted({each.pid for each in passes if each.open_calls and each.pid in free})

    def _lull(self):
        self.person.is_starting_runs = self.person.is_done = False
        self._wait(lambda: self.person.is_done and not self._in_force)

    def _wait(self, condition):
        progress, deadline = None, 0
        while True:
            self._tick()
            if result := condition():
                return result
            if progress != (progress := (self.checker.counts["did"], len(self.person.ends))):
                deadline = time.monotonic() + _PATIENCE_S
            if time.monotonic() > deadline:
                self._report_stuck()
                raise _Over
            time.sleep(_TICK_S)

    def _tick(self):
        for fault in list(self._in_force):
            self._advance(fault)
        self.machine.keep_up()
        self.checker.take(self.machine.ledger.read())
        if self.person.error:
            raise self.person.error
        if any(promise == self._stop_at for promise, _ in self.checker.violations):
            raise _Over

    def _advance(self, fault):
        if next(fault, fault) is fault:
            del self._in_force[fault]

    def _report_stuck(self):
        for run_id in list(self.person.active) or ["a child"]:
            shown, _ = self.machine.spawn("chidorictl", "show", run_id, "--json").communicate(timeout=_PATIENCE_S)
            facts = {name: json.loads(shown or "{}").get(name) for name in ("status", "reason", "pid", "waits")}
            self.checker.broke(STUCK, run_id, f"no progress in {_PATIENCE_S} s: {facts}")

    def _audit(self):
        for run_id, status in self.person.ends.items():
            if status and (run := self.person.runs.Get(runs_pb2.GetRequest(run_id=run_id)).run).status != status:
                self.checker.broke(LOST, run_id, f"it had ended, and now it is {status_of(run)}")
        fsck = self.machine.spawn("chidorictl", "fsck")
        said = fsck.communicate()
        problems = [*self.machine.crashes, *["fsck: " + "".join(said)] * bool(fsck.returncode)]
        problems += [line for line in self.machine.log().splitlines() if "Traceback" in line]
        for problem in problems:
            self.checker.broke(UNSOUND, "daemon", problem)
