"""Snapshots as the `eventsourcing` library's mapper and recorder. They only save time, so a bad one is passed over."""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from eventsourcing.persistence import AggregateRecorder, Mapper, StoredEvent

from turnlog.adapters.store.recorder import END, SqlRecorder
from turnlog.adapters.store.timeline import STORED_AT
from turnlog.commands.ports.admin import TOMBSTONE
from turnlog.commands.ports.store import DamagedSnapshotError

_CHECKSUM = b'{"checksum": "%08x", '
_CHECKSUM_BYTES = len(_CHECKSUM % 0)


class Snapshot(NamedTuple):
    originator_id: str
    originator_version: int
    state: dict[str, Any]


class SnapshotMapper(Mapper[str]):
    """The checksum is the JSON object's first member. Earlier releases ignore it, and write none."""

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        aggregate_id, version, state = domain_event
        members = json.dumps(state).encode()[1:]
        return StoredEvent(aggregate_id, version, "snapshot", _checksum(version, members) + members)

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        version, stored = stored_event.originator_version, stored_event.state
        try:
            state = json.loads(stored)
        except (ValueError, RecursionError):
            raise DamagedSnapshotError from None
        if not isinstance(state, dict):
            raise DamagedSnapshotError
        if "checksum" in state and not stored.startswith(_checksum(version, stored[_CHECKSUM_BYTES:])):
            raise DamagedSnapshotError
        state.pop("checksum", None)
        return Snapshot(str(stored_event.originator_id), version, state)


class SnapshotRecorder(SqlRecorder, AggregateRecorder):
    """It keeps one snapshot for each aggregate, and none of an erased one."""

    def insert_events(self, stored_events: Sequence[StoredEvent], *, at: int = 0, **_: Any) -> None:
        """`at` is the time of the event that a snapshot was taken at, which may have been lost since."""
        with self._backend.writing(durable=False) as sql:
            self._backend.lock_log(sql)  # Or an erasure that is about to commit would leave this row behind.
            for snapshot in stored_events:
                sql.execute(
                    f"""INSERT INTO {{snapshots}} (aggregate_id, version, state)
                    SELECT originator_id, originator_version, ? FROM {{events}}
                    WHERE originator_id = ? AND originator_version = ? AND topic <> ?
                        AND ? IN (0, {STORED_AT[sql.dialect]})
                    ON CONFLICT (aggregate_id) DO UPDATE SET version = excluded.version, state = excluded.state""",
                    [snapshot.state.decode(), snapshot.originator_id, snapshot.originator_version, TOMBSTONE, at],
                )

    def select_events(
        self, originator_id: UUID | str, *, gt: int | None = None, lte: int | None = None, **_: Any
    ) -> list[StoredEvent]:
        """There is at most one, so order and limit make no difference."""
        with self.connection() as sql:
            # As bytes, since SQLite's driver raises on text that is not UTF-8.
            state = "CAST(state AS BLOB)" if sql.dialect == "sqlite" else "convert_to(state, 'UTF8')"
            rows = sql.rows(
                f"SELECT version, {state} FROM {{snapshots}} WHERE aggregate_id = ? AND version > ? AND version <= ?",
                [str(originator_id), gt or 0, END if lte is None else lte],
            )
        return [StoredEvent(originator_id, version, "snapshot", state) for version, state in rows]


def _checksum(version: int, members: bytes) -> bytes:
    return _CHECKSUM % zlib.crc32(members, version)
