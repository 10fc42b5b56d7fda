"""A scripted user, who starts runs, sends signals, answers, approves, resolves and cancels.

A request is repeated until the daemon acknowledges it, and never after. So if the daemon loses an acknowledged request,
no repeat hides the loss.
"""

import json
import secrets
import sys
import threading
import time
from collections import deque
from functools import partial
from itertools import count

import grpc

from chaos import archive
from chaos.agents.documents import fingerprint
from chaos.browser import Browser
from chaos.checker import GAVE_UP
from chaos.event_log import EventLog
from chaos.machine import AGENTS
from chaos.service import SCHEDULE, Conversation, NotYet, Timetable
from chidori_proto.v1 import admin_pb2, common_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_AT_ONCE = 6
_PARTS = ("step", "charge", "upsert", "prompt", "post", "refund", "question", "sleep", "signals", "nested", "read")
_CONVERSATIONS_AT_ONCE = 3
_DOCUMENTS = 12
_TIMEOUT_S = 5
_RULE = '[[rule]]\ntarget = "tool:refund"\ndecision = "ask"\n'


class Person(threading.Thread):
    """Keeps several runs going from a thread of its own, and logs what the daemon says about them."""

    def __init__(self, machine, random):
        super().__init__(daemon=True)
        self.is_starting_runs = True
        self.is_done = False  # True once no more runs are wanted and the daemon has nothing left to do.
        self.error = None
        self.active = {}  # by run: the requests that are yet to be acknowledged
        self.ends = {}
        self.planned_at_ms = {}  # by active run
        self.archive = archive.Archive()
        self._machine, self._random = machine, random
        self._events = EventLog(machine.events.path)
        self.channel = machine.channel()
        self.runs, self.admin = RunsStub(self.channel), AdminStub(self.channel)
        self.browser = Browser(machine, self.admin)
        self._timetable, self._numbers = Timetable(self.channel), count()
        self._accepted = set()
        self._found = {}
        self._stopping = threading.Event()

    def run(self):
        try:
            self.planned_at_ms[SCHEDULE] = time.time() * 1000
            self._timetable.add(self._job("", ["charge"], document=0, agent="job", queue=True))
            while not self._stopping.wait(self._machine.poll_s):
                self._round()
        except Exception as error:
            self.error = error

    def stop(self):
        self._stopping.set()
        self.channel.close()
        if self.is_alive():
            self.join()
        self._events.close()

    def retry(self, run_id):
        self._ask("resume", self.runs.Resume, pb.ResumeRequest(run_id=run_id, retry_failed=True))

    def _round(self):
        is_starting = self.is_starting_runs
        while is_starting and self._count_active("r") < _AT_ONCE:
            self._plan(next(self._numbers))
        while is_starting and self._count_active("c") < _CONVERSATIONS_AT_ONCE:
            self._plan_conversation(f"c{len(self.active) + len(self.ends)}")
        self.attempt(self._follow_schedule)
        for run_id in list(self.active):
            self.attempt(self._send_next_request, run_id)
        waiting = self.attempt(self._waiting)
        for run in waiting or ():
            self.attempt(self._note, run)
            for wait in (wait for wait in run.waits if wait.run_id == run.id):
                self.attempt(self._respond_to, wait)
        self.is_done = not is_starting and not self.active and waiting == [] and self.attempt(self._leases) == []

    def _count_active(self, prefix):
        return sum(run_id.startswith(prefix) for run_id in self.active)

    def _follow_schedule(self):
        for run_id, tick_ms in self._timetable.new_runs():
            self.active[run_id], self.planned_at_ms[run_id] = deque(), tick_ms
            self._accepted.add(run_id)
        self.planned_at_ms[SCHEDULE] = self._timetable.seen_until_ms  # No prune may take the runs of later ticks.

    def _plan_conversation(self, run_id):
        key, ends_by_cancel = self._random.choice("ab"), self._random.random() < 0.5
        conversation = Conversation(self.channel, self._events, run_id, key, ends_by_cancel)
        start = partial(self._ask, "start", self.runs.Start, conversation.start, run_id)
        self.active[run_id] = deque([start, *conversation.requests()])
        self.planned_at_ms[run_id] = time.time() * 1000

    def attempt(self, action, *args):
        """Return the action's result, or None if it should be tried again."""
        try:
            return action(*args)
        except NotYet:
            return None
        except grpc.RpcError as error:
            # Most errors come from a fault, or from a wait that has ended meanwhile. The daemon logs its own bugs.
            if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
                raise
            if error.code() is grpc.StatusCode.DATA_LOSS:
                self._events.write("damaged", "daemon", error=error.details())
            return None

    def _waiting(self):
        runs = self.runs.List(pb.ListRequest(waiting_for_person=True), timeout=_TIMEOUT_S).runs
        return [run for run in runs if run.id != "ballast"]

    def _leases(self):
        return list(self.admin.ListLeases(admin_pb2.ListLeasesRequest(), timeout=_TIMEOUT_S).runs)

    def _plan(self, number):
        # A process costs far more than a call, so most runs are a worker's, and have no children.
        run_id, machine = f"r{number}", self._machine
        parts = [
            *_PARTS,
            "concurrent",
            "concurrent",
            "command",
            "command",
            "write",
            "write",
            *{1: ["branches"], 2: ["actor"]}.get(number % 10, []),
        ]
        if machine.is_wide:  # A cancel frees a request's place in a limit before the site can see that it is closed.
            parts += ["retry"] if number % 10 == 5 else ["retry", "limited"]
        self._random.shuffle(parts)
        # Runs that overlap share a document, which falls out of use and comes back later.
        start = self._job(run_id, parts, document=number // 3 % _DOCUMENTS)
        if number % 10 == 0:
            files = {name: (AGENTS / name).read_bytes() for name in ("job.py", "work.py", "documents.py")}
            start.source.CopyFrom(common_pb2.Source(entry="job.py", files=files))
            folder = str(machine.project)
            start.launch.CopyFrom(pb.Launch(source_root=folder, working_folder=folder, python=sys.executable))
        else:
            start.agent, start.queue = "job", True
        requests = [partial(self._ask, "start", self.runs.Start, start, run_id)]
        if machine.is_wide and number % 10 not in (1, 2):  # A branch that has paused may go on after the stream's end.
            requests.append(partial(self.browser.show, run_id))
        send_signal = self.browser.signal if machine.is_wide and number % 2 else self.runs.Signal
        for index in range(2):
            signal = pb.SignalRequest(
                run_id=run_id, name="update", payload=f'"{run_id} {index}"'.encode(), key=str(index)
            )
            requests += [None] * self._random.randrange(8) + [partial(self._ask, "signal", send_signal, signal)]
        if number % 10 == 5:
            cancel = pb.CancelRequest(run_id=run_id, force=True)
            requests += [None] * self._random.randrange(8) + [partial(self._ask, "cancel", self.runs.Cancel, cancel)]
        self.active[run_id] = deque(requests)
        self.planned_at_ms[run_id] = time.time() * 1000

    def _job(self, run_id, parts, document, **fields):
        site = self._machine.site
        policy = common_pb2.PolicyFile(name="policy.toml", content=(site.rule + _RULE).encode())
        input = json.dumps({"site": site.url, "parts": parts, "document": document}).encode()
        terms = common_pb2.Terms(profile="trusted", policy=policy, isolate=False)
        return pb.StartRequest(id=run_id, input=input, terms=terms, **fields)

    def _ask(self, what, method, request, run_id="", seq=0, occurrence=0):
        method(request, timeout=_TIMEOUT_S)
        self._events.write("acked", run_id or request.run_id, request=what, seq=seq, occurrence=occurrence)
        self._accepted.add(run_id)

    def _send_next_request(self, run_id):
        if run_id in self._accepted and self._has_ended(run_id):
            del self.active[run_id], self.planned_at_ms[run_id]
        elif requests := self.active[run_id]:
            if requests[0]:
                requests[0]()
            requests.popleft()

    def _has_ended(self, run_id):
        try:
            found = self.runs.Get(pb.GetRequest(run_id=run_id), timeout=_TIMEOUT_S)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                raise
            self._events.write("found", run_id, status="missing", has_owner=False, waits=[], reason="")
            self.ends[run_id] = None
            return True
        run = found.run
        if run.status == pb.STATUS_FAILED and GAVE_UP in run.failure.message:
            self.retry(run_id)
            return False
        if run.status not in (pb.STATUS_COMPLETED, pb.STATUS_FAILED, pb.STATUS_CANCELLED):
            self._note(run)
            return False
        self._events.write("reading", run_id)
        found, records = archive.read(self.channel, run_id)
        self._events.write(
            "finished",
            run_id,
            status=status_of(run),
            output=json.loads(found.output or "null"),
            error=run.failure.message,
            records=" ".join(f"{_short(record.result.decode())} {record.failure.message}" for record in records),
        )
        self.archive.add(found, records)
        self.ends[run_id] = run.status
        return True

    def _note(self, run):
        # Until an agent with no sandbox has opened its run, the daemon cannot tell it from a script that has effects.
        if run.stuck.kind == "suspended" and "had no sandbox" in run.stuck.reason and not run.calls:
            self._ask("restart", self.runs.Resume, pb.ResumeRequest(run_id=run.id))
            return
        waits = [(wait.run_id, wait.seq, wait.occurrence, wait.kind) for wait in run.waits]
        found = {"status": status_of(run), "has_owner": run.HasField("owner"), "waits": waits, "reason": run.reason}
        if self._found.get(run.id) != found or any(kind in ("input", "approval") for *_, kind in waits):
            self._found[run.id] = found
            self._events.write("found", run.id, **found)

    def _respond_to(self, wait):
        place = {"run_id": wait.run_id, "seq": wait.seq, "occurrence": wait.occurrence}
        if wait.kind == "input":
            answer = secrets.token_hex(6)
            self._events.write("did", wait.run_id, call=wait.prompt, value=answer)
            self._ask("input", self.runs.Answer, pb.AnswerRequest(**place, answer=answer), **place)
        elif wait.kind == "approval":
            self._events.write("approving", wait.run_id, call=json.loads(wait.details)["args"]["call"])
            self._ask("approval", self.runs.Approve, pb.ApproveRequest(**place), **place)
        elif wait.kind == "doubt":
            self._resolve(place, json.loads(wait.details), wait.since_at_ms)

    def _resolve(self, place, args, since_ms):
        """Resolve a call in doubt as a careful person would: wait for the tool to stop, then see if it took effect."""
        is_http = "body" in args
        events, call = self._events, (place["run_id"], args["body"].split()[1] if is_http else args["call"])
        events.read()
        passes = (events.passes[by] for by in events.askers[call] if by in events.passes)
        if not is_http and any(each.began_at_ms < since_ms and self._machine.owns(each.pid) for each in passes):
            return
        events.read()
        if not events.effects[call]:
            self._ask("retry", self.runs.Resolve, pb.ResolveRequest(**place, retry=True), **place)
            return
        result = f"found {events.effects[call][0]}"
        if is_http:
            result = {"status": 200, "url": args["url"], "body": result}
        self._ask("doubt", self.runs.Resolve, pb.ResolveRequest(**place, result=json.dumps(result).encode()), **place)


def _short(result):
    """Return a result in the form that the event log has, where a large document is replaced by its fingerprint."""
    return fingerprint(json.loads(result)) if len(result) > 50_000 else result


def status_of(run):
    return pb.Status.Name(run.status).removeprefix("STATUS_").lower()
