"""The search for an order, or anything else, that differs from one process of the agent to the next."""

import asyncio

from chidorid.drills.faults import Fault
from chidorid.drills.resuming import Attempt, Resumer
from chidorid.launching.variations import ALL_SETS, ALL_SETS_WITH_SITES, SITE_PREFIX, Variation

_NOT_PYTHON = (".go", ".ts", ".mts", ".js", ".mjs", ".cjs")
_MOST_SITES = 8
_AT_ONCE = 9  # The search stops after the first batch of this many that shows a change.


async def find_varying_order(resumer: Resumer, replay: Attempt, repeats: int) -> Fault | None:
    """Replay the run with its sets reversed and with other hash seeds, and return a fault if any ends unlike `replay`.

    The seeds are always the same, so that a drill which passes today passes tomorrow.
    """
    variations = [Variation(hash_seed=seed) for seed in range(1, repeats + 1)]
    if not resumer.job.program.source.tree.entry.endswith(_NOT_PYTHON):
        variations.insert(0, Variation(reversed_sets=ALL_SETS))
    if (changed := await _first_change(resumer, replay, variations)) is None:
        return None
    variation, attempt = changed
    shown = attempt if replay.passed else replay
    replay_again, again = await asyncio.gather(resumer.resume(), resumer.resume(variation=variation))
    is_repeatable = replay_again.ended_like(replay) and again.ended_like(attempt)
    if not is_repeatable or resumer.job.program.source.tree.entry.endswith(_NOT_PYTHON):
        return Fault("unrepeatable", shown)
    return Fault("set_order", shown, site=await _site_of_set(resumer, replay) if variation.reversed_sets else "")


async def _first_change(
    resumer: Resumer, replay: Attempt, variations: list[Variation]
) -> tuple[Variation, Attempt] | None:
    for start in range(0, len(variations), _AT_ONCE):
        batch = variations[start : start + _AT_ONCE]
        attempts = await asyncio.gather(*(resumer.resume(variation=each) for each in batch))
        for variation, attempt in zip(batch, attempts, strict=True):
            if not attempt.ended_like(replay):
                return variation, attempt
    return None


async def _site_of_set(resumer: Resumer, replay: Attempt) -> str:
    """Return a line whose set alone makes the difference. It is looked for among the last that iterated over one."""
    printed = (await resumer.resume(variation=Variation(reversed_sets=ALL_SETS_WITH_SITES))).printed
    sites = [line.partition(SITE_PREFIX)[2] for line in reversed(printed.splitlines()) if SITE_PREFIX in line]
    for site in list(dict.fromkeys(sites))[:_MOST_SITES]:
        if not (await resumer.resume(variation=Variation(reversed_sets=site))).ended_like(replay):
            return site
    return ""
