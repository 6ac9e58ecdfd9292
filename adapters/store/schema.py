"""The store's own tables, and the number of their format."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from turnlog.adapters.store.sql import Backend, Statement, Transaction, in_batches, inserts
from turnlog.domain.errors import NoLogError, StoreError, UnavailableError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.conversation import ConversationOpenedEvent
from turnlog.domain.events.record import RecordOpenedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import NO_USER

FORMAT = 1
"""Rises only for a change that older code can't read."""

EVENT_COLUMNS = ("originator_id", "originator_version", "topic", "state")
IDENTITY_COLUMNS = ("aggregate_id", "kind", "tenant_id", "user_id", "conversation_id", "lookup_key")
NO_USER_SQL = f"'{NO_USER}'"
LEASE_ACTIVE_FROM = "(CASE WHEN state IN ('ready', 'running') OR cancelled = 1 THEN 0 ELSE due_at END)"
"""When a turn first needs a worker's attention. With its index, a poll passes over the turns that wait."""
_LEASE_INDEX = f"CREATE INDEX IF NOT EXISTS {{leases}}_by_activity ON {{leases}} ({LEASE_ACTIVE_FROM})"


def ensure_tables(backend: Backend, *, create: bool) -> None:
    no_grants = "This role may not read the log. Grant it data rights on turnlog's tables and sequences."
    with _advising(no_grants), backend.single() as sql:
        if has_tables := backend.has_tables(sql):
            _check_format(backend, sql)
            if not create or sql.exists("leases_by_activity"):
                return None
    if has_tables:
        # A log of an earlier release. It works without the index, so a role that may not make it goes on.
        with suppress(StoreError, UnavailableError), backend.creating() as sql:
            sql.execute(_LEASE_INDEX)
        return None
    if not create:
        advice = " Or make its tables with: turnlog migrate" * (sql.dialect == "postgresql")
        raise NoLogError(
            f"{backend.location} is not a turnlog database. Name another with --dsn or TURNLOG_DSN.{advice}"
        )
    with _advising("There is no log yet, and this role may not make one. As the schema's owner, run: turnlog migrate"):
        return _create_tables(backend)


@contextmanager
def _advising(without_rights: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        if getattr(error.__cause__, "sqlstate", None) != "42501":  # insufficient_privilege
            raise
        raise StoreError(without_rights) from error


def _create_tables(backend: Backend) -> None:
    with backend.creating() as sql:
        if not backend.has_tables(sql):
            for statement in _definitions(sql.dialect == "sqlite"):
                sql.execute(statement)
            sql.execute("INSERT INTO {meta} (name, value) VALUES ('format', ?)", [str(FORMAT)])
            # Tells this log's news from another's in a Redis that they share.
            sql.execute("INSERT INTO {meta} (name, value) VALUES ('id', ?)", [secrets.token_hex(8)])
        return _check_format(backend, sql)


def log_id(backend: Backend) -> str:
    with backend.single() as sql:
        return str(sql.rows("SELECT value FROM {meta} WHERE name = 'id'")[0][0])


def _check_format(backend: Backend, sql: Transaction) -> None:
    found = sql.rows("SELECT value FROM {meta} WHERE name = 'format'")
    if found != [(str(FORMAT),)]:
        number = found[0][0] if found else "missing"
        raise StoreError(f"{backend.location} has format {number}, and this turnlog reads {FORMAT}. Upgrade turnlog.")


def _definitions(sqlite: bool) -> list[str]:
    # SQLite reuses the rowid of a deleted last row, which a projector would skip. So no event is ever deleted.
    position = "INTEGER PRIMARY KEY" if sqlite else "BIGSERIAL PRIMARY KEY"
    blob, compact, key = ("BLOB", " WITHOUT ROWID", "TEXT") if sqlite else ("BYTEA", "", 'TEXT COLLATE "C"')
    return [
        "CREATE TABLE {meta} (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        f"""CREATE TABLE {{events}} (
            originator_id {key} NOT NULL, originator_version BIGINT NOT NULL, topic TEXT NOT NULL,
            state {blob} NOT NULL, notification_id {position}, UNIQUE (originator_id, originator_version))""",
        f"""CREATE TABLE {{aggregates}} (
            aggregate_id {key} PRIMARY KEY, kind TEXT NOT NULL, tenant_id {key} NOT NULL, user_id {key} NOT NULL,
            conversation_id {key}, lookup_key {key}, UNIQUE (tenant_id, user_id, kind, lookup_key)){compact}""",
        "CREATE INDEX {aggregates}_by_conversation ON {aggregates} (conversation_id)",
        "CREATE TABLE {snapshots} (aggregate_id TEXT PRIMARY KEY, version BIGINT NOT NULL, state TEXT NOT NULL)",
        f"""CREATE TABLE {{leases}} (
            operation_id {key} PRIMARY KEY, app TEXT NOT NULL, tenant_id TEXT NOT NULL, state TEXT NOT NULL,
            worker TEXT, due_at BIGINT, cancelled INTEGER NOT NULL DEFAULT 0){compact}""",
        _LEASE_INDEX,
    ]


def index_inserts(events: Sequence[Recorded]) -> list[Statement]:
    rows = [
        (recorded.originator_id, *identity)
        for recorded in events
        if recorded.originator_version == 1 and (identity := recorded.event.identity(recorded.originator_id))
    ]
    return list(inserts("aggregates", IDENTITY_COLUMNS, rows))


def referred_to(events: Sequence[Recorded]) -> set[str]:
    """The attachments of new messages, the parents of new forks and the subjects of new records, but for new ones."""
    found: set[str] = set()
    new = {recorded.originator_id: recorded.event for recorded in events if recorded.originator_version == 1}
    for event in new.values():
        if type(event) is UserMessageEvent:
            found.update(part.attachment_id for part in event.attachments)
        elif type(event) is ConversationOpenedEvent and event.fork:
            found.update((event.fork.conversation_id, event.fork.operation_id))
        elif type(event) is RecordOpenedEvent and event.conversation_id:
            found.add(event.operation_id or event.conversation_id)
    return found - new.keys()


def erasure_guards(aggregate_ids: Collection[str]) -> list[Statement]:
    """Make a commit conflict if one of these has been erased.

    An erased aggregate's row has no user, and inserting that row again breaks the primary key.
    """
    erased = f"SELECT * FROM {{aggregates}} WHERE user_id = {NO_USER_SQL} AND aggregate_id IN (...)"
    return list(in_batches(f"INSERT INTO {{aggregates}} {erased}", aggregate_ids))
