"""What a run has spent on models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from chidori_journal.model.entries import Charge, Usage

HOUR_MS = 3_600_000


@dataclass(frozen=True, slots=True)
class Spend:
    """The total of some requests to one model."""

    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    cost_usd: float = 0.0
    unpriced_requests: int = 0
    # A budget counts these too: what requests whose usage never arrived may have cost beyond `cost_usd`, and the
    # tokens that had no price when they were recorded.
    reserved_usd: float = 0.0
    unpriced_usage: Usage = field(default_factory=Usage)

    @staticmethod
    def of(charge: Charge) -> "Spend":
        known_usd, most = charge.cost_usd or 0.0, charge.reserve or charge
        return Spend(
            1,
            charge.usage,
            known_usd,
            int(charge.cost_usd is None),
            reserved_usd=max(0.0, (most.cost_usd or 0.0) - known_usd),
            unpriced_usage=most.usage if most.cost_usd is None else Usage(),
        )

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.requests + other.requests,
            self.usage + other.usage,
            self.cost_usd + other.cost_usd,
            self.unpriced_requests + other.unpriced_requests,
            self.reserved_usd + other.reserved_usd,
            self.unpriced_usage + other.unpriced_usage,
        )


@dataclass(frozen=True, slots=True)
class HourlySpend:
    """What the runs of one agent, with their children, spent on one model in one hour. It has no budget's reserves."""

    hour: int  # Hours count from the Unix epoch.
    agent: str
    model: str
    spend: Spend

    @staticmethod
    def of(charge: Charge, agent: str, at_ms: int) -> "HourlySpend":
        spend = Spend(1, charge.usage, charge.cost_usd or 0.0, int(charge.cost_usd is None))
        return HourlySpend(at_ms // HOUR_MS, agent, charge.model, spend)


def total_spend(*parts: Mapping[str, Spend]) -> dict[str, Spend]:
    """Add up spending. Each part, like the total, is keyed by model."""
    total: dict[str, Spend] = {}
    for part in parts:
        for model, spend in part.items():
            total[model] = total.get(model, Spend()) + spend
    return total
