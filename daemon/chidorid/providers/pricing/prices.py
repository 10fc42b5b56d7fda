"""Computing a request's cost in US dollars, from the config's prices or from the genai-prices list."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from chidori_journal.model.entries import Usage
from chidorid.config import Price
from chidorid.providers.messages import Surcharges

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def load_price_list() -> None:
    """Import the price list and build its indexes. This blocks for about half a second."""
    listed_cost("openai", "", ["gpt-4o"], Usage(1, 1), Surcharges())


def configured_cost(prices: Mapping[str, Price], names: list[str], usage: Usage) -> float | None:
    """Return the cost at the config's price for the first of `names` that has one, or None."""
    price = next((prices[name] for name in names if name in prices), None)
    if price is None:
        return None
    return (
        usage.input_tokens * price.input
        + usage.output_tokens * price.output
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_creation_tokens * (price.input if price.cache_write is None else price.cache_write)
    ) / 1e6


def listed_cost(provider: str, base_url: str, models: list[str], usage: Usage, surcharges: Surcharges) -> float | None:
    """Return the cost at the listed price for the first of `models` that has one, or None."""
    listed = _look_up(provider, base_url, models, usage, surcharges)
    return float(listed.total_price) if listed else None


def listed_context_window(provider: str, base_url: str, models: list[str]) -> int | None:
    listed = _look_up(provider, base_url, models, Usage(1, 0), Surcharges())
    return listed.model.context_window if listed else None


def _look_up(
    provider: str, base_url: str, models: list[str], usage: Usage, surcharges: Surcharges
) -> "PriceCalculation | None":
    import genai_prices

    counts = genai_prices.Usage(
        # The library's input count includes the cached tokens; ours does not.
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_creation_tokens,
        cache_write_1h_tokens=surcharges.hour_cache_tokens or None,
        web_searches=surcharges.web_searches or None,
    )
    for model in models:
        # Try the URL first, since the provider named `openai` may point to another service.
        with suppress(LookupError, ValueError):
            return genai_prices.calc_price(
                counts, model, provider_api_url=base_url or "-", price_context=surcharges.tier
            )
        with suppress(LookupError, ValueError):
            return genai_prices.calc_price(counts, model, provider_id=provider, price_context=surcharges.tier)
    return None
