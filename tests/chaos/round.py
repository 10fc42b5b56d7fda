"""A round: faults one after another, each on runs in flight, and now and then a lull in which every run must end."""

import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from random import Random

import grpc

from chaos import faults
from chaos.checker import BAD_COPY, LOST, STUCK, UNSOUND, Checker
from chaos.machine import Machine
from chaos.maintenance import JOBS, Maintenance
from chaos.person import Person
from chaos.restoring import problems_of_copy
from chidori_proto.v1 import admin_pb2

# A restart may well free a run that is stuck, so that must be looked for between faults too.
_LULL_EVERY = 50
_PATIENCE_S = 60
_TICK_S = 0.02
_BACKUPS_RESTORED = 2  # in each lull


class _Over(Exception):
    pass


class Round:
    def __init__(self, root, *, count, seed, kinds=faults.WEIGHTS, jobs=JOBS, daemon_argv=("chidorid",), stop_at=None):
        """`stop_at` is a promise: the round ends as soon as that is broken."""
        self.random, self.checker = Random(seed), Checker()
        self.struck = defaultdict(Counter)  # by kind of fault
        self._plan, self._jobs = self._draw(kinds, count), self._draw(jobs, count)
        self.machine = Machine(root, megabytes=96 + count // 8, daemon_argv=daemon_argv)
        self.person = Person(self.machine, Random(seed))
        self.maintenance = Maintenance(self.machine, self.person, self.checker)
        self._stop_at = stop_at
        self._in_force = {}  # each fault, with its kind and its victim

    def play(self, progress=lambda done: None):
        """Returns the violations."""
        try:
            self._wait(lambda: self.machine.is_serving)
            if self._jobs:
                self.machine.finish(self.machine.spawn("python", "ballast.py"))
            self.person.start()
            for done, kind in enumerate(self._plan, 1):
                self._strike(kind)
                if done % _LULL_EVERY == 0 or done == len(self._plan):
                    self._lull()
                    self._compare_stores()
                    progress(done)
            self._audit()
        except _Over:
            pass
        finally:
            self.maintenance.stop()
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

    def _draw(self, weights, count):
        """Draw every kind once, and then by weight."""
        if not weights:
            return []
        first = self.random.sample(list(weights), len(weights))
        return [*first, *self.random.choices(list(weights), list(weights.values()), k=count)][:count]

    def _strike(self, kind):
        self.person.is_starting_runs = True
        if self._jobs:  # A job starts just before each fault, so that the fault may land in the middle of it.
            self._wait(self._victims)
            self.maintenance.start(self._jobs.pop(0), self.random.random())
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
        self._wait(lambda: self.person.is_done and not self._in_force and self.maintenance.is_idle())

    def _compare_stores(self):
        """Hold the store, the mirror and some of the latest backups to the runs that have ended."""
        self.maintenance.start("check", self.random.random(), cancels=0)
        self._wait(self.maintenance.is_idle)
        if not self.maintenance.backups:
            self.maintenance.start("back_up", self.random.random(), cancels=0)
        self._wait(lambda: self.maintenance.is_idle() and self._is_mirrored())
        expected, backups = self.person.archive.expected(), self.maintenance.backups
        with self.machine.channel() as channel:
            for run_id, problem in expected.differences(channel):
                self.checker.broke(LOST, run_id, f"it {problem}")
        self._restore("mirror", expected, "--from", self.machine.mirror)
        for file, in_backup in self.random.sample(backups, min(len(backups), _BACKUPS_RESTORED)):
            self._restore("backup", in_backup, file)
        while backups and not self.checker.violations:
            backups.pop()[0].unlink()
        backups.clear()

    def _restore(self, name, expected, *source):
        for run_id, problem in problems_of_copy(expected, *source):
            self.checker.broke(BAD_COPY, run_id, f"in {source[-1]}, it {problem}")
        self.checker.counts.update({f"{name} restored": 1, "runs restored": len(expected.present)})

    def _is_mirrored(self):
        with suppress(grpc.RpcError):
            return not self.person.admin.Status(admin_pb2.StatusRequest(), timeout=5).mirror.lag_commits
        return False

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
        for run_id in list(self.person.active) or ["a child, a job or the mirror"]:
            shown, _ = self.machine.spawn("chidorictl", "show", run_id, "--json").communicate(timeout=_PATIENCE_S)
            facts = {name: json.loads(shown or "{}").get(name) for name in ("status", "reason", "pid", "waits")}
            self.checker.broke(STUCK, run_id, f"no progress in {_PATIENCE_S} s: {facts}")

    def _audit(self):
        tracebacks = [line for line in self.machine.log().splitlines() if "Traceback" in line]
        for problem in (*self.machine.crashes, *tracebacks):
            self.checker.broke(UNSOUND, "daemon", problem)
