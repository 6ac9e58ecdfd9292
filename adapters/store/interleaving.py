"""The events of several aggregates in the log's order. Each call is one statement, and so sees one moment."""

from collections.abc import Collection, Mapping

from turnlog.adapters.store import mapper
from turnlog.adapters.store.sql import PAGE_BYTES, Transaction
from turnlog.adapters.store.timeline import STORED_AT
from turnlog.commands.ports.store import Interleaved, Mark, Passed, Step
from turnlog.domain.events.catalog import EVENT_CLASSES

_UNREAD = mapper.topics([name for name, cls in EVENT_CLASSES.items() if cls.internal and name != "tombstone"])


def read_interleaved(sql: Transaction, versions: Mapping[str, int], limit: int) -> Interleaved:
    # No aggregate can give more than `limit`, so none is scanned further. The `+ 0` keeps planners on its index.
    statement = f"""SELECT notification_id, originator_id, originator_version, topic,
            CASE WHEN topic IN ({",".join("?" * len(_UNREAD))}) THEN substr(state, 1, 0) ELSE state END AS state
        FROM {{events}} WHERE notification_id IN (
            SELECT notification_id + 0
            FROM (VALUES {",".join(["(?,?)"] * len(versions))}) AS marks CROSS JOIN {{events}}
            WHERE originator_id = column1 AND originator_version BETWEEN column2 + 1 AND column2 + {limit}
            ORDER BY 1 LIMIT {limit})
        ORDER BY notification_id"""
    rows = sql.event_rows(statement, [*_UNREAD, *(value for mark in versions.items() for value in mark)])
    steps = [
        Step(position, key, version, None if topic in _UNREAD else mapper.recorded(key, version, topic, state))
        for position, key, version, topic, state in rows
    ]
    return Interleaved(steps, len(rows) == limit or sum(len(row[-1]) for row in rows) > PAGE_BYTES)


def read_passed(sql: Transaction, aggregate_ids: Collection[str], position: int) -> dict[str, Passed]:
    statement = f"""SELECT originator_id, originator_version, {STORED_AT[sql.dialect]}, notification_id, topic
        FROM (VALUES {",".join(["(?)"] * len(aggregate_ids))}) AS ids CROSS JOIN {{events}}
        WHERE originator_id = column1 AND originator_version = (
            SELECT originator_version FROM {{events}} WHERE originator_id = column1 AND notification_id + 0 <= ?
            ORDER BY originator_version DESC LIMIT 1)"""
    return {
        row[0]: Passed(Mark(*row[:3]), row[3], row[4].removeprefix(mapper.INTERNAL))
        for row in sql.rows(statement, [*aggregate_ids, position])
    }
