"""Export files: writing one, importing one, and opening one as a scratch store."""

import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

from turnlog.adapters.export import files
from turnlog.adapters.export.drafts import draft_folder
from turnlog.adapters.export.files import File
from turnlog.adapters.export.spool import spooled
from turnlog.adapters.store.opening import open_threaded
from turnlog.commands.debugging.replay import whole_log
from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.ports.admin import Admin
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.concurrency import Checkpoint, interruptible
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.transfer.export_checks import ExportCheck
from turnlog.commands.transfer.exporting import exported_pages
from turnlog.commands.transfer.importing import Imported, import_batches
from turnlog.commands.transfer.staging import Staging
from turnlog.domain.errors import NotFoundError, ProjectorError, TurnlogError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.wiring import Components

ALTERED = (
    "The export's text differs from what was logged: it was edited, or saved in the wrong encoding. "
    "For a true copy, write it with turnlog export -o FILE, and import that into a new database."
)


async def export(
    parts: Components,
    to: File,
    subject: str | None,
    tenant_id: str | None,
    user_id: str | None,
    salvage: bool,
    report: Callable[[str], None] = lambda reason: get_logger().warning("export_met_damage", reason=reason),
) -> int:
    def write(checkpoint: Checkpoint) -> int:
        with parts.store.admin.reading() as rows:
            check = ExportCheck(rows, report, salvage)
            pages = exported_pages(rows, subject, tenant_id, user_id, parts.hooks.background_kinds, check)
            return files.write(to, pages, checkpoint)

    return await interruptible(write)


async def import_(parts: Components, source: File) -> Imported:
    began, wiper = time.perf_counter(), Wiper(parts.hooks.derived_ids, "import")
    imported, news = await _import(parts.store.admin, source, wiper)
    parts.writer.announce(news, time.perf_counter() - began)
    # This import's erasures, or those of one that was cut off.
    if wiper.damage or await parts.store.admin.read(wiper.unpurged):
        await parts.purger.purge(wiper, vacuum=True)
    if wiper.pending:
        get_logger().warning("erasure_pending", reasons=wiper.pending)
    if imported.altered:
        get_logger().warning("export_was_altered", advice=ALTERED)
    with suppress(ProjectorError):  # The events are in, and `turnlog status` shows what stopped.
        await parts.read_models.catch_up()
    return imported


@contextmanager
def only_reading() -> Iterator[None]:
    """An export's faults are worded for an import, which whoever only reads the file has not asked for."""
    try:
        yield
    except TurnlogError as error:
        error.args = (str(error).removesuffix(" Nothing was imported."),)
        raise


@asynccontextmanager
async def opened_export(
    path: str | os.PathLike[str], report: Callable[[str], None] | None = None
) -> AsyncIterator[EventStore]:
    """A scratch database that holds an export's events. An application may open its `location`, without a worker."""
    with draft_folder(Path(tempfile.gettempdir())) as folder:
        async with aclosing(await open_threaded(str(folder / "export.db"))) as store:
            with only_reading():
                imported, _ = await _import(store.admin, path, Wiper({}))
            if imported.altered and report:
                report(ALTERED)
            yield store


async def last_asked_turn(store: EventStore) -> str:
    """An export of a turn holds its conversation up to that turn, so this is the one that was exported."""
    found = None
    async for logged in whole_log(store, 0, [ModelRequestEvent.type]):
        found = logged.originator_id
    if found is None:
        raise NotFoundError("The export holds no turn with a model request.")
    return found


async def _import(admin: Admin, source: File, wiper: Wiper) -> tuple[Imported, list[Recorded]]:
    def work(checkpoint: Checkpoint) -> tuple[Imported, list[Recorded]]:
        # The whole file is checked and staged first, so that neither a broken one nor a slow pipe holds up writers.
        staging = Staging(admin, files.name_of(source))
        with closing(files.read(source, checkpoint)) as lines, spooled(staging.batches(lines)) as batches:
            return import_batches(admin, staging, batches, wiper, checkpoint)

    return await interruptible(work)
