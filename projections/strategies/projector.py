"""Folds strategies and experiments into tables. Every conversation has a strategy, if only an empty one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from turnlog.domain.content import Value
from turnlog.domain.events.base import Logged, events_in
from turnlog.domain.events.conversation import ConversationOpenedEvent, ConversationRenamedEvent, TurnQueuedEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.right_of_way import give_way
from turnlog.domain.strategy import events as strategy_events
from turnlog.domain.strategy.events import ExperimentRecordedEvent, Heading
from turnlog.domain.strategy.state import LOCAL_SITE, StrategyState, site_or_none
from turnlog.domain.text import utf8_size
from turnlog.projections.columns import pack, to_json, upsert
from turnlog.projections.ports import Row, Sql, Table
from turnlog.projections.staged import StagedProjector, Write
from turnlog.projections.strategies.views import summary_fields

_CHECKPOINT_EVERY = 64
_CONVERSATION_EVENTS = (ConversationOpenedEvent, ConversationRenamedEvent, TurnQueuedEvent)
_OPENED = ("conversation_id", "tenant_id", "user_id", "forked_from", "created_at")
_ACTIVITY = ("conversation_id", "updated_at", "position")
_STATE = (*_ACTIVITY, "site_id", "dismissed", "step_count", "wdk_strategy_id", "listed_bytes", "summary", "state")
_HISTORY = ("conversation_id", "position", "type", "event", "checkpoint")
_EXPERIMENT = ("aggregate_id", "tenant_id", "user_id", "created_at", "position", "listed_bytes", "body")


def stored(value: Value) -> str:
    text = value.model_dump_json(exclude_defaults=True)
    give_way(len(text))
    return text


class StrategiesProjector(StagedProjector):
    name = "strategies"
    version = 4
    types = frozenset(event.type for event in events_in(strategy_events)) | {
        event.type for event in (*_CONVERSATION_EVENTS, ErasedEvent)
    }
    tables: ClassVar[Mapping[str, Table]] = {
        "strategies": Table(
            "conversation_id TEXT PRIMARY KEY, tenant_id TEXT, user_id TEXT, forked_from TEXT, created_at BIGINT, "
            "updated_at BIGINT, position BIGINT, site_id TEXT, dismissed BIGINT, step_count BIGINT, "
            "wdk_strategy_id BIGINT, listed_bytes BIGINT, summary TEXT, state TEXT",
            ("(tenant_id, user_id, position)",),
        ),
        # To get a past state, take the last checkpoint before it and apply the few events since.
        "strategy_history": Table(
            "conversation_id TEXT, position BIGINT, type TEXT, event TEXT, checkpoint TEXT, "
            "PRIMARY KEY (conversation_id, position)"
        ),
        "experiments": Table(
            "aggregate_id TEXT PRIMARY KEY, tenant_id TEXT, user_id TEXT, created_at BIGINT, position BIGINT, "
            "listed_bytes BIGINT, body TEXT",
            ("(tenant_id, user_id, position)",),
        ),
    }

    def portion(self, events: Sequence[Logged]) -> int:
        """Up to an erasure, so that what follows it is folded on the tables as it left them."""
        erasures = (count for count, logged in enumerate(events, 1) if isinstance(logged.event, ErasedEvent))
        return next(erasures, len(events))

    def stage(self, sql: Sql, events: Sequence[Logged]) -> Write:
        if isinstance(last := events[-1].event, ErasedEvent):
            return _Page(sql, events[:-1], last.aggregate_ids).write
        return _Page(sql, events, ()).write


@dataclass
class _Entry:
    state: StrategyState | None = None
    """None if the page has only new turns for this conversation. That is the usual case, and saves reading it."""
    latest: Logged | None = None


class _Page:
    def __init__(self, sql: Sql, events: Sequence[Logged], erased: Sequence[str]) -> None:
        self._erased = erased
        self._touched: list[Row] = []
        self._changed: list[Row] = []
        self._opened: list[Row] = []
        self._history: list[Row] = []
        self._experiments: list[Row] = []
        self._entries = _read(sql, events)
        for logged in events:
            self._fold(logged)
        for key, entry in self._entries.items():
            self._add_row(key, entry)

    def _fold(self, logged: Logged) -> None:
        event, key = logged.event, logged.identity.conversation_id or ""
        if isinstance(event, ExperimentRecordedEvent):
            body = stored(event.experiment)
            self._experiments.append(
                (logged.originator_id, *_owner(logged), logged.at, logged.position, utf8_size(body), body)
            )
            return
        if isinstance(event, ConversationOpenedEvent):
            heading = Heading(site_id=site_or_none(event.site_id))
            self._entries[key] = _Entry(StrategyState(stream_id=event.stream_id, heading=heading))
            self._opened.append((key, *_owner(logged), event.fork and event.fork.conversation_id, logged.at))
        entry = self._entries.get(key)
        if entry is None:
            return
        entry.latest = logged
        if entry.state and isinstance(event, ConversationRenamedEvent):
            entry.state = entry.state.after(event)
        elif entry.state and not isinstance(event, _CONVERSATION_EVENTS):
            entry.state = entry.state.after(event)
            checkpoint = stored(entry.state) if logged.originator_version % _CHECKPOINT_EVERY == 1 else None
            self._history.append((key, logged.position, event.type, None if checkpoint else stored(event), checkpoint))

    def _add_row(self, key: str, entry: _Entry) -> None:
        if entry.latest is None:
            return
        row = (key, entry.latest.at, entry.latest.position)
        if state := entry.state:
            site, summary = pack(state.heading.site_id or LOCAL_SITE), to_json(summary_fields(state))
            filters = site, int(state.dismissed), len(state.steps), state.wdk_strategy_id
            self._changed.append((*row, *filters, utf8_size(summary), summary, stored(state)))
        else:
            self._touched.append(row)

    def write(self, sql: Sql) -> None:
        upsert(sql, "strategies", _OPENED, self._opened)
        upsert(sql, "strategies", _ACTIVITY, self._touched)
        upsert(sql, "strategies", _STATE, self._changed)
        sql.insert("strategy_history", _HISTORY, self._history)
        sql.insert("experiments", _EXPERIMENT, self._experiments)
        if self._erased:
            _erase(sql, self._erased)


def _owner(logged: Logged) -> tuple[str, str]:
    return pack(logged.identity.tenant_id), pack(logged.identity.user_id)


def _read(sql: Sql, events: Sequence[Logged]) -> dict[str, _Entry]:
    by_turn: set[str] = set()
    by_edit: set[str] = set()
    new: set[str] = set()
    for logged in events:
        if key := logged.identity.conversation_id:
            match logged.event:
                case ConversationOpenedEvent():
                    new.add(key)
                case TurnQueuedEvent():
                    by_turn.add(key)
                case event if not isinstance(event, ExperimentRecordedEvent):
                    by_edit.add(key)
    statement = "SELECT conversation_id{} FROM {{strategies}} WHERE conversation_id IN (...)"
    entries = {key: _Entry() for (key,) in sql.rows_in(statement.format(""), by_turn - by_edit - new)}
    for key, state in sql.rows_in(statement.format(", state"), by_edit - new):
        entries[key] = _Entry(StrategyState.model_validate_json(state))
    return entries


def _erase(sql: Sql, aggregate_ids: Sequence[str]) -> None:
    sql.rows_in("DELETE FROM {strategies} WHERE conversation_id IN (...) RETURNING 1", aggregate_ids)
    sql.rows_in("DELETE FROM {strategy_history} WHERE conversation_id IN (...) RETURNING 1", aggregate_ids)
    sql.rows_in("DELETE FROM {experiments} WHERE aggregate_id IN (...) RETURNING 1", aggregate_ids)
