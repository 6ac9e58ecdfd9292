"""What the queries of `strategies` give."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from turnlog.domain.strategy.experiment import Experiment
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.views import plan_view, snapshot_view


@dataclass(frozen=True, kw_only=True)
class StrategySummary:
    """What a list shows of a strategy, which is read without its steps."""

    id: str
    """Its conversation's stream id."""
    name: str
    is_named: bool = True
    """False while `name` is only made from its last step, or is the placeholder of an empty one."""
    description: str | None
    site_id: str | None
    record_type: str | None
    root_step_id: str | None
    step_count: int
    result_count: int | None
    wdk_strategy_id: int | None
    wdk_url: str | None
    is_saved: bool
    dismissed: bool
    created_at: datetime
    updated_at: datetime
    cursor: int
    """Pass it as `before` for the next page."""


def summary_fields(state: StrategyState) -> dict[str, Any]:
    """Those of `StrategySummary` that follow from the state."""
    graph = state.graph
    return {
        "id": state.stream_id,
        "name": state.name,
        "is_named": state.is_named,
        "description": state.heading.description,
        "site_id": state.heading.site_id,
        "record_type": graph.record_type,
        "root_step_id": graph.root,
        "step_count": len(graph),
        "result_count": state.result_count,
        "wdk_strategy_id": state.wdk_strategy_id,
        "wdk_url": state.link.url if state.link else None,
        "is_saved": state.is_saved,
        "dismissed": state.dismissed,
    }


@dataclass(frozen=True, kw_only=True)
class StrategyView(StrategySummary):
    counts: dict[str, int]
    """By step id. A step is left out until it has been counted."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the call that counted it has to tell, such as that a file holds no ids. `get` and `list` give none."""
    _state: StrategyState = field(repr=False)

    @classmethod
    def of(cls, state: StrategyState, created_at: datetime, updated_at: datetime, cursor: int) -> "StrategyView":
        fields = summary_fields(state)
        return cls(
            **fields,
            counts=dict(state.counts),
            created_at=created_at,
            updated_at=updated_at,
            cursor=cursor,
            _state=state,
        )

    @property
    def graph(self) -> dict[str, Any]:
        """The protocol's snapshot, with `steps` and `edges`."""
        return snapshot_view(self._state)

    @property
    def plan(self) -> dict[str, Any] | None:
        """None unless the graph has exactly one root."""
        return plan_view(self._state)


class ExperimentView(Experiment):
    created_at: datetime
    cursor: int
    """Pass it as `before` for the next page."""
