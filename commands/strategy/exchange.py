"""What PathFinder's client does with a site beside editing: import strategies, delete them, and try plans out."""

import asyncio
import contextlib
import uuid
from collections.abc import Mapping
from typing import Any

from turnlog.commands.clock import new_id
from turnlog.commands.strategy.workbench import Workbench
from turnlog.commands.strategy.workshop import Workshop
from turnlog.domain.conversation import Conversation
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.events.base import Owner
from turnlog.domain.names import check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError
from turnlog.domain.strategy.reading import read_graph
from turnlog.domain.strategy.state import LOCAL_SITE, site_or_none
from turnlog.domain.strategy.views import plan_view
from turnlog.projections.ports import ReadModels
from turnlog.projections.strategies import queries


class Exchange:
    def __init__(self, workshop: Workshop, read_models: ReadModels, owner: Owner) -> None:
        self._workshop, self._read_models, self._owner = workshop, read_models, owner

    async def adopt(self, site_id: str | None, remote_id: int) -> str:
        """The id of our strategy for one on a site, which is imported unless it already has been."""
        site = site_or_none(site_id) or LOCAL_SITE
        known = await self._read_models.query(
            "strategies", lambda sql: queries.strategies(sql, self._owner, site_id=site, wdk_strategy_id=remote_id)
        )
        if known:
            return known[0].id
        conversation, bench = self._fresh(site_id)
        remote = await bench.backend.fetch(remote_id, bench.most_steps)
        bench.replace(remote.draft)
        bench.strategy.record_link(remote.link)
        conversation.rename(bench.state.name)
        bench.strategy.mark(title=conversation.title, is_saved=remote.is_saved)
        await self._workshop.log.save(conversation, bench.strategy)
        return conversation.stream_id

    async def adopt_all(self, site_id: str | None) -> None:
        """One that our graphs can't express, or that has just gone, does not keep the others out."""
        for remote_id in await self._fresh(site_id)[1].backend.remote_ids():
            with contextlib.suppress(InvalidInputError, StrategyNotFoundError):
                await self.adopt(site_id, remote_id)

    async def delete_remote(self, strategy_id: str) -> None:
        bench = await self._workshop.read(self._owner, strategy_id)
        if bench.state.wdk_strategy_id is not None:
            await bench.backend.delete(bench.state.wdk_strategy_id)

    async def count(self, site_id: str | None, plan: Mapping[str, Any]) -> dict[str, int | None]:
        """The counts of a plan that is not stored. On a site it is built as a strategy, which is then deleted."""
        bench = await self._trial(site_id, plan)
        try:
            await bench.build()
        except TurnlogError:
            if not bench.state.problems:
                raise
        finally:
            if (remote_id := bench.state.wdk_strategy_id) is not None:
                with contextlib.suppress(TurnlogError):
                    await bench.backend.delete(remote_id)
        return {step.id: bench.state.counts.get(step.id) for step in bench.state.graph}

    async def normalize(self, site_id: str | None, plan: Mapping[str, Any]) -> tuple[Any, list[dict[str, str]]]:
        """The plan with its parameters as the site takes them, and a warning for each step that does not fit."""
        bench, warnings = await self._trial(site_id, plan), []
        steps = dict(bench.state.steps)
        for step in bench.state.graph:
            steps[step.id], error = await bench.normalized(step)
            if error:
                warnings.append({"stepId": step.id, "code": error.code.upper(), "message": str(error)})
        return plan_view(bench.state.model_copy(update={"steps": steps})), warnings

    async def _trial(self, site_id: str | None, plan: Mapping[str, Any]) -> Workbench:
        _, bench = self._fresh(site_id)
        bench.replace(await asyncio.to_thread(read_graph, plan, bench.most_steps))
        bench.state.graph.output()
        return bench

    def _fresh(self, site_id: str | None) -> tuple[Conversation, Workbench]:
        site_id = site_or_none(check_name("site_id", site_id or LOCAL_SITE))
        conversation = Conversation.open(new_id("cv"), self._owner, str(uuid.uuid4()), site_id=site_id)
        return conversation, self._workshop.new_bench(conversation)
