"""After the log has been rewritten: every other place that may hold what was erased."""

from contextlib import suppress
from dataclasses import dataclass

from turnlog.commands.erasure.watch import ErasureWatch
from turnlog.commands.erasure.wipe import REINDEXED, Wiper
from turnlog.commands.operating.rebuild import rebuild
from turnlog.commands.ports.admin import Admin
from turnlog.commands.ports.relay import Relay
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import TurnlogError
from turnlog.projections.engine.live import ProjectionEngine


@dataclass(frozen=True)
class Purger:
    admin: Admin
    read_models: ProjectionEngine
    relay: Relay | None
    watch: ErasureWatch

    async def purge(self, wiper: Wiper, *, vacuum: bool) -> bool:
        """Say whether the database's files were overwritten, and add to the wiper's `pending` for each step that fails.

        With `vacuum` it leaves nothing of any earlier erasure either, so those that were cut off count as finished.
        """
        if wiper.damage:  # An HTTP `DELETE` and an import give no receipt.
            get_logger().warning("erasure_met_damage", reasons=list(dict.fromkeys(wiper.damage)))
        marked: dict[str, str] = {}
        with suppress(TurnlogError):  # A mark that stays costs only another purge.
            marked = await self.admin.read(lambda rows: rows.unpurged())
        own = {wiper.request, REINDEXED if wiper.reindexed else None}
        done = {key: request for key, request in marked.items() if vacuum or request in own}
        failures: list[str] = []
        if wiper.reindexed or REINDEXED in done.values():
            try:
                await rebuild(self.read_models)
            except TurnlogError as error:
                failures.append(f"The read models could not be rebuilt from the mended index. {error}")
        overwritten = await self._clear(failures, vacuum)
        wiper.pending += failures
        if done and not failures:
            with suppress(TurnlogError):
                await self.admin.write(lambda rows: rows.mark_purged(done))
                if overwritten:  # The marks would confirm a guess at the erased names.
                    await self.admin.scrub_files(rewrite=False)
        return overwritten

    async def _clear(self, pending: list[str], vacuum: bool) -> bool:
        """Each step is tried whatever became of the others, and doing them all again is harmless."""
        with suppress(TurnlogError):  # The watch tries again within a second.
            await self.watch.catch_up()
        try:
            pending += await self.read_models.obey_erasure()
        except TurnlogError as error:
            pending.append(f"The read models have not come to the erasure yet. {error}")
        try:
            if self.relay:
                await self.relay.clear()
        except TurnlogError as error:
            pending.append(str(error))
        overwritten = False
        try:
            overwritten = await self.admin.scrub_files(rewrite=vacuum)
            if vacuum and not overwritten and self.admin.can_scrub:
                pending.append("Another program is reading the database, so its write-ahead file could not be emptied.")
        except TurnlogError as error:
            pending.append(f"The database file could not be rewritten. {error}")
        return overwritten
