"""A round applies faults one after another to runs in flight. At intervals it stops, and every run must then end."""

import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from random import Random

import grpc

from chaos import cluster_faults, faults
from chaos.checker import BAD_COPY, LOST, STUCK, UNSOUND, Checker
from chaos.cluster import Cluster
from chaos.developer import Developer
from chaos.machine import Machine
from chaos.maintenance import JOBS, Maintenance
from chaos.person import Person
from chaos.restoring import problems_of_copy
from chidori_proto.v1 import admin_pb2

STORES = {"lmdb": (Machine, faults.WEIGHTS), "postgres": (Cluster, cluster_faults.WEIGHTS)}

# A later fault could restart a stuck run and so hide it. After this many faults, all runs must end without one.
_CHECK_EVERY = 50
_STUCK_AFTER_S = 60
_TICK_S = 0.02
_BACKUPS_RESTORED = 2  # at each check


class _Over(Exception):
    """Ends a round early."""


class Round:
    """One plan of faults and maintenance jobs, drawn from a seed. The timing is not seeded."""

    def __init__(
        self, root, *, count, seed, store="lmdb", is_wide=False, kinds=None, jobs=JOBS, daemon_argv=(), stop_at=None
    ):
        """`stop_at` names one of the checker's promises. The round ends as soon as that promise is broken.

        A round that `is_wide` adds retries, limits, the HTTP API, programs under `exec`, drills and backtests.
        """
        self.random, self.checker = Random(seed), Checker()
        self.struck = defaultdict(Counter)  # by kind of fault
        machine, weights = STORES[store]
        weights = weights | faults.WIDE_WEIGHTS if is_wide else weights
        self._plan, self._jobs = self._draw(kinds or weights, count), self._draw(jobs, count)
        self.machine = machine(root, megabytes=96 + count // 8, daemon_argv=daemon_argv, is_wide=is_wide)
        self.person = Person(self.machine, Random(seed))
        self.maintenance = Maintenance(self.machine, self.person, self.checker)
        self._developer = Developer(self.machine, self.person)
        self._users = [self.person, *([self.person.browser, self._developer] if is_wide else [])]
        self._stop_at = stop_at
        self._in_force = {}  # each fault, with its kind and its victim

    def play(self, progress=lambda done: None):
        """Apply all the faults, and return each broken promise with its details."""
        try:
            self._wait(lambda: self.machine.is_serving)
            if self._jobs:
                self.machine.finish(self.machine.spawn("python", "ballast.py"))
            for user in self._users:
                user.start()
            for done, kind in enumerate(self._plan, 1):
                self._strike(kind)
                if done % _CHECK_EVERY == 0 or done == len(self._plan):
                    self._let_runs_end()
                    self._compare_stores()
                    progress(done)
            self._audit()
        except _Over:
            pass
        finally:
            for fault in self._in_force:
                fault.close()
            self.maintenance.stop()
            for user in reversed(self._users):
                user.stop()
            self.machine.close()
            for user in filter(threading.Thread.is_alive, self._users):
                user.join()
            self.machine.events.close()
        return self.checker.violations

    def agents(self):
        """Return the pids of the live agents that are working on a run."""
        passes = self.machine.events.passes
        live = set(filter(self.machine.owns, {each.pid for each in passes.values()}))
        for by in [by for by, each in passes.items() if each.pid not in live]:
            del passes[by]
        return sorted(live)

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
        events, due = self.machine.events, self.checker.counts["did"] + self.random.randint(1, 4)
        victim = self.random.choice(self._wait(lambda: self.checker.counts["did"] >= due and self._victims()))
        self.machine.audit(self.checker)
        hit = [each for each in events.passes.values() if kind not in faults.OF_ONE_AGENT or each.pid == victim]
        self.struck[kind.__name__].update(faults=1, runs=len(hit), calls=sum(len(each.open_calls) for each in hit))
        fault = kind(self, victim)
        self._in_force[fault] = kind, victim
        self._advance(fault)

    def _victims(self):
        """Return the pids of the agents that have a call open and are not under a fault already."""
        if not self.machine.is_serving or any(each not in faults.OF_ONE_AGENT for each, _ in self._in_force.values()):
            return []
        free = set(self.agents()) - {victim for _, victim in self._in_force.values()}
        passes = self.machine.events.passes.values()
        return sorted({each.pid for each in passes if each.open_calls and each.pid in free})

    def _let_runs_end(self):
        self.person.is_starting_runs = self.person.is_done = False
        self._wait(
            lambda: (
                self._developer.is_idle and self.person.is_done and not self._in_force and self.maintenance.is_idle()
            )
        )

    def _compare_stores(self):
        """Check that the store, its replicas or its mirror, and some of the latest backups hold every ended run."""
        self.maintenance.start("check", self.random.random(), cancels=0)
        self._wait(self.maintenance.is_idle)
        if not self.maintenance.backups:
            self.maintenance.start("back_up", self.random.random(), cancels=0)
        self._wait(lambda: self.maintenance.is_idle() and self._is_mirrored())
        expected, backups = self.person.archive.expected(), self.maintenance.backups
        with self.machine.channel() as channel:
            for run_id, problem in expected.differences(channel):
                self.checker.broke(LOST, run_id, f"it {problem}")
        self._wait(lambda: self.machine.compare_replicas(self.checker))
        self.machine.audit(self.checker)
        if self.machine.mirror:
            self._restore("mirror", expected, "--from", self.machine.mirror)
        for file, in_backup in self.random.sample(backups, min(len(backups), _BACKUPS_RESTORED)):
            self._restore("backup", in_backup, file)
        while backups and not self.checker.violations:
            backups.pop()[0].unlink()
        backups.clear()

    def _restore(self, name, expected, *source):
        for run_id, problem in problems_of_copy(self.machine.commands, expected, *source):
            self.checker.broke(BAD_COPY, run_id, f"in {source[-1]}, it {problem}")
        self.checker.counts.update({f"{name} restored": 1, "runs restored": len(expected.present)})

    def _is_mirrored(self):
        with suppress(grpc.RpcError):
            return not self.person.admin.Status(admin_pb2.StatusRequest(), timeout=5).mirror.lag_commits
        return False

    def _wait(self, condition):
        """Keep the round going until the condition holds. If nothing makes progress, report the stuck runs and end."""
        progress, deadline = None, 0
        while True:
            self._tick()
            if result := condition():
                return result
            if progress != (progress := self.checker.progress):
                deadline = time.monotonic() + _STUCK_AFTER_S
            if time.monotonic() > deadline:
                self._report_stuck()
                raise _Over
            time.sleep(_TICK_S)

    def _tick(self):
        for fault in list(self._in_force):
            self._advance(fault)
        self.machine.keep_up()
        self.checker.take(self.machine.events.read())
        for user in self._users:
            if user.error:
                raise user.error
        if any(promise == self._stop_at for promise, _ in self.checker.violations):
            raise _Over

    def _advance(self, fault):
        if next(fault, fault) is fault:
            del self._in_force[fault]

    def _report_stuck(self):
        for run_id in list(self.person.active) or ["a child, a job, a program or the mirror"]:
            shown, _ = self.machine.spawn("chidorictl", "show", run_id, "--json").communicate(timeout=_STUCK_AFTER_S)
            facts = {name: json.loads(shown or "{}").get(name) for name in ("status", "reason", "pid", "waits")}
            self.checker.broke(STUCK, run_id, f"no progress in {_STUCK_AFTER_S} s: {facts}")

    def _audit(self):
        for problem in self.machine.problems():
            self.checker.broke(UNSOUND, "daemon", problem)
