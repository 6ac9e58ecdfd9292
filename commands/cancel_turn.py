"""Stopping turns before their conversation is changed under them."""

import asyncio
import contextlib
import time
from collections.abc import Collection

from turnlog.commands import follow_turn as control
from turnlog.commands.services import Services
from turnlog.domain.errors import VersionConflictError
from turnlog.projections.ports import Sql

_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02


async def stop_turns(services: Services, operation_ids: Collection[str]) -> None:
    """Cancel them, and wait for the workers that have one to close it and bill it. A dead worker is not waited for."""
    if not operation_ids:
        return
    for operation_id in operation_ids:
        with contextlib.suppress(VersionConflictError):
            await control.cancel(services, None, operation_id)

    def any_runs() -> bool:
        with services.store.reading() as sql:
            return bool(running(sql, operation_ids))

    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while await services.log.call(any_runs) and time.monotonic() < give_up_at:
        await asyncio.sleep(_POLL_SECONDS)


def running(sql: Sql, operation_ids: Collection[str]) -> list[str]:
    statement = "SELECT operation_id FROM {leases} WHERE state = 'running' AND due_at > {now} AND operation_id IN (...)"
    return [row[0] for row in sql.rows_in(statement, operation_ids)]
