"""Forking a run into competing strategies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from chidori_client._effects.caller import Caller
from chidori_client._files import sources
from chidori_client.errors import InvalidCall


@dataclass(frozen=True, slots=True)
class BranchOutcome:
    label: str
    branch_id: str
    status: Literal["completed", "paused", "failed"]
    output: Any = None
    pending_prompt: str | None = None
    error: str | None = None


async def fan_out(
    caller: Caller, variants: Sequence[Mapping[str, Any]], concurrency: int, key: str | None
) -> list[BranchOutcome]:
    # With the defaults spelt out, as every SDK does, so that a run replays under any of them.
    given = [_filled(index, variant) for index, variant in enumerate(variants)]
    call = caller.message("branch", {"variants": given, "concurrency": concurrency}, key)
    if caller.scope.session.opened.result().send_sources:
        sources.attach(call, (variant["source"] for variant in given))
    return [BranchOutcome(**outcome) for outcome in await caller.send(call)]


def _filled(index: int, variant: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(variant, Mapping) or "source" not in variant:
        raise InvalidCall(f'variant {index} needs a source, as in {{"label": "quick", "source": "quick.py"}}')
    return {"label": f"branch-{index}", "input": {}, **variant, "source": sources.portable(variant["source"])}
