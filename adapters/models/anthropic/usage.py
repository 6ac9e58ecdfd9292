"""Token counts of a Messages stream."""

from dataclasses import replace

from turnlog.adapters.models.prices import stated_cost, tier_of
from turnlog.adapters.models.transcript import Json, count
from turnlog.domain.turn.usage import TokenCounts

# The top-level counts leave these out, and they are billed all the same.
_SIDE_CALLS = ("compaction", "advisor_message")


def read_usage(usage: Json, *, final: bool, has_spoken: bool = False) -> TokenCounts:
    own = _counts_of(usage)
    side_calls = tuple(
        (str(it["model"]) if it.get("model") else None, _counts_of(it))
        for it in usage.get("iterations", ())
        if it.get("type") in _SIDE_CALLS
    )
    calls = [own, *(call for _, call in side_calls)]
    # A proxy sends zero for a count that it lacks.
    is_counted = any(call.input_tokens for call in calls) and (
        any(call.output_tokens for call in calls) or not has_spoken
    )
    return replace(
        own,
        input_tokens=sum(call.input_tokens for call in calls),
        output_tokens=sum(call.output_tokens for call in calls),
        cache_read_tokens=sum(call.cache_read_tokens for call in calls),
        cache_write_tokens=sum(call.cache_write_tokens for call in calls),
        cost_usd=stated_cost(usage),
        final=final and is_counted,
        tier=tier_of(usage),
        side_calls=side_calls,
    )


def _counts_of(usage: Json) -> TokenCounts:
    """Anthropic's input count leaves out what was cached."""
    fresh, output, read, written = (
        count(usage.get(key))
        for key in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    breakdown = {
        "web_searches": count((usage.get("server_tool_use") or {}).get("web_search_requests")),
        "cache_write_1h_tokens": count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
    }
    used = {name: amount for name, amount in breakdown.items() if amount}
    return TokenCounts(fresh + read + written, output, read, written, breakdown=used)
