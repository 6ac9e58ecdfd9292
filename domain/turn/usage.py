"""What an attempt at a model call is billed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from turnlog.domain.errors import ModelError
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import UsageEvent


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
        counts, output = self.reported, -(-self.characters // 4)
        refused_outright = isinstance(error, ModelError) and counts is None and not self.characters
        if not self.sent or refused_outright:
            counts = TokenCounts()
        elif counts is None:
            counts = TokenCounts(request.estimated_tokens, output, final=False)
        elif not counts.final:
            counts = replace(counts, output_tokens=max(counts.output_tokens, output))
        cost = self.price(request.model, counts) if counts.cost_usd is None else counts.cost_usd
        return UsageEvent(
            input_tokens=max(counts.input_tokens, 0),
            output_tokens=max(counts.output_tokens, 0),
            cache_read_tokens=max(counts.cache_read_tokens, 0),
            cache_write_tokens=max(counts.cache_write_tokens, 0),
            cost_usd=f"{round(cost, 12).normalize():f}" if cost is not None and 0 <= cost < 10**9 else None,
            model=request.model,
            attempt=request.attempt,
            estimated=not counts.final,
            tools_offered=self.tools_offered,
        )


def total_cost(usage: Sequence[UsageEvent]) -> Decimal | None:
    """None if the price of any attempt is unknown."""
    costs = [Decimal(attempt.cost_usd) for attempt in usage if attempt.cost_usd is not None]
    return sum(costs, Decimal(0)) if len(costs) == len(usage) else None
