"""The operation behind the view of a run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from chidori_common.views.run_view.conversations import Conversations
from chidori_common.views.run_view.view import RunView
from chidori_journal.errors import NotFound
from chidori_proto.v1 import branch_pb2, history_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import File
from chidorid.operations.access import READERS, Guard, Operations, Principal, operation
from chidorid.operations.branches import BranchOperations
from chidorid.operations.files import FileOperations
from chidorid.operations.history import HistoryOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.lookup import RunLookup
from chidorid.operations.views.conversations import RunConversations
from chidorid.operations.views.file_messages import change_out, file_out


@dataclass(frozen=True, slots=True)
class ViewSources:
    """All that a view reads from."""

    runs: RunLookup
    inspecting: InspectingOperations
    history: HistoryOperations
    files: FileOperations
    branches: BranchOperations
    conversations: RunConversations


class ViewingOperations(Operations):
    """Opens views of runs. A view reads through the other operations, and so with the rights of its caller."""

    def __init__(self, guard: Guard, sources: ViewSources) -> None:
        super().__init__(guard)
        self._sources = sources

    @operation(READERS)
    async def view(self, caller: Principal, run_id: str) -> RunView:
        run = await self._sources.runs.find(caller, run_id)
        return RunView(_Reader(self._sources, caller), run.id)


class _Reader:
    """Gives a `RunView` its data by calling the operations as one caller, whose role they check."""

    def __init__(self, sources: ViewSources, caller: Principal) -> None:
        self._from = sources
        self._caller = caller

    async def get(self, run_id: str) -> runs_pb2.GetResponse:
        await asyncio.sleep(0)  # A view may ask for thousands of children in a row.
        return await self._from.inspecting.get(self._caller, run_id)

    async def records(self, run_id: str, after_seq: int, *, brief: bool, limit: int = 0) -> list[history_pb2.Record]:
        return await self._from.history.records(
            self._caller, run_id, after_seq=after_seq, functions=(), page_size=limit, brief=brief
        )

    async def conversations(self, run_id: str) -> Conversations:
        return await self._from.conversations.of(await self._from.runs.find(self._caller, run_id))

    async def blame(self, run_id: str, seq: int) -> history_pb2.BlameResponse | None:
        with suppress(NotFound):
            return await self._from.history.blame(self._caller, run_id, seq)
        return None

    async def source_file(self, run_id: str, commit: str, path: str) -> bytes | None:
        with suppress(NotFound):
            return (await self._from.history.show(self._caller, run_id, commit, path)).source.files.get(path)
        return None

    async def chains(self, run_id: str) -> Sequence[history_pb2.Chain]:
        return await self._from.history.commits(self._caller, run_id, "")

    async def source_changes(self, run_id: str, commit: str) -> Sequence[history_pb2.Change]:
        return (await self._from.history.diff(self._caller, run_id, "", commit, "")).changes

    async def branches(self, run_id: str) -> Sequence[branch_pb2.BranchState]:
        return await self._from.branches.list_branches(self._caller, run_id)

    async def changes(self, run_id: str, seq: int) -> Sequence[history_pb2.FileChange]:
        difference, _ = await self._from.files.changes(self._caller, run_id, seq)
        return await asyncio.to_thread(lambda: list(map(change_out, difference.files)))

    async def files(self, run_id: str) -> Sequence[File]:
        found = await self._from.files.files(self._caller, run_id, "", at_seq=None, all_kinds=True, with_git=False)
        return await asyncio.to_thread(lambda: [file_out(path, file) for path, file in found if not file.is_folder])

    async def contents(self, run_id: str, ids: Sequence[str]) -> dict[str, bytes]:
        return {each: content async for each, content in self._from.files.read_contents(self._caller, run_id, ids)}

    async def output(self, run_id: str, offset: int) -> tuple[bytes, int]:
        return await self._from.inspecting.read_output(self._caller, run_id, offset, stdout=False)

    async def compare(self, run_id: str, other_run_id: str) -> history_pb2.CompareResponse:
        return await self._from.history.compare(self._caller, run_id, other_run_id)
