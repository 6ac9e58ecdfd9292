"""What an attempt at a model call is billed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from turnlog.domain.errors import ModelError
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import UsageEvent

_MOST_DOLLARS = 999_999_999


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """An attempt's totals so far; later counts replace earlier ones. `input_tokens` includes cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: Decimal | None = None
    """Only where the provider itself says."""
    final: bool = True
    """False while the output count is still to come."""
    tier: Mapping[str, str] = field(default_factory=dict)
    """What the reply says of how it was served, such as its `service_tier`."""
    breakdown: Mapping[str, int] = field(default_factory=dict)
    """Amounts that may have a price of their own, such as audio tokens and searches, by the price table's names."""
    side_calls: Sequence[tuple[str | None, "TokenCounts"]] = ()
    """Calls that the provider made on the way, each with its model if that is another. The totals include them."""

    @property
    def is_empty(self) -> bool:
        return not (self.input_tokens or self.output_tokens)


_UNREPORTED = TokenCounts(final=False)

Price = Callable[[str, TokenCounts], Decimal | None]
"""Dollars for these tokens of this model, or None where its price is unknown."""


@dataclass(slots=True)
class Meter:
    """What was seen of one attempt, from which its usage follows however it ends."""

    price: Price
    tools_offered: int = 0
    sent: bool = False
    reported: TokenCounts | None = None
    characters: int = 0
    """Of output. They give an estimate where the provider's count never came."""

    def usage(self, request: ModelRequestEvent, error: BaseException | None = None) -> UsageEvent:
        counts = self.reported or _UNREPORTED
        uncounted = counts.is_empty and not counts.final and counts.cost_usd is None
        if not self.sent or (isinstance(error, ModelError) and uncounted and not self.characters):
            counts = TokenCounts()
        elif not counts.final:
            counts = replace(
                counts,
                input_tokens=counts.input_tokens or request.estimated_tokens,
                output_tokens=max(counts.output_tokens, -(-self.characters // 4)),
            )
        cost = self.price(request.model, counts) if counts.cost_usd is None else counts.cost_usd
        return UsageEvent(
            input_tokens=max(counts.input_tokens, 0),
            output_tokens=max(counts.output_tokens, 0),
            cache_read_tokens=max(counts.cache_read_tokens, 0),
            cache_write_tokens=max(counts.cache_write_tokens, 0),
            cost_usd=_dollars(cost),
            model=request.model,
            attempt=request.attempt,
            estimated=not counts.final,
            tools_offered=self.tools_offered,
        )


def _dollars(cost: Decimal | None) -> str | None:
    """As the log holds it: with no sign, which a zero can have, and with nine digits before the point at most."""
    if cost is None or not (cost.is_finite() and 0 <= cost <= _MOST_DOLLARS):
        return None
    return f"{abs(round(cost, 12)).normalize():f}"


def total_cost(usage: Sequence[UsageEvent]) -> Decimal | None:
    """None if the price of any attempt is unknown."""
    costs = [Decimal(attempt.cost_usd) for attempt in usage if attempt.cost_usd is not None]
    return sum(costs, Decimal(0)) if len(costs) == len(usage) else None
