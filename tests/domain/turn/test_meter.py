"""Whatever cost a provider or a model states, its usage can be logged."""

from decimal import Decimal

from hypothesis import example, given
from hypothesis import strategies as st

from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.turn.usage import Meter, TokenCounts


@given(st.decimals())
@example(Decimal("-0.0"))
@example(Decimal("999999999.9999999999999"))
@example(Decimal("NaN"))
def test_a_cost_is_kept_to_twelve_places_or_is_unknown(cost):
    meter = Meter(lambda *_: cost, sent=True, reported=TokenCounts(1, 1))
    logged = meter.usage(ModelRequestEvent(attempt=1, digest="", model="m")).cost_usd
    if logged is None:
        assert not cost.is_finite() or not 0 <= cost < 10**9 - 1
    else:
        assert abs(Decimal(logged) - cost) <= Decimal("1e-12")
