"""Comparing the index with the first events that it was made from, and mending it. Every call blocks."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from pydantic_core import to_json

from turnlog.adapters.store import mapper
from turnlog.adapters.store.schema import IDENTITY_COLUMNS
from turnlog.adapters.store.sql import Transaction, inserts
from turnlog.commands.ports.admin import Misindexed
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Identity
from turnlog.projections.ports import Row

_PAGE = 1_000
_START_BYTES = 4_096
IDENTITY = ", ".join(f"a.{column}" for column in IDENTITY_COLUMNS[1:])
"""Of the index row `a`, for `identity_of`."""


def identity_of(values: Sequence[str | bytes | None]) -> Identity:
    """SQLite takes bytes into a column of text."""
    return Identity._make(value.decode(errors="replace") if isinstance(value, bytes) else value for value in values)


def misindexed(sql: Transaction, only: Collection[str] | None) -> Iterator[Misindexed]:
    for aggregate_id, topic, start, *values in _first_events(sql, only):
        indexed, state = None if values[0] is None else identity_of(values), start
        if len(start) == _START_BYTES:
            if indexed and indexed.kind == "attachment" and _names_owner(start, indexed):
                continue  # Files may be most of the log's bytes, so they are read only when in doubt.
            statement = "SELECT state FROM {events} WHERE originator_id = ? AND originator_version = 1"
            [(state,)] = sql.rows(statement, [aggregate_id])
        with suppress(StoreError):  # The index is then all that there is to go by.
            logged = mapper.decode(aggregate_id, 1, topic, state)[1].identity(aggregate_id)
            if logged and logged != indexed:
                yield Misindexed(aggregate_id, indexed, logged)


def add(sql: Transaction, identities: Collection[tuple[str, Identity]]) -> set[str]:
    rows = [(aggregate_id, *identity) for aggregate_id, identity in identities]
    statements = inserts("aggregates", IDENTITY_COLUMNS, rows, "ON CONFLICT DO NOTHING RETURNING aggregate_id")
    return {row[0] for row in rows} - {row[0] for statement in statements for row in sql.rows(*statement)}


def replace(sql: Transaction, aggregate_id: str, identity: Identity) -> None:
    sql.execute("DELETE FROM {aggregates} WHERE aggregate_id = ?", [aggregate_id])
    if add(sql, [(aggregate_id, identity)]):  # Its owner has used the key afresh meanwhile.
        add(sql, [(aggregate_id, identity._replace(key=None))])


def _first_events(sql: Transaction, only: Collection[str] | None) -> Iterator[Row]:
    start = f"substr(e.state, 1, {_START_BYTES})"
    start = f"CAST({start} AS BLOB)" if sql.dialect == "sqlite" else start
    statement = f"""SELECT e.originator_id, e.topic, coalesce({start}, ''), {IDENTITY}
        FROM {{events}} e LEFT JOIN {{aggregates}} a ON a.aggregate_id = e.originator_id
        WHERE e.originator_version = 1"""
    if only is not None:
        yield from sql.rows_in(f"{statement} AND e.originator_id IN (...)", only)
        return
    after = ""
    while page := sql.rows(f"{statement} AND e.originator_id > ? ORDER BY 1 LIMIT {_PAGE}", [after]):
        yield from page
        after = page[-1][0]


def _names_owner(start: bytes, identity: Identity) -> bool:
    return to_json(identity.owner._asdict())[:-1] in start
