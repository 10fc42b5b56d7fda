"""What the view of a run is read from."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from chidori_common.views.run_view.conversations import Conversations
from chidori_proto.v1 import branch_pb2, history_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import File


class Reader(Protocol):
    """The daemon supplies this from its operations, and `chidorictl` over gRPC. Most methods are one RPC each."""

    async def get(self, run_id: str) -> runs_pb2.GetResponse: ...

    async def records(self, run_id: str, after_seq: int, *, brief: bool, limit: int = 0) -> list[history_pb2.Record]:
        """Return the next page of records, which is empty at the end."""

    async def conversations(self, run_id: str) -> Conversations:
        """Return the conversations, with every prompt that the run has made so far."""

    async def blame(self, run_id: str, seq: int) -> history_pb2.BlameResponse | None:
        """Return None if the call's source is not known."""

    async def source_file(self, run_id: str, commit: str, path: str) -> bytes | None:
        """Return None if the commit has no such file."""

    async def chains(self, run_id: str) -> Sequence[history_pb2.Chain]: ...

    async def source_changes(self, run_id: str, commit: str) -> Sequence[history_pb2.Change]: ...

    async def branches(self, run_id: str) -> Sequence[branch_pb2.BranchState]: ...

    async def changes(self, run_id: str, seq: int) -> Sequence[history_pb2.FileChange]: ...

    async def files(self, run_id: str) -> Sequence[File]:
        """Return the files and links that the run has now."""

    async def contents(self, run_id: str, ids: Sequence[str]) -> dict[str, bytes]:
        """Return contents by their ids, as they are stored."""

    async def output(self, run_id: str, offset: int) -> tuple[bytes, int]:
        """Return a page of what was printed, and the size of all of it."""

    async def compare(self, run_id: str, other_run_id: str) -> history_pb2.CompareResponse: ...


async def all_records(reader: Reader, run_id: str, *, brief: bool) -> AsyncIterator[history_pb2.Record]:
    after_seq = 0
    while records := await reader.records(run_id, after_seq, brief=brief):
        for record in records:
            yield record
        after_seq = records[-1].seq
