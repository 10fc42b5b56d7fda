"""The calls that start other runs: sub-agents, actors and branches."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from chidori_client._effects.caller import Caller
from chidori_client._files import sources
from chidori_client._runtime.draft import Draft
from chidori_client.branches import BranchOutcome
from chidori_client.errors import InvalidCall


def child_call(caller: Caller, function: str, source: str | PurePath, input: Any, options: Mapping[str, Any]) -> Draft:
    """Encode a call that starts one child from the file `source`."""
    args = {"source": sources.portable(source), "input": {} if input is None else input, **options, "key": None}
    call = caller.draft(function, args, options.get("key"))
    _attach_sources(caller, call, [args["source"]])
    return call


async def run_branches(
    caller: Caller, variants: Sequence[Mapping[str, Any]], concurrency: int, key: str | None
) -> list[BranchOutcome]:
    # Every SDK writes out the same defaults, so that a run replays under any of them.
    given = [_with_defaults(index, variant) for index, variant in enumerate(variants)]
    call = caller.draft("branch", {"variants": given, "concurrency": concurrency}, key)
    _attach_sources(caller, call, (variant["source"] for variant in given))
    return [BranchOutcome(**outcome) for outcome in await caller.send(call)]


def _attach_sources(caller: Caller, call: Draft, paths: Iterable[object]) -> None:
    if caller.session.must_send_sources:
        call.sources = sources.of_children(paths)


def _with_defaults(index: int, variant: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(variant, Mapping) or "source" not in variant:
        raise InvalidCall(f'variant {index} needs a source, as in {{"label": "quick", "source": "quick.py"}}')
    return {"label": f"branch-{index}", "input": {}, **variant, "source": sources.portable(variant["source"])}
