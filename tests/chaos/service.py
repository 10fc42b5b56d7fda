"""The part of the workload that a service has: conversations in a queue, which are upgraded midway, and a schedule."""

import json
from datetime import UTC, datetime
from functools import partial

from chaos.archive import patiently
from chidori_proto.v1 import deploys_pb2, schedules_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.deploys_pb2_grpc import DeploysStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidori_proto.v1.schedules_pb2_grpc import SchedulesStub

QUEUE = "queues.chat = { concurrency = 1, per_key = 1 }"
SCHEDULE = "tick"

_TURNS = 5
_UPGRADE_AFTER = 2
_TICK_S = 5
_TIMEOUT_S = 5
_WAIT_FOR_REPLY_MS = 20


class NotYet(Exception):
    """The daemon has not carried out a request, which should be repeated."""


class Conversation:
    """The requests of one customer. Each may be repeated until it returns."""

    def __init__(self, channel, events, run_id, key, ends_by_cancel):
        self.start = pb.StartRequest(
            id=run_id, agent="chat", queue=True, version="v1", input=b"[]", queue_name="chat", key=key
        )
        self._runs, self._deploys = RunsStub(channel), DeploysStub(channel)
        self._events, self._id, self._key = events, run_id, key
        self._ends_by_cancel = ends_by_cancel

    def requests(self):
        turns = [partial(self._say, turn) for turn in range(_TURNS)]
        turns.insert(_UPGRADE_AFTER, self._upgrade)
        return [*turns, partial(self._say, 0), self._leave]  # The first message is sent again, with the same key.

    def _say(self, turn):
        text = json.dumps(f"turn{turn}").encode()
        ask = pb.AskRequest(run_id=self._id, name="say", payload=text, key=str(turn), timeout_ms=_WAIT_FOR_REPLY_MS)
        history = json.loads(self._runs.Ask(ask, timeout=_TIMEOUT_S).reply)
        self._events.write("replied", self._id, key=self._key, turn=turn, history=history)

    def _upgrade(self):
        done = self._deploys.Upgrade(deploys_pb2.UpgradeRequest(run_id=self._id, version="v2"), timeout=_TIMEOUT_S)
        if done.refusal and not done.HasField("divergence"):
            raise NotYet
        self._events.write("upgraded", self._id, version=done.run.version, refusal=done.refusal)

    def _leave(self):
        self._events.write("leaving", self._id, key=self._key)
        if self._ends_by_cancel:
            self._runs.Cancel(pb.CancelRequest(run_id=self._id), timeout=_TIMEOUT_S)
        else:
            self._runs.Signal(pb.SignalRequest(run_id=self._id, name="leave", key="leave"), timeout=_TIMEOUT_S)


class Timetable:
    """A schedule on which every tick must have a run. Add it before the first fault."""

    def __init__(self, channel):
        self._schedules = SchedulesStub(channel)
        self.seen_until_ms = 0

    def add(self, start):
        spec = schedules_pb2.ScheduleSpec(
            name=SCHEDULE, cron=f"*/{_TICK_S} * * * * *", overlap="OVERLAP_ALLOW", missed="MISSED_ALL"
        )
        request = schedules_pb2.AddScheduleRequest(spec=spec, start=start)
        added = patiently(partial(self._schedules.AddSchedule, timeout=60), request)
        self.seen_until_ms = added.schedule.done_until_ms

    def new_runs(self):
        """Return the id and the time of each run that must exist, for the ticks that the daemon has newly passed."""
        (schedule,) = self._schedules.ListSchedules(schedules_pb2.ListSchedulesRequest(), timeout=_TIMEOUT_S).schedules
        seconds = range(self.seen_until_ms // 1000 + 1, schedule.done_until_ms // 1000 + 1)
        self.seen_until_ms = schedule.done_until_ms
        ticks = (second for second in seconds if second % _TICK_S == 0)
        return [(f"{SCHEDULE}-{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}", tick * 1000) for tick in ticks]
