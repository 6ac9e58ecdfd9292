"""A user's strategies and experiments as HTTP lists them, in replies of a bounded size."""

from turnlog.commands.strategy.repository import OwnerScoped
from turnlog.domain.errors import LimitError
from turnlog.projections.strategies import queries
from turnlog.projections.strategies.views import ExperimentView, StrategySummary


class Listings(OwnerScoped):
    async def strategies(
        self, chosen: queries.StrategyFilter, *, limit: int | None, before: int | None, most: int
    ) -> list[StrategySummary]:
        """All that were asked for. The reply is a bare array, which could not say that it was cut."""
        found, has_more = await self._query(queries.summary_page, chosen, limit=min(limit or most, most), before=before)
        if has_more and len(found) != limit:
            size = f"{most:,} strategies (max_listed_strategies) and {queries.MOST_PAGE_BYTES:,} bytes"
            raise LimitError(
                f"A reply holds at most {size}, and only the first {len(found):,} fit. "
                "Ask GET /strategies for them in pages, with limit and before."
            )
        return found

    async def latest(self, chosen: queries.StrategyFilter, limit: int) -> list[StrategySummary]:
        """Fewer if they are large."""
        found, _ = await self._query(queries.summary_page, chosen, limit=limit, before=None)
        return found

    async def experiments(self, *, limit: int, before: int | None) -> tuple[list[ExperimentView], int | None]:
        """A page, which ends early if they are large, and the cursor of the next if there is one."""
        found, has_more = await self._query(queries.experiment_page, limit=limit, before=before)
        return found, found[-1].cursor if has_more else None
