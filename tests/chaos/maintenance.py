"""An operator's deletes, prunes, backups and checks of the store.

Each job has a thread of its own, so jobs overlap with each other and with faults.
About half of the requests are cancelled partway, as by Ctrl-C.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count, islice
from random import Random

import grpc

from chaos import archive
from chaos.agents.documents import document
from chaos.checker import DAMAGED, FULL, LOST, STUCK, UNSOUND
from chidori_proto.v1 import admin_pb2, runs_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

# How often each job is drawn.
JOBS = {"delete": 4, "prune": 2, "delete_and_reuse": 4, "back_up": 3, "check": 1}

_BROKEN_BY = {grpc.StatusCode.DATA_LOSS: DAMAGED, grpc.StatusCode.DEADLINE_EXCEEDED: STUCK}
_TIMEOUT_S = 60
_A_YEAR_MS = 365 * 86_400_000


class Maintenance:
    """Runs maintenance jobs in the background, and tells the archive what they may have deleted."""

    def __init__(self, machine, person, checker):
        self.counts = defaultdict(Counter)  # by request, then by how it ended
        self.backups = []  # each whole backup's file, and what it must hold
        self._folder, self._person, self._archive, self._checker = machine.project, person, person.archive, checker
        self._channel = machine.channel()
        self._admin, self._runs = AdminStub(self._channel), RunsStub(self._channel)
        self._pool, self._jobs = ThreadPoolExecutor(64), []
        self._numbers = count()
        # A prune names an age and not a time. If a frozen daemon reads the request late, it deletes younger runs too.
        self._lateness_ms = machine.lateness_s * 1000
        self._storing_since_ms = {}  # by the id of each run that `_store_run` is still creating
        self._stopping = threading.Event()

    def start(self, job, seed, **options):
        self._jobs.append(future := self._pool.submit(getattr(self, job), Random(seed), **options))
        return future

    def is_idle(self):
        """Return whether all jobs have ended. If one ended with an error, raise it."""
        for job in [job for job in self._jobs if job.done()]:
            self._jobs.remove(job)
            job.result()
        return not self._jobs

    def stop(self):
        self._stopping.set()
        self._channel.close()
        self._pool.shutdown()

    def delete(self, random, run_id="", cancels=0.5):
        if run_id := run_id or random.choice(self._archive.deletable() or [""]):
            self._archive.deleting(run_id=run_id)
            self._remove("delete", admin_pb2.PruneRequest(run_id=run_id), random, cancels)

    def prune(self, random, cancels=0.5):
        """Prune by an age that keeps every run whose end is not in the archive yet."""
        now_ms = time.time() * 1000
        busy_since_ms = min([now_ms, *self._person.planned_at_ms.values(), *self._storing_since_ms.values()])
        before_ms = busy_since_ms - random.uniform(0, 30_000)
        self._archive.deleting(before_ms=before_ms)
        request = admin_pb2.PruneRequest(older_than_ms=round(now_ms - before_ms + self._lateness_ms))
        self._remove("prune", request, random, cancels)

    def delete_and_reuse(self, random):
        """Delete the only run that has a document, and at once store it again and prune, in either order."""
        text = document(f"own {random.random()}")
        self.delete(random, self._store_run(text), cancels=0.9)
        request = admin_pb2.PruneRequest(older_than_ms=_A_YEAR_MS)
        if random.random() < 0.5:
            run_id = self._store_run(text)
            self._remove("prune", request, random, cancels=0.2)
        else:
            pruning = self._pool.submit(self._remove, "prune", request, Random(random.random()), cancels=0.2)
            time.sleep(random.uniform(0, 0.05))
            run_id = self._store_run(text)
            pruning.result()
        with suppress(grpc.RpcError):
            self._checked("read", archive.read, self._channel, run_id)

    def back_up(self, random, cancels=0.5):
        """Make one backup, sometimes amid several others that are thrown away."""
        for _ in range(random.choice([0, 0, 1, 8])):
            self._pool.submit(
                self._stream, "backup", self._admin.Backup, admin_pb2.BackupRequest(), Random(random.random())
            )
        before = self._archive.expected()
        if pieces := self._stream("backup", self._admin.Backup, admin_pb2.BackupRequest(), random, cancels):
            file = self._folder / f"{next(self._numbers)}.backup"
            file.write_bytes(b"".join(piece.data for piece in pieces))
            self.backups.append((file, before.until(self._archive.expected())))

    def check(self, random, cancels=0.5):
        for progress in self._stream("fsck", self._admin.Check, admin_pb2.CheckRequest(), random, cancels) or ():
            if progress.problem:
                self._checker.broke(UNSOUND, progress.run_id or "daemon", f"fsck: {progress.problem}")

    def compact(self, random):
        """Compact a shared store, which needs no restart."""
        try:
            self._checked("compact", partial(self._admin.Compact, timeout=2 * _TIMEOUT_S), admin_pb2.CompactRequest())
            self.counts["compact"]["finished"] += 1
        except grpc.RpcError:
            self.counts["compact"]["failed"] += 1

    def _store_run(self, text):
        """Make a finished run that has this text as its input, and return its id. No worker serves its agent."""
        run_id = f"stored{next(self._numbers)}"
        self._storing_since_ms[run_id] = time.time() * 1000
        start = runs_pb2.StartRequest(id=run_id, agent="nobody", queue=True, input=json.dumps(text).encode())
        self._retry("start", partial(self._runs.Start, timeout=_TIMEOUT_S), start)
        self._retry("cancel", partial(self._runs.Cancel, timeout=_TIMEOUT_S), runs_pb2.CancelRequest(run_id=run_id))
        found, records = self._retry("read", archive.read, self._channel, run_id)
        if found.input != start.input:
            self._checker.broke(LOST, run_id, "its input is not the one that it was given")
        self._archive.add(found, records)
        del self._storing_since_ms[run_id]
        return run_id

    def _remove(self, name, request, random, cancels):
        said = self._stream(name, self._admin.Prune, request, random, cancels) or ()
        deleted = [run_id for progress in said for run_id in progress.deleted if not run_id.startswith("backtest")]
        self._checker.counts["deleted"] += len(deleted)
        for run_id in self._archive.deleted(deleted):
            self._checker.broke(LOST, run_id, f"a {name} took it, and was not asked to")

    def _stream(self, name, method, request, random, cancels=0.5):
        """Return all of the responses, or None if the request was cancelled or failed."""
        must_finish = not cancels and name in ("backup", "fsck")  # These requests are made while no fault is in force.

        def send():
            call = method(request, timeout=_TIMEOUT_S)
            return list(_cancelled(call, random) if random.random() < cancels else call)

        try:
            responses = self._checked(name, partial(archive.patiently, send) if must_finish else send)
        except grpc.RpcError as error:
            self.counts[name]["cancelled" if error.code() is grpc.StatusCode.CANCELLED else "failed"] += 1
            if must_finish:
                self._checker.broke(UNSOUND, "daemon", f"{name}: {error.details()}")
            if name in ("delete", "prune") and "disk is full" in error.details():
                self._checker.broke(FULL, "daemon", f"a {name} was refused: {error.details()}")
            return None
        self.counts[name]["finished"] += 1
        return responses

    def _retry(self, name, action, *args):
        while True:
            with suppress(grpc.RpcError):
                return self._checked(name, action, *args)
            if self._stopping.wait(0.1):
                raise InterruptedError

    def _checked(self, name, action, *args):
        """Call the action. If it raises an error that no fault explains, report a broken promise too."""
        try:
            return action(*args)
        except grpc.RpcError as error:
            if promise := _BROKEN_BY.get(error.code()):
                self._checker.broke(promise, "daemon", f"{name}: {error.details()}")
            raise


def _cancelled(call, random):
    """Yield a call's responses, and cancel it: soon after it is sent, or soon after its work has visibly begun."""
    if random.random() < 0.5:
        yield from islice(call, 1)
        delay_s = random.uniform(0, 0.01)
    else:
        delay_s = 10 ** random.uniform(-3, -0.5)  # Each order of magnitude is as likely as the next.
    threading.Timer(delay_s, call.cancel).start()
    yield from call
