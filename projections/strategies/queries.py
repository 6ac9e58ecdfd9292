"""Queries on the `strategies` read model. Each reads one owner's rows."""

import json
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.base import events_in, to_datetime
from turnlog.domain.owner import Owner
from turnlog.domain.strategy import events as strategy_events
from turnlog.domain.strategy.events import Heading
from turnlog.domain.strategy.state import LOCAL_SITE, StrategyState, site_or_none
from turnlog.projections.columns import parameter
from turnlog.projections.ports import Row, Sql
from turnlog.projections.strategies.views import ExperimentView, StrategySummary, StrategyView

MOST_PAGE_BYTES = 8 * 2**20
_SUMMARY = "SELECT summary, created_at, updated_at, position FROM {strategies}"
_STRATEGY = "SELECT state, created_at, updated_at, position FROM {strategies}"
_EXPERIMENT = "SELECT body, created_at, position FROM {experiments}"
_CLASSES = {event.type: event for event in events_in(strategy_events)}


@dataclass(frozen=True)
class StrategyFilter:
    """None stands for any. The site `local` is the catalog."""

    site_id: str | None = None
    dismissed: bool | None = None
    has_steps: bool = False
    wdk_strategy_id: int | None = None

    def conditions(self, before: int | None) -> dict[str, Any]:
        return {
            "site_id = ?": parameter(site_or_none(self.site_id) or LOCAL_SITE) if self.site_id else None,
            "dismissed = ?": None if self.dismissed is None else int(self.dismissed),
            "step_count >= ?": int(self.has_steps),
            "wdk_strategy_id = ?": self.wdk_strategy_id,
            "position < ?": before,
        }


def strategy(sql: Sql, owner: Owner, conversation_id: str) -> StrategyView | None:
    rows = _select(sql, _STRATEGY, owner, {"conversation_id = ?": conversation_id})
    return _strategy(rows[0]) if rows else None


def strategy_as_of(sql: Sql, owner: Owner, conversation_id: str, holder: str, position: int) -> StrategyView | None:
    """The strategy at a log position in the conversation `holder`, which is this one or one of its ancestors."""
    now = strategy(sql, owner, conversation_id)
    if now is None:
        return None
    ancestor: str | None = conversation_id
    while ancestor != holder:
        rows = sql.rows("SELECT forked_from FROM {strategies} WHERE conversation_id = ?", (ancestor,))
        if not rows or (ancestor := rows[0][0]) is None:
            raise NotFoundError("That turn is not one of this strategy's conversation.")
    past = "FROM {strategy_history} WHERE conversation_id = ? AND position <= ?"
    rows = sql.rows(
        f"SELECT type, event, checkpoint {past} "
        f"AND position >= (SELECT MAX(position) {past} AND checkpoint IS NOT NULL) ORDER BY position",
        (holder, position) * 2,
    )
    state = StrategyState(heading=Heading(site_id=now.site_id))
    for kind, event, checkpoint in rows:
        if checkpoint:
            state = StrategyState.model_validate_json(checkpoint)
        else:
            state = state.after(_CLASSES[kind].model_validate_json(event))
    return StrategyView.of(state.model_copy(update={"stream_id": now.id}), now.created_at, now.updated_at, now.cursor)


def strategies(
    sql: Sql, owner: Owner, chosen: StrategyFilter, *, limit: int | None = None, before: int | None = None
) -> list[StrategyView]:
    return [_strategy(row) for row in _select(sql, _STRATEGY, owner, chosen.conditions(before), limit)]


def summary_page(
    sql: Sql, owner: Owner, chosen: StrategyFilter, *, limit: int, before: int | None
) -> tuple[list[StrategySummary], bool]:
    """With whether more follow."""
    conditions = chosen.conditions(before)
    count, has_more = _page_length(sql, "{strategies}", owner, conditions, limit)
    return [
        StrategySummary(
            **json.loads(summary), created_at=to_datetime(created), updated_at=to_datetime(updated), cursor=position
        )
        for summary, created, updated, position in _select(sql, _SUMMARY, owner, conditions, count)
    ], has_more


def experiments(
    sql: Sql, owner: Owner, *, experiment_id: str | None = None, limit: int | None = None, before: int | None = None
) -> list[ExperimentView]:
    conditions = {"aggregate_id = ?": experiment_id and parameter(experiment_id), "position < ?": before}
    return [
        ExperimentView.model_validate({**json.loads(body), "created_at": to_datetime(at), "cursor": position})
        for body, at, position in _select(sql, _EXPERIMENT, owner, conditions, limit)
    ]


def experiment_page(sql: Sql, owner: Owner, *, limit: int, before: int | None) -> tuple[list[ExperimentView], bool]:
    """With whether more follow."""
    count, has_more = _page_length(sql, "{experiments}", owner, {"position < ?": before}, limit)
    return experiments(sql, owner, limit=count, before=before), has_more


def _page_length(sql: Sql, table: str, owner: Owner, conditions: Mapping[str, Any], limit: int) -> tuple[int, bool]:
    """How many rows fit in a page, and whether more follow. The first always fits."""
    sizes = [size for (size,) in _select(sql, f"SELECT listed_bytes FROM {table}", owner, conditions, limit + 1)]
    count = max(bisect_right(list(accumulate(sizes[:limit])), MOST_PAGE_BYTES), 1)
    return count, len(sizes) > count


def _select(sql: Sql, select: str, owner: Owner, conditions: Mapping[str, Any], limit: int | None = None) -> list[Row]:
    """Newest first. A condition whose value is None is left out."""
    given = {"tenant_id = ?": parameter(owner.tenant_id), "user_id = ?": parameter(owner.user_id)}
    given |= {condition: value for condition, value in conditions.items() if value is not None}
    ending = "" if limit is None else f" LIMIT {int(limit)}"
    return sql.rows(f"{select} WHERE {' AND '.join(given)} ORDER BY position DESC{ending}", list(given.values()))


def _strategy(row: Row) -> StrategyView:
    state, created_at, updated_at, position = row
    return StrategyView.of(
        StrategyState.model_validate_json(state), to_datetime(created_at), to_datetime(updated_at), position
    )
