"""What PathFinder's client does with a site beside editing: import strategies, delete them, and try plans out."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.repository import OwnerScoped
from turnlog.commands.strategy.strategies import start_conversation
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.strategy.errors import StrategyNotFoundError, WdkError
from turnlog.domain.strategy.plans import read_graph
from turnlog.domain.strategy.state import LOCAL_SITE
from turnlog.domain.strategy.views import plan_view
from turnlog.projections.strategies import queries

INTERNAL_PREFIX = "__pathfinder_internal__:"
"""Starts the name of a strategy that a program made for a moment's use, as PathFinder does to count a plan."""


class Skipped(NamedTuple):
    """A site's strategy that was not imported."""

    wdk_strategy_id: int
    name: str
    code: str
    reason: str


class SiteSync(OwnerScoped):
    async def adopt(self, site_id: str | None, remote_id: int) -> str:
        """Import a site's strategy, unless that was already done, and return the id of our copy."""
        chosen = queries.StrategyFilter(site_id or LOCAL_SITE, wdk_strategy_id=remote_id)
        known = await self._query(queries.strategies, chosen, limit=1)
        if known:
            return known[0].id
        conversation, editor = start_conversation(self._repository, self._owner, site_id)
        remote = await editor.backend.fetch(remote_id, editor.most_steps)
        editor.replace(remote.draft)
        editor.strategy.record_link(remote.link)
        conversation.rename(editor.state.name)
        editor.strategy.mark(title=conversation.title, is_saved=remote.is_saved)
        await self._repository.aggregates.save(conversation, editor.strategy)
        return conversation.stream_id

    async def adopt_all(self, site_id: str | None) -> list[Skipped]:
        """Import all of the user's strategies on a site, and return those that were left out, failures first."""
        _, editor = start_conversation(self._repository, self._owner, site_id)
        failed, internal = [], []
        for remote_id, name in (await editor.backend.remote_names()).items():
            if name.startswith(INTERNAL_PREFIX):
                internal.append(Skipped(remote_id, name, "internal_strategy", "A program made it for its own use."))
                continue
            try:
                await self.adopt(site_id, remote_id)
            except (InvalidInputError, StrategyNotFoundError, WdkError) as error:
                if isinstance(error, WdkError) and error.status == 401:  # No other would fare better.
                    raise
                failed.append(Skipped(remote_id, name, error.code, str(error)))
                get_logger().warning("wdk_strategy_skipped", site_id=site_id, strategy=remote_id, code=error.code)
        return failed + internal

    async def delete_remote(self, strategy_id: str) -> None:
        editor = await self._repository.read(self._owner, strategy_id)
        if editor.state.wdk_strategy_id is not None:
            await editor.backend.delete(editor.state.wdk_strategy_id)

    async def count(self, site_id: str | None, plan: Mapping[str, Any]) -> tuple[dict[str, int | None], list[str]]:
        """The counts and notes of a plan that is not stored. On a site it is built as a strategy, then deleted."""
        editor = await self._trial(site_id, plan)
        editor.strategy.rename(f"{INTERNAL_PREFIX}step counts")  # If the delete fails, no import picks it up.
        try:
            await editor.build()
        except TurnlogError:
            if not editor.state.problems:
                raise
        finally:
            if (remote_id := editor.state.wdk_strategy_id) is not None:
                with contextlib.suppress(TurnlogError):
                    await editor.backend.delete(remote_id)
        return {step.id: editor.state.counts.get(step.id) for step in editor.state.graph}, await editor.notes()

    async def normalize(self, site_id: str | None, plan: Mapping[str, Any]) -> tuple[Any, list[dict[str, str]]]:
        """The plan with its parameters as the site takes them, and a warning for each step that does not fit."""
        editor, warnings = await self._trial(site_id, plan), []
        steps = dict(editor.state.steps)
        for step in editor.state.graph:
            steps[step.id], error = await editor.normalized(step)
            if error:
                warnings.append({"stepId": step.id, "code": error.code.upper(), "message": str(error)})
        return plan_view(editor.state.model_copy(update={"steps": steps})), warnings

    async def _trial(self, site_id: str | None, plan: Mapping[str, Any]) -> StrategyEditor:
        _, editor = start_conversation(self._repository, self._owner, site_id)
        editor.replace(await asyncio.to_thread(read_graph, plan, editor.most_steps))
        editor.state.graph.output()
        return editor
