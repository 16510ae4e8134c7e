"""What a call costs: by models.json where it says, and else by the genai-prices catalog."""

from collections.abc import Callable

from ...core.messages import Usage
from ..config.settings import Cost

Pricing = Callable[[Usage], float | None]


def listed_pricing(cost: Cost) -> Pricing:
    read = cost.input if cost.cache_read is None else cost.cache_read
    write = cost.input if cost.cache_write is None else cost.cache_write

    def price(usage: Usage) -> float:
        fresh = usage.input * cost.input + usage.output * cost.output
        return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6

    return price


def catalog_entry(provider: str, model: str) -> tuple[int | None, Pricing | None]:
    """The model's context window and pricing, as far as the catalog knows them."""
    import genai_prices  # A third of a second, so only for the models that need it.

    try:
        window = genai_prices.calc_price(
            genai_prices.Usage(), model, provider_id=provider
        ).model.context_window
    except LookupError:
        return None, None

    def price(usage: Usage) -> float:
        counted = genai_prices.Usage(
            input_tokens=usage.input + usage.cache_read + usage.cache_write,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        return float(genai_prices.calc_price(counted, model, provider_id=provider).total_price)

    return window, price
