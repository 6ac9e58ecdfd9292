"""Inserting many events with as little work in this process as can be, since the log's lock is held meanwhile."""

from collections.abc import Sequence
from itertools import accumulate

from turnlog.adapters.store.schema import EVENT_COLUMNS
from turnlog.adapters.store.sql import Transaction
from turnlog.commands.ports.admin import StoredRow

# Six parameters for any number of rows: the driver takes longer over a parameter than the server over a row. Not COPY,
# during which the session is not idle, so that a suspended process would keep the lock for good.
_FROM_LISTS = f"""INSERT INTO {{events}} ({", ".join(EVENT_COLUMNS)})
    SELECT aggregate_id, version, topic, substring(?::bytea FROM start FOR size) FROM unnest(
        string_to_array(?, ' '), string_to_array(?, ' ')::bigint[], string_to_array(?, ' '),
        string_to_array(?, ' ')::int[], string_to_array(?, ' ')::int[]
    ) WITH ORDINALITY AS given (aggregate_id, version, topic, start, size, place) ORDER BY place"""


def insert_events(sql: Transaction, rows: Sequence[StoredRow]) -> None:
    """In their order. No id or topic may hold a space."""
    if sql.dialect == "sqlite" or not rows:
        sql.insert("events", EVENT_COLUMNS, rows)
        return
    ids, versions, topics, states = zip(*rows, strict=True)
    sizes = list(map(len, states))
    columns = (ids, map(str, versions), topics, map(str, accumulate(sizes[:-1], initial=1)), map(str, sizes))
    sql.execute(_FROM_LISTS, [b"".join(states), *map(" ".join, columns)])
