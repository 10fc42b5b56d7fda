"""Reads a run's view from the daemon, over gRPC."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import grpc
import orjson

from chidori_common.redaction.finder import Finder
from chidori_common.views.run_view.conversations import Conversations
from chidori_proto.v1 import branch_pb2, runs_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.common_pb2 import File
from chidorictl.remote import Remote

T = TypeVar("T")


class RemoteReader:
    """Implements `run_view.reader.Reader`, and has `finder` search each value that it reads.

    Its methods block, since nothing else runs on the command's event loop.
    """

    def __init__(self, remote: Remote, finder: Finder) -> None:
        self._remote = remote
        self._history = remote.history
        self._finder = finder
        self._chains: dict[str, Sequence[pb.Chain]] = {}
        self._conversations: defaultdict[str, Conversations] = defaultdict(Conversations)

    async def get(self, run_id: str) -> runs_pb2.GetResponse:
        found = self._remote.get(run_id)
        self._search(found.input, "the input")
        self._search(found.output, "the output")
        for signal in found.unread_signals:
            self._search(signal.payload, "an unread signal")
        if self._finder.findings and found.run.HasField("divergence"):
            # These have pieces of texts, and a piece of a secret would not be recognised.
            divergence = found.run.divergence
            divergence.diff = divergence.recorded = divergence.issued = ""
        return found

    async def records(self, run_id: str, after_seq: int, *, brief: bool, limit: int = 0) -> list[pb.Record]:
        request = pb.RecordsRequest(run_id=run_id, after_seq=after_seq, brief=brief, page_size=limit)
        records = list(self._history.Records(request).records)
        for record in [] if brief else records:
            self._search(record.args, f"the args of seq {record.seq}")
            self._search(record.result, f"the result of seq {record.seq}")
            self._search(record.failure.data, f"the error of seq {record.seq}")
            self._conversations[run_id].add(record)
        return records

    async def conversations(self, run_id: str) -> Conversations:
        """These have the prompts that have been read in full, so a report reads each only once."""
        return self._conversations[run_id]

    async def blame(self, run_id: str, seq: int) -> pb.BlameResponse | None:
        return _if_found(lambda: self._history.Blame(pb.BlameRequest(run_id=run_id, seq=seq)))

    async def source_file(self, run_id: str, commit: str, path: str) -> bytes | None:
        shown = _if_found(lambda: self._history.Show(pb.ShowRequest(run_id=run_id, commit=commit, path=path)))
        content = shown.source.files.get(path) if shown else None
        self._search_file(content or b"", "the source")
        return content

    async def chains(self, run_id: str) -> Sequence[pb.Chain]:
        if run_id not in self._chains:
            self._chains[run_id] = self._history.Commits(pb.CommitsRequest(run_id=run_id)).chains
        return self._chains[run_id]

    async def source_changes(self, run_id: str, commit: str) -> Sequence[pb.Change]:
        return self._history.Diff(pb.DiffRequest(run_id=run_id, after=commit)).changes

    async def branches(self, run_id: str) -> Sequence[branch_pb2.BranchState]:
        return self._remote.branches.ListBranches(branch_pb2.ListBranchesRequest(run_id=run_id)).branches

    async def changes(self, run_id: str, seq: int) -> Sequence[pb.FileChange]:
        pages = _if_found(lambda: list(self._history.Changes(pb.ChangesRequest(run_id=run_id, seq=seq))))
        return [change for page in pages or () for change in page.changes]

    async def files(self, run_id: str) -> Sequence[File]:
        pages = self._history.Files(pb.FilesRequest(run_id=run_id, all_kinds=True))
        return [file for page in pages for file in page.files if file.id]

    async def contents(self, run_id: str, ids: Sequence[str]) -> dict[str, bytes]:
        pieces = defaultdict(list)
        for page in self._history.ReadContents(pb.ReadContentsRequest(run_id=run_id, ids=ids)) if ids else ():
            for piece in page.pieces:
                pieces[piece.id].append(piece.data)
        contents = {content_id: b"".join(each) for content_id, each in pieces.items()}
        for content in contents.values():
            self._search_file(content, "a changed file")
        return contents

    async def output(self, run_id: str, offset: int) -> tuple[bytes, int]:
        page = self._remote.runs.ReadOutput(runs_pb2.ReadOutputRequest(run_id=run_id, offset=offset))
        return page.data, page.size

    async def compare(self, run_id: str, other_run_id: str) -> pb.CompareResponse:
        return self._history.Compare(pb.CompareRequest(run_id=run_id, other_run_id=other_run_id))

    def _search(self, data: bytes, where: str) -> None:
        if data:
            self._finder.search(orjson.loads(data), where)

    def _search_file(self, content: bytes, where: str) -> None:
        """The page shows only some lines of a file, and those may lack what gives a secret away."""
        if b"\0" not in content:
            self._finder.search(content.decode(errors="replace"), where)


def _if_found(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND:
            raise
        return None
