"""The newest events of many aggregates, in one statement."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from turnlog.adapters.store import mapper
from turnlog.adapters.store.sql import Transaction
from turnlog.adapters.store.timeline import STORED_AT, mark_tables
from turnlog.commands.ports.store import Mark, Tail
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Recorded
from turnlog.projections.ports import Row

_LARGEST_EVENT = 256 * 2**10
"""A larger one is left to those who want it, so that it holds up no other aggregate's news."""


def read_tails(sql: Transaction, marks: Collection[Mark], limit: int) -> dict[str, Tail]:
    rows: dict[str, list[Row]] = {mark.aggregate_id: [] for mark in marks}
    first = f"""SELECT CASE WHEN max(originator_version) - {limit} > column2 THEN max(originator_version) - {limit}
        ELSE column2 END FROM {{events}} WHERE originator_id = column1"""
    for table, parameters in mark_tables(marks):
        statement = f"""SELECT originator_id, originator_version, {STORED_AT[sql.dialect]}, topic,
                CASE WHEN originator_version > column2 AND length(state) <= {_LARGEST_EVENT} THEN state END
            FROM {table} CROSS JOIN {{events}} WHERE originator_id = column1 AND originator_version >= ({first})"""
        for row in sql.rows(statement, parameters):
            rows[row[0]].append(row)
    return {aggregate_id: _tail(aggregate_id, sorted(found)) for aggregate_id, found in rows.items()}


def _tail(aggregate_id: str, rows: Sequence[Row]) -> Tail:
    events: list[Recorded] = []
    newest, topic = Mark(aggregate_id, 0), ""
    for _, version, at, topic, state in rows:
        recorded = _decoded(aggregate_id, version, topic, state) if version == newest.version + 1 else None
        if recorded:
            recorded.follows = newest.at
            events.append(recorded)
        else:
            events.clear()
        newest = Mark(aggregate_id, version, at)
    return Tail(newest, topic.removeprefix(mapper.INTERNAL), events)


def _decoded(aggregate_id: str, version: int, topic: str, state: bytes | None) -> Recorded | None:
    if state is not None:
        with suppress(StoreError):  # Whoever reads this aggregate by itself is told.
            return mapper.recorded(aggregate_id, version, topic, state)
    return None
