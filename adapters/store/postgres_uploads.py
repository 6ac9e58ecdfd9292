"""Stores a large event before the log's lock is taken, since PostgreSQL needs tenths of a second for megabytes.

Its row goes in under a passing name. Under the lock it gets its real name and its position, which moves none of its
bytes. All of this is one transaction, so no reader sees that name.
"""

import secrets
from collections.abc import Sequence
from itertools import groupby

from turnlog.adapters.store.schema import EVENT_COLUMNS
from turnlog.adapters.store.sql import Statement, inserts
from turnlog.projections.ports import Row

LARGE_EVENT_BYTES = 128 * 2**10
_PLACE = """UPDATE {events} SET originator_id = ?, originator_version = ?, notification_id = DEFAULT
    WHERE originator_id = ?"""


def appending(events: Sequence[Row]) -> tuple[list[Statement], list[Statement]]:
    """The statements that append these rows in order: those before the lock, and those under it."""
    uploads: list[Statement] = []
    appends: list[Statement] = []
    for are_large, rows in groupby(events, lambda row: len(row[-1]) >= LARGE_EVENT_BYTES):
        if not are_large:
            appends += inserts("events", EVENT_COLUMNS, list(rows))
            continue
        for aggregate_id, version, *rest in rows:
            # Under its real name it would block a rival for that version, who may hold the lock that we wait for.
            name = f"upload {secrets.token_hex(16)}"
            uploads += inserts("events", EVENT_COLUMNS, [(name, version, *rest)])
            appends.append(Statement(_PLACE, [aggregate_id, version, name]))
    return uploads, appends
