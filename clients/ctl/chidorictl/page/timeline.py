"""Builds the rows of a page's timeline: each call under its parent, with crashes among them, on one time axis."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

from chidori_common.views import wording
from chidori_common.views.shapes import Json
from chidori_proto.v1.history_pb2 import Record
from chidori_proto.v1.runs_pb2 import GetResponse
from chidorictl.page.conversations import Conversations
from chidorictl.page.texts import Texts

_WAITS = frozenset({"input", "sleep", "timeout", "wait_signal", "wait_run", "actors.join"})
_LONG_GAP_MS = 10_000
_GAPS_SHARE = 0.1  # The width of all gaps together, as a share of the time that is drawn to scale.


def call(record: Record, texts: Texts, conversations: Conversations) -> Json:
    is_prompt, is_charged = record.function == "prompt", record.HasField("usage")
    row = {
        "seq": record.seq,
        "parent": record.parent_seq,
        "function": record.function,
        "label": wording.cut(record.label, 100),
        "child": record.child_label,
        "child_id": record.child_id,
        "state": record.state,
        "at": record.began_at_ms,
        "ms": record.duration_ms,
        "took": record.duration_ms and wording.duration(record.duration_ms),
        "site": record.site,
        "key": record.key,
        "model": record.model,
        "tokens": is_charged and wording.tokens(record.usage),
        "cost": is_charged and wording.call_cost(record),
        "marks": list(_marks(record)),
        "args": conversations.add(record) if is_prompt else texts.value(record.args),
        "result": record.state == "completed" and not is_prompt and texts.value(record.result),
        "error": texts.add(f"{wording.error(record.failure)}\n{record.failure.traceback}".strip()),
        "changed": wording.changed_files(record.changed_files, 10),
        "partial": texts.add(record.partial_text),
        "attempts": [texts.add(f"{each.error}\n{each.partial_text}".strip()) for each in record.earlier_attempts],
    }
    return {name: value for name, value in row.items() if value}


def _marks(record: Record) -> Iterator[tuple[str, str]]:
    """Yield a call's badges, each as a tone and a few words."""
    if record.approved_by:
        yield "good", f"approved by {record.approved_by}"
    if record.state == "failed":
        yield "bad", "denied" if record.failure.type == "chidori.Denied" else "failed"
    elif record.state == "cancelled" and record.function == "timeout":
        yield "plain", "not reached"
    elif record.state != "completed":
        yield "warn", record.state.replace("_", " ")
    elif record.function == "input" and not record.warning:
        yield "good", f"answered {wording.cut(record.result_excerpt, 24)}"
    remarks = (
        ("warn", record.earlier_attempts and f"attempt {len(record.earlier_attempts) + 1}"),
        ("warn", record.may_have_happened and "may have happened"),
        ("warn", wording.cut(record.warning, 200)),
        ("plain", record.copy_of and f"copied from seq {record.copy_of}"),
        ("plain", record.reused_seq and f"reused from seq {record.reused_seq}"),
        ("plain", record.set_aside and "set aside"),
    )
    yield from ((tone, str(words)) for tone, words in remarks if words)


def crashes(found: GetResponse) -> list[Json]:
    child = {"child_id": found.run.id, "child": found.run.parent.label} if found.run.HasField("parent") else {}
    return [{"crash": lease.epoch, "at": lease.at_ms, **child} for lease in found.leases if lease.after_crash]


def arrange(calls: list[Json], crashed: list[Json]) -> Json:
    rows = list(_nested(calls))
    for crash in crashed:
        _insert(crash, rows)
    if not rows:
        return {"rows": [], "gaps": [], "span": ""}
    parents = {row.get("parent") for row in calls}
    spans = ((row["at"], _end(row) if _is_work(row, parents) else row["at"]) for row in rows)
    first, last = min(row["at"] for row in rows), max(map(_end, rows))
    axis = _Axis([*spans, (last, last)])
    for row in rows:
        row["bar"] = axis.place(row["at"], _end(row))
    gaps = [{"bar": axis.place(start, end), "took": wording.duration(end - start)} for start, end in axis.gaps]
    return {"rows": rows, "gaps": gaps, "span": wording.duration(last - first)}


def _end(row: Json) -> int:
    return int(row["at"] + row.get("ms", 0))


def _is_work(row: Json, parents: set[int | None]) -> bool:
    return "seq" in row and row["seq"] not in parents and row["function"] not in _WAITS


def _nested(calls: list[Json]) -> Iterator[Json]:
    seqs, children = {row["seq"] for row in calls}, defaultdict(list)
    for row in calls:
        parent = row.get("parent", 0)  # In the page of a child, it may be another run's call.
        children[parent if parent in seqs and parent < row["seq"] else 0].append(row)
    stack = [(row, 0) for row in reversed(children[0])]
    while stack:
        row, depth = stack.pop()
        yield row | {"depth": depth}
        stack += ((child, depth + 1) for child in reversed(children[row["seq"]]))


def _insert(crash: Json, rows: list[Json]) -> None:
    """Put a crash before the first call that its run began afterwards, or else after the run's last call."""
    own = [index for index, row in enumerate(rows) if row.get("child_id") == crash.get("child_id")]
    end = own[-1] + 1 if own and "child_id" in crash else len(rows)
    index = next((index for index in own if rows[index]["at"] >= crash["at"]), end)
    rows.insert(index, crash | {"depth": rows[own[0]]["depth"] if own else 0})


class _Axis:
    """Maps times to percentages. Long gaps between work are shortened, or a night's wait would flatten every bar."""

    def __init__(self, work: Iterable[tuple[int, int]]) -> None:
        spans = sorted(work)
        self.gaps: list[tuple[int, int]] = []
        first = reached = spans[0][0]
        for start, end in spans:
            if start - reached > _LONG_GAP_MS:
                self.gaps.append((reached, start))
            reached = max(reached, end)
        to_scale = max(1, reached - first - sum(end - start for start, end in self.gaps))
        self._times, self._offsets = [first], [0.0]
        for start, end in self.gaps:
            before = self._offsets[-1] + start - self._times[-1]
            self._offsets += (before, before + min(end - start, to_scale * _GAPS_SHARE / len(self.gaps)))
            self._times += (start, end)
        self._offsets.append(self._offsets[-1] + reached + 1 - self._times[-1])
        self._times.append(reached + 1)

    def place(self, start: int, end: int) -> tuple[float, float]:
        """Return the left edge and the width of a bar."""
        left = self._percent(start)
        return round(left, 2), round(self._percent(end) - left, 2)

    def _percent(self, at_ms: int) -> float:
        after = bisect_right(self._times, at_ms)
        (start, end), (left, right) = self._times[after - 1 : after + 1], self._offsets[after - 1 : after + 1]
        return 100 * (left + (right - left) * (at_ms - start) / (end - start)) / self._offsets[-1]
