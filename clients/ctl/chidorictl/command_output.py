"""Shows what a run's commands print, while the run is followed."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import grpc
import orjson

from chidori_proto.v1.history_pb2 import RecordsRequest, WatchResponse
from chidorictl.remote import remote

_KINDS = ("stdout", "stderr")


class CommandOutput:
    """Passes each command's output to `say` once, in whole lines. `say` must make control characters harmless.

    A watcher gets no deltas of a command that begins and ends between two updates. So when a command ends, whatever has
    not been streamed is taken from its record.
    """

    def __init__(self, run_id: str, say: Callable[[str], None]) -> None:
        self._run_id = run_id
        self._say = say
        self._streamed: dict[tuple[int, str], str] = defaultdict(str)  # By the command's seq and the kind of output.
        self._ended: set[int] = set()

    def update(self, update: WatchResponse) -> None:
        for each in update.deltas:
            if each.delta.kind in _KINDS and each.seq not in self._ended:
                self._add(each.seq, each.delta.kind, each.delta.text)
            elif each.delta.kind == "reset":
                self._end_attempt(each.seq)
        for record in update.records:
            is_over = record.state in ("completed", "failed", "cancelled")
            if record.function == "exec" and is_over and record.seq not in self._ended:
                self._end(record.seq)

    def _add(self, seq: int, kind: str, text: str) -> None:
        unfinished_line = self._streamed[seq, kind].rpartition("\n")[2]
        self._streamed[seq, kind] += text
        lines, newline, _ = (unfinished_line + text).rpartition("\n")
        if newline:
            self._say(lines.removesuffix("\r"))

    def _end(self, seq: int) -> None:
        self._ended.add(seq)
        result = self._result(seq)
        for kind in _KINDS:
            whole, streamed = result.get(kind, ""), self._streamed[seq, kind]
            if whole.startswith(streamed):
                self._add(seq, kind, whole.removeprefix(streamed))
        self._end_attempt(seq)

    def _end_attempt(self, seq: int) -> None:
        for kind in _KINDS:
            if last_line := self._streamed.pop((seq, kind), "").rpartition("\n")[2]:
                self._say(last_line)

    def _result(self, seq: int) -> dict[str, str]:
        with suppress(grpc.RpcError):  # The watch notices a lost daemon, and a worker's token cannot read records.
            request = RecordsRequest(run_id=self._run_id, after_seq=seq - 1, page_size=1)
            for record in remote().history.Records(request).records:
                if record.seq == seq and record.state == "completed":
                    result: dict[str, str] = orjson.loads(record.result)
                    return result
        return {}
