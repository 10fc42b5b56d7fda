"""Gathers everything that a page shows. console/src/run/data/embedded.ts reads what this returns."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, islice
from typing import Any

import grpc

from chidori_common.views.backtest_results.objects import BacktestResults
from chidori_common.views.run_view import calls, objects
from chidori_common.views.run_view.reader import Reader, all_records
from chidori_common.views.run_view.view import RunView
from chidori_common.views.shapes import Json
from chidori_proto.v1.history_pb2 import Commit, Record
from chidorictl.page.texts import Texts

# Sixteen rival branches, which is the default limit, make this many pairs.
_MAX_COMPARISONS = 120
# The page of a backtest lists every case, and holds the runs of this many.
_MAX_CASES = 50


async def gather(reader: Reader, run_id: str, texts: Texts) -> Json:
    """Return the run, each attempt of its branches, and the comparisons of rivals, with their texts in `texts`."""
    view = RunView(reader, run_id)
    children = await _all(view.children, "children")
    rivals: defaultdict[tuple[str, int], list[RunView]] = defaultdict(list)
    for child in children:
        if (parent := child["parent"])["kind"] == "branch":
            rivals[parent["run_id"], parent["seq"]] += (RunView(reader, each["run_id"]) for each in child["attempts"])
    views = [view, *(attempt for group in rivals.values() for attempt in group)]
    runs = {each.run_id: await _run(reader, each, texts) for each in views}
    comparisons = {
        f"{left.run_id} {right.run_id}": texts.packed(await _comparison(left, right, has_secrets=texts.has_secrets))
        for left, right in islice(_pairs(rivals), _MAX_COMPARISONS)
    }
    return {"run_id": run_id, "runs": runs, "comparisons": comparisons}


async def gather_backtest(reader: Reader, results: BacktestResults, texts: Texts) -> Json:
    """Return a backtest's results, and for the worst of the cases that differ, their runs and comparisons."""
    runs: Json = {}
    comparisons: Json = {}
    for case in islice((each for each in results["cases"] if each["outcome"] != "same"), _MAX_CASES):
        old, *others = (RunView(reader, run["run_id"]) for run in (case["old"], case["new"], case["baseline"]) if run)
        try:
            own = {each.run_id: await _run(reader, each, texts) for each in (old, *others)}
            compared = {each.run_id: await _comparison(old, each, has_secrets=texts.has_secrets) for each in others}
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT):
                raise
            continue  # A run has been deleted since, or was never started. The case is listed without a link.
        runs |= own
        comparisons |= {f"{old.run_id} {other}": texts.packed(each) for other, each in compared.items()}
    if texts.has_secrets:  # A first change has pieces of texts, and a piece of a secret would not be recognised.
        results = {**results, "cases": [{**case, "first_change": None} for case in results["cases"]]}
    return {"run_id": "", "runs": runs, "comparisons": comparisons, "backtest": texts.packed(results)}


def _pairs(rivals: Mapping[Any, list[RunView]]) -> Iterator[tuple[RunView, RunView]]:
    return (pair for group in rivals.values() for pair in combinations(group, 2))


async def _comparison(left: RunView, right: RunView, *, has_secrets: bool) -> Json:
    compared = await left.compare(right)
    if has_secrets and compared["parting"]:
        compared["parting"]["diff"] = ""  # It has pieces of texts, and a piece of a secret would not be recognised.
    return {"calls": compared, "files": await _all(partial(left.compare_files, right), "files")}


async def _run(reader: Reader, view: RunView, texts: Texts) -> Json:
    await reader.get(view.run_id)  # The secrets of the input must be known before any call is added.
    source = await view.source()
    conversations = await reader.conversations(view.run_id)
    commits = {chain.id: chain.commits for chain in await reader.chains(view.run_id)}
    codes: dict[object, objects.Code | None] = {}
    details, changes = [], {"0": texts.packed(await _all(partial(view.changes, 0), "files"))}
    async for record in all_records(reader, view.run_id, brief=False):
        if (place := _place_in_source(record, commits.get(record.child_id or view.run_id, ()))) not in codes:
            codes[place] = await view.code(record)
        detail = calls.detail(record, conversations.turn(record.seq), codes[place])
        detail["turn"] = None  # The page finds it in its conversation.
        if texts.has_secrets:
            detail["reworded"] = []  # These have pieces of texts too.
        details.append(texts.packed(detail))
        if record.changed_files.count:
            changes[str(record.seq)] = texts.packed(await _all(partial(view.changes, record.seq), "files"))
    versions = {version["commit"] for chain in source["chains"] for version in chain["versions"]}
    rest = {
        "overview": await view.overview(),
        "conversations": [{"summary": each.summary, "turns": each.turns} for each in conversations.by_id.values()],
        "children": await _all(view.children, "children"),
        "crashes": (await view.crashes())["crashes"],
        "source": source["chains"],
        "source_changes": {each: await _all(partial(view.source_changes, each), "files") for each in sorted(versions)},
        "output": await _output(view),
    }
    return {"details": details, "changes": changes, **texts.packed(rest)}


def _place_in_source(record: Record, commits: Sequence[Commit]) -> object:
    """Return a key that calls share if the same line of the same commit made them."""
    possible = [commit.id for commit in commits if commit.first_seq <= record.seq <= commit.last_seq]
    return record.seq if len(possible) > 1 else (record.child_id, record.site, *possible)


async def _output(view: RunView) -> str:
    """The pages are joined before secrets are searched for, since one may lie across two of them."""
    pieces, size, page = [], 0, "0"
    while page and size <= Texts.PAGE_CHARACTERS:
        found = await view.output(int(page))
        pieces.append(found["text"])
        size, page = size + len(found["text"]), found["next_page"] or ""
    return "".join(pieces)


async def _all(read: Callable[[int], Awaitable[Mapping[str, Any]]], key: str) -> list[Any]:
    items, page = [], "0"
    while page:
        found = await read(int(page))
        items += found[key]
        page = found["next_page"]
    return items
