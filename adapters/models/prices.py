"""Prices and context windows, from the table bundled with genai-prices."""

from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

from turnlog.domain.turn.usage import TokenCounts

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


class Listing:
    """One model's entry in the price table. Loading the table takes about a second, so first use it in a thread."""

    def __init__(self, name: str, base_url: str) -> None:
        self._name = name
        self._base_url = base_url

    @cached_property
    def entry(self) -> "PriceCalculation | None":
        """Found by the server's address, or else by the name alone, since a proxy has the prices of its vendor."""
        vendor, _, bare_name = self._name.rpartition("/")
        return (
            _look_up(self._name, provider_api_url=self._base_url)
            or _look_up(self._name)
            or (_look_up(bare_name, provider_id=vendor) if vendor else None)
        )

    @property
    def is_loaded(self) -> bool:
        return "entry" in vars(self)

    @property
    def context_window(self) -> int | None:
        return self.entry.model.context_window if self.entry else None

    def price(self, counts: TokenCounts, **other_units: int) -> Decimal | None:
        if self.entry is None:
            return None
        from genai_prices import Usage

        units = {
            "input_tokens": max(counts.input_tokens, counts.cache_read_tokens + counts.cache_write_tokens),
            "output_tokens": counts.output_tokens,
            "cache_read_tokens": counts.cache_read_tokens,
            "cache_write_tokens": counts.cache_write_tokens,
            **other_units,
        }
        try:
            return self.entry.model.calc_price(Usage(**units), self.entry.provider).total_price
        except ValueError:
            return None


def _look_up(name: str, **provider: Any) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), name, **provider)
    except LookupError:
        return None
