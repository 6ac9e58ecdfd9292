"""Token counts of either endpoint. The input count already includes what was cached."""

from decimal import Decimal

from turnlog.adapters.models.transcript import Json, count
from turnlog.domain.turn.usage import TokenCounts


def read_usage(usage: Json, *, final: bool = True) -> TokenCounts:
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cost = usage.get("cost")
    # With a key of the user's own, OpenRouter's `cost` is only its fee.
    priced = isinstance(cost, int | float) and 0 <= cost < 10**9 and not usage.get("is_byok")
    return TokenCounts(
        input_tokens=count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        output_tokens=count(usage.get("completion_tokens") or usage.get("output_tokens")),
        cache_read_tokens=count(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        ),
        cache_write_tokens=count(details.get("cache_write_tokens")),
        cost_usd=Decimal(str(cost)) if priced else None,
        final=final,
    )
