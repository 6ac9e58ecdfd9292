"""The `mentions` read model: a Markdown block for each strategy and experiment."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from turnlog.domain.events.base import Logged, events_in
from turnlog.domain.events.conversation import ConversationRenamedEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.owner import Owner
from turnlog.domain.right_of_way import give_way
from turnlog.domain.strategy import events as strategy_events
from turnlog.domain.strategy.events import ExperimentRecordedEvent, StrategyOpenedEvent
from turnlog.domain.strategy.mention_text import experiment_block, strategy_block
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.strategy import strategy_id_of
from turnlog.projections.columns import pack, parameter, unpack
from turnlog.projections.ports import Row, Sql, Table
from turnlog.projections.staged import StagedProjector, Write

_COLUMNS = ("aggregate_id", "tenant_id", "user_id", "kind", "entity_id", "block", "state")
_REPLACE = "ON CONFLICT (aggregate_id) DO UPDATE SET block = excluded.block, state = excluded.state"


class MentionsProjector(StagedProjector):
    name = "mentions"
    types = frozenset(event.type for event in events_in(strategy_events)) | {
        ConversationRenamedEvent.type,
        ErasedEvent.type,
    }
    tables: ClassVar[Mapping[str, Table]] = {
        "mentions": Table(
            "aggregate_id TEXT PRIMARY KEY, tenant_id TEXT, user_id TEXT, kind TEXT, entity_id TEXT, block TEXT, "
            "state TEXT",
            ("(tenant_id, user_id, entity_id)",),
        )
    }

    def stage(self, sql: Sql, events: Sequence[Logged]) -> Write:
        edited = {_key(logged) for logged in events}
        known = sql.rows_in("SELECT aggregate_id, state FROM {mentions} WHERE aggregate_id IN (...)", edited)
        states = {key: StrategyState.model_validate_json(state) for key, state in known}
        latest: dict[str, Logged] = {}
        gone: list[str] = []
        for logged in events:
            key, event = _key(logged), logged.event
            if isinstance(event, ErasedEvent):
                gone += event.aggregate_ids
                for erased in event.aggregate_ids:
                    states.pop(erased, None)
                    latest.pop(erased, None)
            elif isinstance(event, ExperimentRecordedEvent):
                latest[key] = logged
            elif key in states or isinstance(event, StrategyOpenedEvent):
                states[key] = states.get(key, StrategyState()).after(event)
                latest[key] = logged
        rows = [_row(logged, states) for logged in latest.values()]

        def write(sql: Sql) -> None:
            sql.rows_in("DELETE FROM {mentions} WHERE aggregate_id IN (...) RETURNING 1", gone)
            sql.insert("mentions", _COLUMNS, rows, _REPLACE)

        return write


def _key(logged: Logged) -> str:
    """The row that an event changes. Renaming a conversation changes its strategy's row, as they share a title."""
    renamed = isinstance(logged.event, ConversationRenamedEvent)
    return strategy_id_of(logged.originator_id) if renamed else logged.originator_id


def _row(logged: Logged, states: dict[str, StrategyState]) -> Row:
    start = (_key(logged), *map(pack, logged.identity.owner))
    if isinstance(event := logged.event, ExperimentRecordedEvent):
        return (*start, "experiment", event.experiment.id, experiment_block(event.experiment), None)
    state = states[_key(logged)]
    stored = state.model_dump_json(exclude_defaults=True)
    give_way(len(stored))
    return (*start, "strategy", pack(state.stream_id), strategy_block(state), stored)


def blocks(sql: Sql, owner: Owner, ids: Collection[str]) -> dict[tuple[str, str], str]:
    """The owner's blocks, by their kind and id."""
    rows = sql.rows_in(
        "SELECT kind, entity_id, block FROM {mentions} WHERE tenant_id = ? AND user_id = ? AND entity_id IN (...)",
        {parameter(entity_id) for entity_id in ids},
        [parameter(part) for part in owner],
    )
    return {(kind, unpack(entity_id)): block for kind, entity_id, block in rows}


def lacks_name(sql: Sql, owner: Owner, stream_id: str) -> bool:
    """Whether that strategy has steps, and a name that is only made from the last of them."""
    rows = sql.rows(
        "SELECT state FROM {mentions} WHERE tenant_id = ? AND user_id = ? AND entity_id = ? AND kind = 'strategy'",
        [parameter(part) for part in (*owner, stream_id)],
    )
    states = (StrategyState.model_validate_json(stored) for (stored,) in rows)
    return any(state.steps and not state.is_named for state in states)
