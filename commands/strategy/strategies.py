"""A user's strategies, outside a turn. Each edit is an event, which the model can undo as it can its own."""

import asyncio
import builtins
import uuid
from collections.abc import Mapping
from typing import Any

from turnlog.commands.runtime.clock import new_id
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError, quoted
from turnlog.domain.strategy.plans import read_graph
from turnlog.domain.strategy.state import LOCAL_SITE, site_or_none
from turnlog.projections.ports import ReadModels
from turnlog.projections.strategies import queries
from turnlog.projections.strategies.views import StrategyView

_LARGEST_NUMBER = 2**63 - 1


def check_numbers(**numbers: object) -> None:
    for name, number in numbers.items():
        if number is not None and not (isinstance(number, int) and 0 <= number <= _LARGEST_NUMBER):
            raise InvalidInputError(f"{name} is a whole number of at least 0, not {quoted(number)}.")


def start_conversation(
    repository: StrategyRepository, owner: Owner, site_id: str | None
) -> tuple[Conversation, StrategyEditor]:
    """A new conversation on a site, and the editor of its empty strategy. Neither is saved yet."""
    site_id = site_or_none(check_name("site_id", site_id or LOCAL_SITE))
    conversation = Conversation.open(new_id("cv"), owner, str(uuid.uuid4()), site_id=site_id)
    return conversation, repository.new_editor(conversation)


class Strategies:
    """A strategy's id is its conversation's stream id. `plan` may be a plan, or a snapshot with `steps`."""

    def __init__(self, repository: StrategyRepository, read_models: ReadModels, owner: Owner) -> None:
        self._repository, self._read_models, self._owner = repository, read_models, owner

    async def get(self, strategy_id: str, *, as_of: str | None = None, version: int | None = None) -> StrategyView:
        """Now; or at the end of the turn `as_of`; or at that turn's event `version`."""
        owner, conversation_id = self._owner, await self._repository.conversation_id(self._owner, strategy_id)
        if as_of is None and version is not None:
            raise InvalidInputError("A version is that of a turn's event, so it needs the turn's operation id.")
        if as_of is None:
            view = await self._read_models.query(
                "strategies", lambda sql: queries.strategy(sql, owner, conversation_id)
            )
        else:
            check_numbers(version=version)
            moment = await self._repository.moment_of(owner, check_name("as_of", as_of), version)
            view = await self._read_models.query(
                "strategies", lambda sql: queries.strategy_as_of(sql, owner, conversation_id, *moment)
            )
        if view is None:
            raise StrategyNotFoundError(f"No strategy {quoted(strategy_id)}.")
        return view

    async def list(
        self,
        *,
        site_id: str | None = None,
        has_steps: bool = False,
        dismissed: bool = False,
        limit: int | None = None,
        before: int | None = None,
    ) -> builtins.list[StrategyView]:
        """One for each conversation, the latest changed first. `before` is the last one's `cursor`."""
        check_numbers(limit=limit, before=before)
        site = (site_or_none(site_id) or LOCAL_SITE) if site_id else None
        return await self._read_models.query(
            "strategies",
            lambda sql: queries.strategies(
                sql,
                self._owner,
                site_id=site,
                dismissed=dismissed,
                fewest_steps=int(has_steps),
                limit=limit,
                before=before,
            ),
        )

    async def create(
        self, plan: Mapping[str, Any] | None = None, *, name: str | None = None, site_id: str | None = None
    ) -> StrategyView:
        """Start a conversation with this strategy. The site is the plan's own `siteId` unless one is given."""
        named = plan.get("siteId") if isinstance(plan, Mapping) else None
        conversation, editor = start_conversation(self._repository, self._owner, site_id or named)
        editor.check_site()
        await _apply(editor, plan, name, None)
        if editor.state.heading.name:
            conversation.rename(editor.state.heading.name)
            editor.strategy.mark(title=conversation.title)
        await self._repository.save(conversation, editor.strategy)
        return await self.get(conversation.stream_id)

    async def update(
        self,
        strategy_id: str,
        *,
        plan: Mapping[str, Any] | None = None,
        name: str | None = None,
        description: str | None = None,
        is_saved: bool | None = None,
        dismissed: bool | None = None,
        wdk_strategy_id: int | None = None,
    ) -> StrategyView:
        """Change what is given, all or nothing. A `wdk_strategy_id` of 0 drops the link to the site's copy."""
        check_numbers(wdk_strategy_id=wdk_strategy_id)

        async def update(editor: StrategyEditor) -> None:
            await _apply(editor, plan, name, description)
            editor.strategy.mark(is_saved=is_saved, dismissed=dismissed)
            if wdk_strategy_id is not None and wdk_strategy_id != editor.state.wdk_strategy_id:
                editor.strategy.record_link(editor.backend.link_to(wdk_strategy_id) if wdk_strategy_id else None)
            if name is not None and name.strip() != editor.state.title:
                await self._repository.retitle(editor, name)

        await self._repository.edit(self._owner, strategy_id, update)
        return await self.get(strategy_id)

    async def undo(self, strategy_id: str) -> StrategyView:
        async def undo(editor: StrategyEditor) -> None:
            editor.strategy.undo()
            await editor.recount()

        await self._repository.edit(self._owner, strategy_id, undo)
        return await self.get(strategy_id)

    async def build(self, strategy_id: str) -> StrategyView:
        """Run the complete strategy on its site or catalog, and count each step's results."""
        await self._repository.edit(self._owner, strategy_id, StrategyEditor.build)
        return await self.get(strategy_id)

    async def ids(self, strategy_id: str, step_id: str | None = None) -> builtins.list[str]:
        """Every id in the strategy's result, or in one step's."""
        _, records = await self._repository.edit(self._owner, strategy_id, lambda editor: editor.records(step_id, None))
        return [record["id"] for record in records]


async def _apply(
    editor: StrategyEditor, plan: Mapping[str, Any] | None, name: str | None, description: str | None
) -> None:
    """As one edit, so that one undo takes it back."""
    if not all(text is None or isinstance(text, str) for text in (name, description)):
        raise InvalidInputError("A strategy's name and description are text.")
    if plan is None:
        editor.strategy.rename(name, description)
        return
    draft = await asyncio.to_thread(read_graph, plan, editor.most_steps)
    given = {key: text for key, text in (("name", name), ("description", description)) if text is not None}
    editor.replace(draft._replace(**given))  # type: ignore[arg-type]
    await editor.recount()
