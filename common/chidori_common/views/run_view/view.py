"""Builds each part of the view of a run. Parts that can be large come in pages, and slow work is done on a thread."""

import asyncio
import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar, cast

import orjson

from chidori_common.views import advice, shapes, wording
from chidori_common.views.run_view import calls, comparison, diffs, objects, search
from chidori_common.views.run_view.calls import json_text
from chidori_common.views.run_view.conversations import Conversations
from chidori_common.views.run_view.reader import Reader, all_records
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.history_pb2 import FileChange, Record

T = TypeVar("T")

_PAGE_BYTES = 2 * 2**20
_PAGE_CHILDREN = 100
_PAGE_CONVERSATIONS = 1000
_PAGE_FILES = 100
_PAGE_TURNS = 200


class RunView:
    """One run. Each `page` is the `next_page` of the one before, or 0 for the first."""

    def __init__(self, reader: Reader, run_id: str) -> None:
        self.run_id = run_id
        self._reader = reader
        self._digests: list[comparison.Digest] | None = None

    async def overview(self) -> objects.Overview:
        found = await self._reader.get(self.run_id)
        run, shown = found.run, shapes.report(found)
        for signal, unread in zip(shown["unread_signals"], found.unread_signals, strict=True):
            signal["payload"] = json_text(unread.payload)
        more = {
            "input": json_text(found.input),
            "output": json_text(found.output),
            "traceback": run.failure.traceback,
            "failed_seq": found.failed_seq or None,
            "running_ms": wording.running_ms(run),
            "parent": _parent(run.parent) if run.HasField("parent") else None,
        }
        return cast(objects.Overview, {**shown, **more})

    async def calls(self, page: int, limit: int) -> objects.CallPage:
        found: list[Record] = []
        while len(found) < limit:
            records = await self._reader.records(self.run_id, page, brief=True, limit=limit - len(found))
            if not records:
                break
            found += records
            page = records[-1].seq
        shown = await asyncio.to_thread(lambda: [shapes.brief_record(record) for record in found])
        return {"calls": shown, "next_page": str(page) if len(found) == limit else None}

    async def call(self, seq: int, *, whole: bool) -> objects.CallDetail | None:
        """With `whole`, a prompt's args and result are given as they were recorded, and not as a turn."""
        records = await self._reader.records(self.run_id, seq - 1, brief=False, limit=1) if seq else []
        if not records or (record := records[0]).seq != seq:
            return None
        is_turn = record.function == "prompt" and not whole
        turn = (await self._reader.conversations(self.run_id)).turn(seq) if is_turn else None
        return calls.detail(record, turn, await self.code(record))

    async def code(self, record: Record) -> objects.Code | None:
        blame = await self._reader.blame(self.run_id, record.seq) if record.site else None
        if not (blame and blame.line and blame.commit.id):
            return None
        content = await self._reader.source_file(blame.commit.run_id, blame.commit.id, blame.path)
        return calls.code_around(blame, content or b"")

    async def conversations(self, page: int) -> objects.ConversationPage:
        everything = (await self._reader.conversations(self.run_id)).by_id
        shown = [each.summary for each in islice(everything.values(), page, page + _PAGE_CONVERSATIONS)]
        return {"conversations": shown, "next_page": _next_page(page + len(shown), len(everything))}

    async def turns(self, conversation_id: int, page: int) -> objects.TurnPage | None:
        conversation = (await self._reader.conversations(self.run_id)).by_id.get(conversation_id)
        if conversation is None:
            return None
        turns = list(_that_fit(conversation.turns[page : page + _PAGE_TURNS]))
        following = _next_page(page + len(turns), len(conversation.turns))
        return {"conversation": conversation.summary, "turns": turns, "next_page": following}

    async def search(self, text: str, page: int) -> objects.MatchPage:
        """Search one page of calls. The first page also covers the run's input and outcome."""
        records = await self._reader.records(self.run_id, page, brief=False)
        has_prompts = any(record.function == "prompt" for record in records)
        conversations = await self._reader.conversations(self.run_id) if has_prompts else Conversations()
        turns = {record.seq: conversations.turn(record.seq) for record in records}
        of_run = [] if page else search.fields_of_run(await self.overview())

        def matches() -> Iterator[objects.Match | None]:
            yield search.first_match(0, of_run, text)
            for record in records:
                yield search.first_match(
                    record.seq, search.fields_of_call(calls.detail(record, turns[record.seq])), text
                )

        found = await asyncio.to_thread(lambda: [match for match in matches() if match])
        return {"matches": found, "next_page": str(records[-1].seq) if records else None}

    async def changes(self, seq: int, page: int) -> objects.FileDiffPage:
        """Return what a call and those inside it changed, or with 0 what the whole run did."""
        return await self._diffs(await self._reader.changes(self.run_id, seq), page, self.run_id)

    async def children(self, page: int) -> objects.ChildPage:
        chains = (await self._reader.chains(self.run_id))[1:]
        branches = {each.branch_id: each.attempts for each in await self._reader.branches(self.run_id)}
        children: list[objects.Child] = []
        size = 0
        for chain in chains[page : page + _PAGE_CHILDREN]:
            ids = [run.id for run in branches[chain.id]] if chain.id in branches else [chain.id]
            attempts = [await self._reader.get(run_id) for run_id in ids]
            children.append({"parent": _parent(chain.parent), "attempts": list(map(_child_run, attempts))})
            if (size := size + sum(each.ByteSize() for each in attempts)) >= _PAGE_BYTES:
                break
        return {"children": children, "next_page": _next_page(page + len(children), len(chains))}

    async def crashes(self) -> objects.Crashes:
        crashes: list[objects.Crash] = []
        for chain in await self._reader.chains(self.run_id):
            leases = (lease for lease in (await self._reader.get(chain.id)).leases if lease.after_crash)
            crashes += (
                objects.Crash(
                    run_id=chain.id,
                    label=chain.parent.label,
                    epoch=lease.epoch,
                    timestamp=wording.timestamp(lease.at_ms),
                )
                for lease in leases
            )
        return {"crashes": sorted(crashes, key=lambda crash: crash["timestamp"])}

    async def source(self) -> objects.SourceChains:
        chains: list[objects.SourceChain] = []
        for chain in await self._reader.chains(self.run_id):
            versions = [
                objects.Version(
                    commit=commit.id,
                    event=commit.event,
                    timestamp=wording.timestamp(commit.pinned_at_ms),
                    calls=commit.records,
                    first_seq=commit.first_seq,
                    last_seq=commit.last_seq,
                )
                for commit in chain.commits
            ]
            if versions:
                parent = _parent(chain.parent) if chain.HasField("parent") else None
                chains.append({"run_id": chain.id, "parent": parent, "versions": versions})
        return {"chains": chains}

    async def source_changes(self, commit_id: str, page: int) -> objects.FileDiffPage:
        changes = await self._reader.source_changes(self.run_id, commit_id)
        commits = (commit for chain in await self._reader.chains(self.run_id) for commit in chain.commits)
        if any(commit.id.startswith(commit_id) and commit.event == "branch_fork" for commit in commits):
            # A branch runs other code than its parent, so the parent's files are not listed as removed.
            changes = [change for change in changes if change.kind != "removed"]
        files = list(_that_fit(map(diffs.of_source, changes[page : page + _PAGE_FILES])))
        return {"files": files, "total": len(changes), "next_page": _next_page(page + len(files), len(changes))}

    async def output(self, page: int) -> objects.OutputPage:
        data, size = await self._reader.output(self.run_id, page)
        is_last = page + len(data) >= size
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data)
        end = page + len(data) - len(decoder.getstate()[0])  # A character that is cut in two goes into the next page.
        return {"text": text, "size": size, "end": str(end), "next_page": None if is_last else str(end)}

    async def compare(self, other: "RunView") -> objects.Comparison:
        first = await self._reader.compare(self.run_id, other.run_id)
        left, right = first.record.seq or None, first.other_record.seq or None
        outcomes = [comparison.outcome_text(await self._reader.get(view.run_id)) for view in (self, other)]
        return {
            "same_calls": first.same_calls,
            "parting": {"left": left, "right": right, "path": first.path, "diff": first.diff}
            if left or right
            else None,
            "pairs": await asyncio.to_thread(comparison.align, await self._digested(), await other._digested()),
            "output_diff": await asyncio.to_thread(diffs.of_values, *outcomes),
        }

    async def compare_files(self, other: "RunView", page: int) -> objects.FileDiffPage:
        """Compare the files that either run has changed, as the two have them now."""
        ids = self.run_id, other.run_id
        changes = [change for run_id in ids for change in await self._reader.changes(run_id, 0)]
        paths = sorted({change.after.path or change.before.path for change in changes})
        ours, theirs = [{file.path: file for file in await self._reader.files(each)} if paths else {} for each in ids]
        pairs = (FileChange(before=ours.get(path), after=theirs.get(path)) for path in paths)
        differing = [each for each in pairs if (each.before.id, each.before.mode) != (each.after.id, each.after.mode)]
        return await self._diffs(differing, page, other.run_id)

    async def _digested(self) -> list[comparison.Digest]:
        if self._digests is None:
            self._digests = []
            async for record in all_records(self._reader, self.run_id, brief=False):
                if digest := comparison.digest(record, self.run_id):
                    self._digests.append(digest)
                await asyncio.sleep(0)  # Values can be large, so let other work go on in between.
        return self._digests

    async def _diffs(self, changes: Sequence[FileChange], page: int, owner_of_after: str) -> objects.FileDiffPage:
        chosen, size = [], 0
        for change in changes[page : page + _PAGE_FILES]:
            chosen.append(change)
            if diffs.needs_contents(change) and (size := size + change.before.size + change.after.size) >= _PAGE_BYTES:
                break
        read = list(filter(diffs.needs_contents, chosen))
        contents = await self._reader.contents(self.run_id, [each.before.id for each in read if each.before.id])
        contents |= await self._reader.contents(owner_of_after, [each.after.id for each in read if each.after.id])
        files = await asyncio.to_thread(lambda: [diffs.of_file(change, contents) for change in chosen])
        return {"files": files, "total": len(changes), "next_page": _next_page(page + len(files), len(changes))}


def _parent(parent: runs_pb2.Parent) -> objects.Parent:
    return {"run_id": parent.run_id, "seq": parent.seq, "kind": parent.kind, "label": parent.label}


def _child_run(found: runs_pb2.GetResponse) -> objects.ChildRun:
    run = found.run
    return objects.ChildRun(
        **shapes.summary(run),
        input=json_text(found.input),
        output=json_text(found.output) if run.status == runs_pb2.STATUS_COMPLETED else None,
        reason=advice.why_stopped(run),
        running_ms=wording.running_ms(run),
    )


def _that_fit(items: Iterable[T]) -> Iterator[T]:
    """Yield items until they fill a page."""
    size = 0
    for item in items:
        yield item
        if (size := size + len(orjson.dumps(item))) >= _PAGE_BYTES:
            return


def _next_page(end: int, total: int) -> str | None:
    return str(end) if end < total else None
