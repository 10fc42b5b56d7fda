"""What each run held when it ended. The store, its backups and its mirror are all compared with this archive."""

import threading
import time
from dataclasses import dataclass

import grpc

from chaos.agents.documents import fingerprint
from chidori_client.tooling import is_daemon_lost
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_TIMEOUT_S = 30


@dataclass(frozen=True)
class Ended:
    ended_at_ms: int
    contents: frozenset


@dataclass(frozen=True)
class Expected:
    """The runs that a store must hold, with their contents, and the runs that it must not hold."""

    present: dict
    absent: frozenset

    def until(self, later):
        """Return what holds for a copy that was made at some moment between this and a later expectation."""
        return Expected({run_id: run for run_id, run in self.present.items() if run_id in later.present}, self.absent)

    def differences(self, channel):
        """Yield the id of each run that differs in the daemon on this channel, with a description of the difference."""
        for run_id in (*self.present, *self.absent):
            try:
                contents = contents_of(*patiently(read, channel, run_id))
            except grpc.RpcError as error:
                if run_id in self.present or error.code() is not grpc.StatusCode.NOT_FOUND:
                    yield run_id, f"cannot be read: {error.details()}"
                continue
            if run_id in self.absent:
                yield run_id, "is there, though it was deleted"
            elif lost := self.present[run_id].contents - contents:  # A branch that had paused may have added more.
                yield run_id, f"lacks {len(lost)} of the values that it ended with"


class Archive:
    """Tracks ended and deleted runs, for any thread. If a deletion was never confirmed, either outcome is allowed."""

    def __init__(self):
        self._lock = threading.Lock()
        self._present, self._unconfirmed, self._deleted = {}, set(), set()

    def add(self, found, records):
        with self._lock:
            self._present[found.run.id] = Ended(found.run.updated_at_ms, contents_of(found, records))

    def deletable(self):
        with self._lock:
            return sorted({*self._present, *self._unconfirmed})

    def deleting(self, *, run_id="", before_ms=0):
        """Note that this run, or every run that ended before this time, may be deleted from now on."""
        with self._lock:
            for each, run in list(self._present.items()):
                if each == run_id or run.ended_at_ms < before_ms:
                    del self._present[each]
                    self._unconfirmed.add(each)

    def deleted(self, run_ids):
        """Note a confirmed deletion. Return the runs among these that nobody asked to delete."""
        with self._lock:
            unasked = set(run_ids) - self._unconfirmed - self._deleted
            self._unconfirmed -= set(run_ids)
            self._deleted |= set(run_ids)
            return unasked

    def expected(self):
        with self._lock:
            return Expected(dict(self._present), frozenset(self._deleted))


def patiently(action, *args):
    """Repeat a request whose daemon was lost. On a busy machine, a standby may take over with no fault in force."""
    deadline = time.monotonic() + _TIMEOUT_S
    while True:
        try:
            return action(*args)
        except grpc.RpcError as error:
            if not is_daemon_lost(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def read(channel, run_id):
    """Return a run and its records."""
    found = RunsStub(channel).Get(runs_pb2.GetRequest(run_id=run_id), timeout=_TIMEOUT_S)
    return found, HistoryStub(channel).Records(history_pb2.RecordsRequest(run_id=run_id), timeout=_TIMEOUT_S).records


def contents_of(found, records):
    values = [found.input, found.output, *(record.result for record in records if record.result)]
    return frozenset({found.run.status, *(fingerprint(value.decode()) for value in values)})
