"""The `eventsourcing` library's recorder interfaces, on our tables and connections."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast
from uuid import UUID

from eventsourcing.persistence import (
    ApplicationRecorder,
    IntegrityError,
    Notification,
    StoredEvent,
    Subscription,
)

from turnlog.adapters.store.schema import EVENT_COLUMNS
from turnlog.adapters.store.sql import Backend, Statement, Transaction
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.right_of_way import give_way
from turnlog.projections.ports import Row

SELECT_EVENTS = f"SELECT {', '.join(EVENT_COLUMNS)} FROM {{events}}"
END = 2**62
_POLL_SECONDS = 0.05


class SqlRecorder:
    def __init__(self, backend: Backend, sql: Transaction | None = None) -> None:
        """It reads inside `sql` if that is given, and otherwise takes a connection for each statement."""
        self._backend = backend
        self._sql = sql

    def connection(self) -> AbstractContextManager[Transaction]:
        return nullcontext(self._sql) if self._sql else self._backend.single()


class EventRecorder(SqlRecorder, ApplicationRecorder):
    """Beyond the library's interface, `cut_short` ends a page early once it holds `PAGE_BYTES`."""

    def insert_events(
        self,
        stored_events: Sequence[StoredEvent],
        *,
        beside: Sequence[Statement] = (),
        wakes_workers: bool = False,
        gives_way: bool = False,
        **_: Any,
    ) -> None:
        """`beside` runs in the same transaction. With `gives_way`, small requests may first pass, and commit."""
        rows = [
            (str(event.originator_id), event.originator_version, event.topic, event.state) for event in stored_events
        ]
        if gives_way:
            give_way(sum(len(event.state) for event in stored_events))
        try:
            self._backend.commit(rows, beside, wakes_workers=wakes_workers)
        except VersionConflictError as error:
            raise IntegrityError from error

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
        topics: Sequence[str] = (),
        cut_short: bool = False,
    ) -> list[StoredEvent]:
        statement = f"""{SELECT_EVENTS} WHERE originator_id = ? AND originator_version > ? AND originator_version <= ?
            {of_topics(topics)} ORDER BY originator_version {"DESC" if desc else ""} LIMIT ?"""
        versions = -1 if gt is None else gt, END if lte is None else lte
        rows = self._select(statement, [str(originator_id), *versions, *topics], limit, cut_short)
        return [StoredEvent(*row) for row in rows]

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
        cut_short: bool = False,
    ) -> list[Notification]:
        rows = self.notification_rows((start or 0) - inclusive_of_start, stop, limit, topics, cut_short=cut_short)
        return [Notification(key, version, topic, state, position) for position, key, version, topic, state in rows]

    def notification_rows(
        self, after: int, stop: int | None, limit: int, topics: Sequence[str], *, cut_short: bool
    ) -> list[Row]:
        """Each is a position and `EVENT_COLUMNS`, for a reader that would only unwrap a `Notification` again."""
        statement = f"""SELECT notification_id, {", ".join(EVENT_COLUMNS)} FROM {{events}}
            WHERE notification_id > ? AND notification_id <= ? {of_topics(topics)} ORDER BY notification_id LIMIT ?"""
        return self._select(statement, [after, END if stop is None else stop, *topics], limit, cut_short)

    def max_notification_id(self) -> int | None:
        with self.connection() as sql:
            return cast(int | None, sql.rows("SELECT max(notification_id) FROM {events}")[0][0])

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[ApplicationRecorder]:
        return _PollingSubscription(self, gt, topics)

    def _select(self, statement: str, parameters: list[Any], limit: int | None, cut_short: bool) -> list[Row]:
        with self.connection() as sql:
            return (sql.event_rows if cut_short else sql.rows)(
                statement, [*parameters, END if limit is None else limit]
            )


class _PollingSubscription(Subscription[ApplicationRecorder]):
    def __next__(self) -> Notification:
        while not self._has_been_stopped:
            after = self._last_notification_id
            for found in self._recorder.select_notifications(after, 1, topics=self._topics, inclusive_of_start=False):
                self._last_notification_id = found.id
                return found
            time.sleep(_POLL_SECONDS)
        raise StopIteration


def of_topics(topics: Sequence[str]) -> str:
    dotted = " OR topic LIKE '%.%'" * (HOST_TYPES in topics)
    return f"AND (topic IN ({','.join('?' * len(topics))}){dotted})" if topics else ""
