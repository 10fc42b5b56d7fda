"""Reads from the daemon everything that a page shows."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

import orjson

from chidori_common.redaction.finder import Finder
from chidori_common.redaction.placeholders import BLANK, rewrite_value
from chidori_common.redaction.replacer import Replacer
from chidori_common.views import advice, shapes, wording
from chidori_common.views.shapes import Json
from chidori_proto.v1 import branch_pb2, history_pb2
from chidori_proto.v1.common_pb2 import TokenUsage
from chidori_proto.v1.runs_pb2 import GetResponse
from chidorictl.page import timeline
from chidorictl.page.conversations import Conversations
from chidorictl.page.texts import LONGEST_CUT, Texts
from chidorictl.remote import Remote

_SHORTEST_START = 6


def gather(remote: Remote, found: GetResponse, finder: Finder) -> Json:
    """Return a page's contents. `finder` searches all that the page is made from, and its findings are left out."""
    finder.search(orjson.loads(found.input or b"null"), "the input")
    page = _gather(remote, found, finder)
    finder.search(page, "the page")
    replacer = finder.rewriter().replacer
    return dict(rewrite_value(page, partial(_without_secrets, replacer))) if finder.findings else page


def _without_secrets(secrets: Replacer, text: bytes) -> bytes:
    """Replace the secrets in a text. A text that was shortened may end in the start of one, which goes too."""
    pieces = re.split("(\n?…)".encode(), secrets.replace(text))
    for index, piece in enumerate(pieces):
        if len(piece) - (length := secrets.complete_length(piece)) >= _SHORTEST_START:
            pieces[index] = piece[:length] + BLANK.encode()
    return b"".join(pieces)


def _searched(records: Iterable[history_pb2.Record], finder: Finder) -> Iterator[history_pb2.Record]:
    for record in records:
        for name, data in (("args", record.args), ("result", record.result)):
            finder.search(orjson.loads(data or b"null"), f"the {name} of seq {record.seq}")
        yield record


def _gather(remote: Remote, found: GetResponse, finder: Finder) -> Json:
    run, texts = found.run, Texts(found.run.calls, partial(finder.search, where="the page"))
    conversations = Conversations(texts)
    records = _searched(remote.records(run.id, brief=False), finder)
    calls = [timeline.call(record, texts, conversations) for record in records]
    children = sorted({call.get("child_id", run.id) for call in calls} - {run.id})
    crashes = [crash for each in (found, *map(remote.get, children)) for crash in timeline.crashes(each)]
    branching_runs = dict.fromkeys(call.get("child_id", run.id) for call in calls if call["function"] == "branch")
    facts = {
        "agent": run.agent,
        "started": wording.timestamp(run.created_at_ms)[:19].replace("T", " ") + " UTC",
        "origin": f"forked from {run.origin.run_id} at seq {run.origin.seq}" if run.origin.run_id else "",
        "input": texts.value(found.input, LONGEST_CUT),
        "changed": wording.changed_files(found.changed_files, 10),
        "crashes": len(crashes),
        "approvals": sum(words.startswith("approved by") for call in calls for _, words in call.get("marks", ())),
        "warnings": [{"seq": each.seq, "message": each.message} for each in found.warnings],
        "models": [(s.model, f"{s.requests:,}", wording.tokens(s.usage), wording.cost([s])) for s in run.spend],
    }
    return {
        "run": _outcome(found, texts) | facts,
        "timeline": timeline.arrange(calls, crashes),
        "conversations": conversations.all,
        "forks": [fork for run_id in branching_runs for fork in _forks(remote, run_id, texts)],
        "chains": list(_chains(remote, run.id, texts)),
        "texts": texts.all(),
    }


def _outcome(found: GetResponse, texts: Texts) -> Json:
    run, status = found.run, wording.status(found.run)
    usage = TokenUsage(**shapes.token_usage(*(each.usage for each in run.spend)))
    stopped = f"{advice.why_stopped(run)}\n{run.failure.traceback}".strip()
    return {
        "id": run.id,
        "status": status,
        "calls": f"{run.calls:,}",
        "tokens": wording.tokens(usage),
        "cost": wording.cost(run.spend),
        "took": wording.duration(wording.running_ms(run)),
        "outcome": texts.value(found.output, LONGEST_CUT) if status == "completed" else texts.add(stopped, LONGEST_CUT),
    }


def _forks(remote: Remote, run_id: str, texts: Texts) -> Iterator[Json]:
    branches = remote.branches.ListBranches(branch_pb2.ListBranchesRequest(run_id=run_id)).branches
    for seq, siblings in groupby(branches, lambda branch: branch.attempts[0].parent.seq):
        attempts = [
            _outcome(remote.get(run.id), texts) | {"label": run.parent.label, "rerun": number}
            for branch in siblings
            for number, run in enumerate(branch.attempts)
        ]
        yield {"seq": seq, "attempts": attempts}


def _chains(remote: Remote, run_id: str, texts: Texts) -> Iterator[Json]:
    diffs: dict[str, list[Json]] = {}  # Many children may run one commit.
    for chain in remote.history.Commits(history_pb2.CommitsRequest(run_id=run_id)).chains:
        commits = []
        for commit in chain.commits:
            if commit.id not in diffs:
                diffs[commit.id] = _changes(remote, run_id, commit, texts)
            seqs = f"{commit.first_seq}\N{EN DASH}{commit.last_seq}" if commit.records > 1 else str(commit.first_seq)
            ran = f"{wording.count(commit.records, 'call')}, seq {seqs}" if commit.records else "no calls"
            commits.append({"id": commit.id[:10], "event": commit.event, "ran": ran, "changes": diffs[commit.id]})
        if commits:
            name = f"{chain.parent.kind} {chain.parent.label}" if chain.HasField("parent") else "trunk"
            yield {"name": name, "commits": commits}


def _changes(remote: Remote, run_id: str, commit: history_pb2.Commit, texts: Texts) -> list[Json]:
    return [
        {"path": change.path, "kind": change.kind, "diff": texts.add(change.diff, LONGEST_CUT)}
        for change in remote.history.Diff(history_pb2.DiffRequest(run_id=run_id, after=commit.id)).changes
        # A branch runs other code than its parent, so the parent's files are not listed as removed.
        if change.kind != "removed" or commit.event != "branch_fork"
    ]
