"""Checks the promises of docs/replay.md against the event log, line by line."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from chaos.service import SCHEDULE

LOST = "acknowledged, then lost"
DAMAGED = "a stored value is gone"
PRODUCED_AGAIN = "a recorded result was produced again"
REPEATED = "an unsafe effect was repeated"
ZOMBIE = "a second writer"
INEXACT = "replay was not exact"
UNENFORCED = "a forbidden call ran"
OVER_LIMIT = "the limit of a queue or a provider did not hold"
MISCOUNTED = "a crash changed the count of attempts"
BAD_STREAM = "an event stream had a gap or a repeat"
MISJUDGED = "a drill or a backtest gave the wrong verdict"
UNTRUE = "the status was not true"
STUCK = "a run is stuck"
UNSOUND = "the daemon or its store is unsound"
FULL = "a full disk stopped a start, a prune or a delete"
BAD_COPY = "a backup or the mirror is not whole"
DEPOSED_COMMIT = "a daemon committed without the lease"
DEPOSED_REQUEST = "a daemon sent a request to the provider without the lease"
REPLICAS_DIFFER = "a replica differs from the database"

_UNSAFE = ("unsafe", "gated", "post")
# The daemon gives up on an agent that keeps dying, and the faults do make it die.
GAVE_UP = "made no progress"


@dataclass
class _Call:
    kind: str = ""
    asked_at: dict = field(default_factory=dict)  # by pass
    effects: list = field(default_factory=list)
    seen_at: int = 0
    value: object = None
    is_approved: bool = False
    attempted_at: dict = field(default_factory=dict)  # by the number of the attempt, when it was first made


class Checker:
    """Collects broken promises in `violations`. Each kind of event has a method of the same name, such as `_saw`."""

    def __init__(self):
        self.violations = []
        self.counts = Counter()
        self.progress = 0  # A schedule never stops, so its runs do not count: they would hide that others are stuck.
        self._at = self._reading_at = 0
        self._calls = defaultdict(lambda: defaultdict(_Call))  # by run, then by name
        self._began_at = {}
        self._holder = {}  # For each run, the latest pass known to have been served.
        self._replaced_at = {}  # by pass
        self._order = defaultdict(list)  # For each run, its calls in the order in which their results first came.
        self._place = Counter()  # For each pass, how far along that order it is.
        self._resolved = set()
        self._cancelled_at = {}
        self._outputs = {}
        self._histories = defaultdict(list)  # by conversation
        self._has_key = {}  # For each key of the queue, the conversation that has it.

    def broke(self, promise, run, detail):
        self.violations.append((promise, f"{run}: {detail} (event {self._at})"))

    def take(self, lines):
        for line in lines:
            self._at += 1
            self.counts[line["event"]] += 1
            if line["event"] in ("did", "finished") and not line["run"].startswith(SCHEDULE):
                self.progress += 1
            getattr(self, f"_{line.pop('event')}")(**line)

    def _began(self, run, by, pid, at_ms):
        self._began_at[by] = self._at

    def _ended(self, run, by):
        pass

    def _asked(self, run, by, call, kind):
        self._calls[run][call].kind = kind
        self._calls[run][call].asked_at[by] = self._at

    def _served(self, run, by):
        """Note that a pass got an answer. It began with the lease, so every earlier pass had lost it by then."""
        holder = self._holder.setdefault(run, by)
        if self._began_at[by] > self._began_at[holder]:
            self._holder[run] = by
            self._replaced_at[holder] = self._began_at[by]
            self.counts["takeovers"] += 1

    def _did(self, run, call, value, by=None, key=None):
        known = self._calls[run][call]
        # A step or tool that had started may go on after its lease is lost. What counts is when it was asked for.
        asked_at = known.asked_at[by] if by else self._at
        if 0 < known.seen_at < asked_at:
            self.broke(PRODUCED_AGAIN, run, f"{call} ran after its result was seen")
        if asked_at > self._replaced_at.get(by, asked_at):
            self.broke(ZOMBIE, run, f"pass {by} started {call} after it was replaced")
        if known.effects and known.kind in _UNSAFE:
            self.broke(REPEATED, run, f"{call} ran twice")
        if known.effects and known.effects[0]["key"] != key:
            self.broke(REPEATED, run, f"{call} ran again with another idempotency key")
        after_cancel = known.kind in _UNSAFE and by and asked_at > self._cancelled_at.get(run, asked_at)
        if known.kind == "forbidden" or after_cancel or (known.kind == "gated" and not known.is_approved):
            self.broke(UNENFORCED, run, f"{call} ran with no lease or no approval")
        known.effects.append({"value": value, "by": by, "key": key, "at": self._at})
        self.counts["unsafe effects"] += known.kind in _UNSAFE

    def _saw(self, run, by, call, value):
        self._served(run, by)
        self._passed_on(run, call, value)
        if "." not in call:  # A name with a dot is a nested call, which replay skips once its step has ended.
            order, place = self._order[run], self._place[by]
            self._place[by] += 1
            if place == len(order):
                order.append(call)
            elif order[place] != call:
                self.broke(INEXACT, run, f"pass {by} saw {call} where an earlier one saw {order[place]}")

    def _check_first_sight(self, run, call, known):
        if known.kind == "children":
            for child in known.value:
                self._check_child(child)
        elif known.kind in ("sleep", "nothing"):
            if known.value is not None:
                self.broke(REPEATED, run, f"{call} got {known.value!r}, which was delivered before")
        elif known.kind == "command":
            self.counts["commands"] += 1
            if known.value is not None:
                self.broke(
                    REPEATED, run, f"after {call}, the file did not have each command's line once: {known.value}"
                )
        elif known.kind == "signal":
            if known.value != f"{run} {call.removeprefix('update-')}":
                self.broke(LOST, run, f"{call} got {known.value!r}")
        elif effect := next((e for e in known.effects if known.value in (e["value"], f"found {e['value']}")), None):
            if known.value == effect["value"] and effect["at"] > self._replaced_at.get(effect["by"], effect["at"]):
                self.broke(ZOMBIE, run, f"pass {effect['by']} committed {call} after it was replaced")
        else:
            self.broke(INEXACT, run, f"{call} gave {known.value!r}, which no effect did")

    def _check_child(self, child):
        if child["status"] == "completed":
            self._check_output(child["id"], child["output"])
        elif child["status"] != "paused" and GAVE_UP not in str(child["error"]):
            self.broke(INEXACT, child["id"], f"it ended {child['status']}: {child['error']}")

    def _check_output(self, run, output):
        seen = {call: self._calls[run][call].value for call in self._order[run]}
        if list(output.items()) != list(seen.items()):
            self.broke(LOST, run, f"its output is {output}, but it saw {seen}")

    def _attempted(self, run, by, call, attempt):
        known = self._calls[run][call].attempted_at
        if attempt > 1 and attempt - 1 not in known:
            self.broke(MISCOUNTED, run, f"{call} made attempt {attempt}, and not the one before")
        if known.get(attempt + 1, self._at) < self._began_at[by]:
            self.broke(MISCOUNTED, run, f"{call} went back to attempt {attempt}")
        known.setdefault(attempt, self._at)

    def _admitted(self, run, others):
        if others:
            self.broke(OVER_LIMIT, run, f"its request went to the model while {others} more were open")

    def _followed(self, run, streamed, stored, joins):
        self.counts["rejoins"] += joins - 1
        if missed := [[seq, state] for seq, state in stored if dict(streamed).get(seq) != state]:
            self.broke(BAD_STREAM, run, f"it did not end with {missed}: {streamed}")
        ends = Counter(seq for seq, state in streamed if state == "completed")
        if repeated := [seq for seq, count in ends.items() if count > 1]:
            self.broke(BAD_STREAM, run, f"the calls {repeated} completed more than once: {streamed}")

    def _planned(self, run, calls):
        self._order[run] = list(calls)
        for call, kind in calls.items():
            self._calls[run][call].kind = kind

    def _passed_on(self, run, call, value):
        known = self._calls[run][call]
        if not known.seen_at:
            known.seen_at, known.value = self._at, value
            self._check_first_sight(run, call, known)
        elif value != known.value:
            self.broke(LOST, run, f"{call} gave {known.value!r}, and later {value!r}")

    def _printed(self, run, text, error):
        """A program prints its file, which must have one line for each of its calls."""
        lines = [line.partition(" ") for line in text.splitlines()]
        if error or [call for call, _, _ in lines] != self._order[run]:
            self.broke(INEXACT, run, f"it printed {text!r}: {error}")
            return
        for call, _, value in lines:
            self._passed_on(run, call, value)

    def _refused(self, run, command, said):
        if "Traceback" in said:
            self.broke(UNSOUND, run, f"chidorictl {command} crashed: {said}")

    def _drilled(self, run, faults):
        if faults:
            self.broke(MISJUDGED, run, f"its drill found {faults}")

    def _backtested(self, run, case):
        """The new code makes the same calls, and then one more."""
        is_right = case["verdict"] == "changed" and case["first_change"]["kind"] == "new_call"
        if not is_right and GAVE_UP not in case["reason"]:
            self.broke(MISJUDGED, run, f"its backtest gave {case}")

    def _approving(self, run, call):
        self._calls[run][call].is_approved = True

    def _acked(self, run, request, seq=0, occurrence=0):
        self.counts[f"acked {request}"] += 1
        if request == "cancel":
            self._cancelled_at[run] = self._at
        elif seq:  # A retried call may be in doubt, or need approval, again. That request has a higher occurrence.
            self._resolved.add((run, seq, occurrence, "doubt" if request == "retry" else request))

    def _replied(self, run, key, turn, history):
        known = self._histories[run]
        if (other := self._has_key.setdefault(key, run)) != run:
            self.broke(OVER_LIMIT, run, f"it replied while {other} had its key")
        if turn == len(known):
            known.append(history[-1])
        if history != known[: turn + 1] or history[-1][0] != f"turn{turn}":
            self.broke(LOST, run, f"the reply to turn {turn} is {history}, after {known}")

    def _upgraded(self, run, version, refusal):
        if refusal or version != "v2":
            self.broke(INEXACT, run, f"it is on {version} after its upgrade: {refusal}")

    def _leaving(self, run, key):
        if self._has_key.get(key) == run:
            del self._has_key[key]

    def _found(self, run, status, has_owner, waits, reason):
        if status == "missing" or run in self._cancelled_at or run in self._outputs:
            self.broke(LOST, run, f"it is {status} after its start or its end was acknowledged")
        if status == "diverged":
            self.broke(INEXACT, run, "it diverged")
        if (status == "running" and not has_owner) or (status in ("paused", "sleeping") and not waits):
            self.broke(UNTRUE, run, f"it is {status}, with no owner or nothing to wait for: {reason}")
        for owner, seq, occurrence, kind in waits:
            if (owner, seq, occurrence, kind) in self._resolved:
                self.broke(LOST, owner, f"the {kind} at seq {seq} is open again")

    def _finished(self, run, status, output, error, records):
        self.counts[status] += 1
        self.counts["ticks"] += run.startswith(SCHEDULE)
        self._outputs[run] = output
        if status == "completed" and run not in self._cancelled_at:
            self._check_output(run, output)
        elif status != "cancelled":
            self.broke(LOST if run in self._cancelled_at else INEXACT, run, f"it ended {status}: {error}")
        if status == "cancelled" and run in self._histories and records.count("cleaned") != 1:
            self.broke(LOST, run, f"it was cancelled, and did not clean up once: {records}")
        for member in [member for member in self._calls if member == run or member.startswith(f"{run}-")]:
            for call, known in self._calls[member].items():
                # A branch that had paused may go on while the records are read.
                if known.effects and 0 < known.seen_at < self._reading_at and known.value not in records:
                    self.broke(LOST, member, f"{call} gave {known.value!r}, which the journal lacks")

    def _damaged(self, run, error):
        self.broke(DAMAGED, run, error)

    def _reading(self, run):
        self._reading_at = self._at
