"""Forking, editing and regenerating; export and import; erasure."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import date, datetime
from typing import Any, Unpack

from turnlog.adapters.export import files
from turnlog.adapters.export.files import File
from turnlog.adapters.export.files import is_export as is_export
from turnlog.adapters.store.opening import open_store
from turnlog.commands.branching.edit import Revision, arguments_of
from turnlog.commands.branching.fork import fork
from turnlog.commands.erasure.erase import Receipt, Scope, erase
from turnlog.commands.erasure.purge import purge
from turnlog.commands.follow_turn import opening_of
from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.concurrency import Checkpoint, interruptible
from turnlog.commands.send_message import Started, Submission
from turnlog.commands.transfer.exporting import exported
from turnlog.commands.transfer.importing import Imported, import_lines
from turnlog.domain.owner import check_name
from turnlog.features.base import AppBase, ClientBase
from turnlog.features.turns import TurnArguments, submission
from turnlog.projections.engine.folding import ProjectorError


class LifecycleClient(ClientBase):
    async def fork(self, operation_id: str, *, new_stream_id: str | None = None) -> str:
        """Start a conversation that shares the history up to and including this turn, and give its stream id."""
        runtime = self._open
        return await fork(runtime.services, runtime.read_models, self._owner, operation_id, new_stream_id)

    async def edit(
        self,
        operation_id: str,
        message: str,
        *,
        stream_id: str | None = None,
        fork: bool = False,
        **arguments: Unpack[TurnArguments],
    ) -> Started:
        """Ask `message` in this turn's place, with the turn's own arguments unless others are given.

        The turn and all after it leave the conversation; with `fork=True` it stays as it is, and a fork is made.
        `stream_id` names the conversation where that is not the turn's own but a fork that shares it.
        """
        return await self._ask_again(operation_id, lambda _: message, stream_id, fork, arguments)

    async def regenerate(
        self, operation_id: str, *, stream_id: str | None = None, fork: bool = False, **arguments: Unpack[TurnArguments]
    ) -> Started:
        """`edit`, with the same message."""
        return await self._ask_again(operation_id, lambda text: text, stream_id, fork, arguments)

    async def delete(self, stream_id: str) -> Receipt:
        """Erase a conversation, with its strategy and what memory learned from it. Its forks stay whole."""
        runtime, scope = self._open, Scope(*self._owner, check_name("stream_id", stream_id))
        return await erase(runtime.services, runtime.read_models, scope, vacuum=False)

    async def _replace(self, operation_id: str, submission: Submission) -> Started:
        return await self._revision(operation_id).in_place(submission)

    async def _ask_again(
        self,
        operation_id: str,
        reword: Callable[[str], str],
        stream_id: str | None,
        in_a_fork: bool,
        arguments: Mapping[str, Any],
    ) -> Started:
        services, revision = self._open.services, self._revision(operation_id)
        opening = await opening_of(services, self._owner, operation_id)
        if arguments.get("model_override") or arguments.get("provider_override"):  # The two name one model together.
            arguments = {"model_override": None, "provider_override": None, **arguments}
        arguments = {**await arguments_of(services, opening), **arguments}
        stream_id = opening.stream_id if stream_id is None else stream_id
        # A front end knows the message by its id, and may edit it again.
        again = submission(reword(opening.text), stream_id, arguments, message_id=opening.message_id or None)
        return await (revision.in_a_fork(again) if in_a_fork else revision.in_place(again))

    def _revision(self, operation_id: str) -> Revision:
        runtime = self._open
        return Revision(runtime.services, runtime.worker, runtime.read_models, self._owner, operation_id)


class LifecycleApp(AppBase):
    async def export(
        self, id: str | None = None, *, to: File, tenant_id: str | None = None, user_id: str | None = None
    ) -> int:
        """Write JSON Lines to a path or a binary file, and give the number of events.

        `id` is a stream id, or an operation id for its conversation up to that turn. Without one, it is all of a
        user's, a tenant's or everyone's.
        """
        store = self._open.services.store

        def write(checkpoint: Checkpoint) -> int:
            with exported(store, id, tenant_id, user_id) as pages:
                return files.write(to, pages, checkpoint)

        return await interruptible(write)

    async def import_(self, source: File) -> Imported:
        """Add the events of an export, all or none. Other writers wait while they go in."""
        runtime = self._open
        imported = await interruptible(lambda checkpoint: _import(runtime.services.store, source, checkpoint))
        runtime.worker.nudge()
        if imported.erased:
            await purge(runtime.services, runtime.read_models, vacuum=True)
        if imported.added:
            with contextlib.suppress(ProjectorError):  # The events are in, and `turnlog status` shows what stopped.
                await runtime.read_models.catch_up()
        return imported

    async def erase(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        stream_id: str | None = None,
        idle_since: datetime | date | None = None,
        vacuum: bool = True,
    ) -> Receipt:
        """Erase a tenant, a user, a conversation, or the conversations that have been idle since a time.

        On SQLite, `vacuum` then rewrites the file, which reaches every stale byte and holds up writers meanwhile.
        """
        runtime, scope = self._open, Scope(tenant_id, user_id, stream_id, idle_since)
        return await erase(runtime.services, runtime.read_models, scope, vacuum=vacuum)


@contextlib.asynccontextmanager
async def export_as_store(path: str | os.PathLike[str]) -> AsyncIterator[str]:
    """The DSN of a scratch database that holds an export's events. Open it without a worker."""
    with tempfile.TemporaryDirectory(prefix="turnlog-") as folder:
        dsn = os.path.join(folder, "export.db")

        def fill(checkpoint: Checkpoint) -> None:
            with contextlib.closing(open_store(dsn)) as store:
                _import(store, path, checkpoint)

        await interruptible(fill)
        yield dsn


def _import(store: Store, source: File, checkpoint: Checkpoint) -> Imported:
    with files.checked(source, checkpoint) as lines:
        return import_lines(store, files.name_of(source), lines, checkpoint)
