"""A user's strategies, outside a turn. Each edit is an event, which the model can undo as it can its own."""

import builtins
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.large_work import compute
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.repository import OwnerScoped, StrategyRepository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, quoted
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError
from turnlog.domain.strategy.plans import read_graph
from turnlog.domain.strategy.state import LOCAL_SITE, site_or_none
from turnlog.projections.strategies import queries
from turnlog.projections.strategies.views import StrategyView

_LARGEST_NUMBER = 2**63 - 1


class StrategyResult(NamedTuple):
    """What `client.strategies.result` gives."""

    ids: list[str]
    notes: tuple[str, ...]
    """What the run has to tell, such as that a file holds no ids."""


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


class Strategies(OwnerScoped):
    """One user's search strategies: `client.strategies`.

    Each conversation has one, whose id is the conversation's stream id. An edit made here is an event, which the model
    can undo like one of its own.
    """

    async def get(self, strategy_id: str, *, as_of: str | None = None, version: int | None = None) -> StrategyView:
        """Read a strategy, as it is now or as it was.

        Args:
            strategy_id: The conversation's stream id.
            as_of: A turn's operation id, for the strategy at the end of that turn.
            version: With `as_of`, the version of one of that turn's events, for the strategy at that event.

        Returns:
            The strategy.

        Raises:
            NotFoundError: There is no such strategy, or `as_of` is not a turn of its conversation or of an ancestor.
            InvalidInputError: `version` is negative, or is given without `as_of`.
        """
        owner, conversation_id = self._owner, await self._repository.conversation_id(self._owner, strategy_id)
        if as_of is None and version is not None:
            raise InvalidInputError("A version is that of a turn's event, so it needs the turn's operation id.")
        if as_of is None:
            view = await self._query(queries.strategy, conversation_id)
        else:
            check_numbers(version=version)
            moment = await self._repository.event_position(owner, check_name("as_of", as_of), version)
            view = await self._query(queries.strategy_as_of, conversation_id, *moment)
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
        """List the strategies, one for each conversation.

        Args:
            site_id: Only those of this site, or with `local` those of the catalog.
            has_steps: Leave out the empty ones.
            dismissed: List the dismissed ones in place of the others.
            limit: The most to give. None gives all.
            before: The `cursor` of the last one of the previous page.

        Returns:
            The strategies, most recently active first.

        Raises:
            InvalidInputError: `limit` or `before` is not a whole number of at least 0.
        """
        check_numbers(limit=limit, before=before)
        chosen = queries.StrategyFilter(site_id, dismissed, has_steps)
        return await self._query(queries.strategies, chosen, limit=limit, before=before)

    async def create(
        self, plan: Mapping[str, Any] | None = None, *, name: str | None = None, site_id: str | None = None
    ) -> StrategyView:
        """Start a new conversation with a strategy.

        Args:
            plan: A nested plan with a `root`, or a snapshot with `steps`. None makes an empty strategy.
            name: Its name, in place of the plan's. It also becomes the conversation's title.
            site_id: The site that it runs on. By default the plan's `siteId`, or else the local catalog.

        Returns:
            The new strategy.

        Raises:
            InvalidInputError: The plan or the name is not valid, or past a limit. Nothing is stored.
            NotFoundError: The site is unknown.
        """
        named = plan.get("siteId") if isinstance(plan, Mapping) else None
        conversation, editor = start_conversation(self._repository, self._owner, site_id or named)
        editor.check_site()
        notes = await _apply(editor, plan, name, None)
        if editor.state.heading.name:
            conversation.rename(editor.state.heading.name)
            editor.strategy.mark(title=conversation.title)
        await self._repository.aggregates.save(conversation, editor.strategy)
        return await self._noted(conversation.stream_id, notes)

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
        """Change what is given, all or nothing. None leaves a field as it is.

        Args:
            strategy_id: The conversation's stream id.
            plan: A nested plan with a `root`, or a snapshot with `steps`, to replace the graph.
            name: Its name, which also becomes the conversation's title.
            description: Its description. An empty one removes it.
            is_saved: Whether it is marked as saved.
            dismissed: Whether `list` hides it by default.
            wdk_strategy_id: The id of its copy on its site. 0 removes the link.

        Returns:
            The changed strategy.

        Raises:
            NotFoundError: There is no such strategy.
            InvalidInputError: An argument is not valid, or past a limit.
        """
        check_numbers(wdk_strategy_id=wdk_strategy_id)

        async def update(editor: StrategyEditor) -> Sequence[str]:
            notes = await _apply(editor, plan, name, description)
            editor.strategy.mark(is_saved=is_saved, dismissed=dismissed)
            if wdk_strategy_id is not None and wdk_strategy_id != editor.state.wdk_strategy_id:
                editor.strategy.record_link(editor.backend.link_to(wdk_strategy_id) if wdk_strategy_id else None)
            if name is not None and name.strip() != editor.state.title:
                await self._repository.retitle(editor, name)
            return notes

        return await self._noted(strategy_id, await self._repository.edit(self._owner, strategy_id, update))

    async def undo(self, strategy_id: str) -> StrategyView:
        """Undo the latest edit of the graph, name or description, whether the user or the model made it.

        Args:
            strategy_id: The conversation's stream id.

        Returns:
            The strategy after the undo.

        Raises:
            NotFoundError: There is no such strategy.
            InvalidInputError: There is nothing to undo.
        """

        async def undo(editor: StrategyEditor) -> Sequence[str]:
            editor.strategy.undo()
            await editor.recount()
            return await editor.notes()

        return await self._noted(strategy_id, await self._repository.edit(self._owner, strategy_id, undo))

    async def build(self, strategy_id: str) -> StrategyView:
        """Run the complete strategy on its site or catalog, and count each step's results.

        Args:
            strategy_id: The conversation's stream id.

        Returns:
            The strategy, with its `counts`. Its `notes` tell of empty files, skipped lines and a site's warnings.

        Raises:
            NotFoundError: There is no such strategy.
            InvalidInputError: The graph does not have exactly one root, or a step can't be run.
            UnavailableError: The site refused a request, or did not answer.
        """

        async def build(editor: StrategyEditor) -> Sequence[str]:
            return await editor.notes(await editor.build())

        return await self._noted(strategy_id, await self._repository.edit(self._owner, strategy_id, build))

    async def ids(self, strategy_id: str, step_id: str | None = None) -> builtins.list[str]:
        """Run the strategy as `build` does, and fetch a result. `result` also gives the notes.

        Args:
            strategy_id: The conversation's stream id.
            step_id: The step whose result to fetch. By default the strategy's only root.

        Returns:
            The id of every record in the result.

        Raises:
            NotFoundError: There is no such strategy or step.
            InvalidInputError: No step is named and the graph does not have exactly one root, or a step can't be run.
            UnavailableError: The site refused a request, or did not answer.
        """
        return (await self.result(strategy_id, step_id)).ids

    async def result(self, strategy_id: str, step_id: str | None = None) -> StrategyResult:
        """Fetch a result as `ids` does, with what the run has to tell.

        Args:
            strategy_id: The conversation's stream id.
            step_id: The step whose result to fetch. By default the strategy's only root.

        Returns:
            The `ids`, and `notes` that tell of empty files, skipped lines and a site's warnings.

        Raises:
            NotFoundError: There is no such strategy or step.
            InvalidInputError: No step is named and the graph does not have exactly one root, or a step can't be run.
            UnavailableError: The site refused a request, or did not answer.
        """

        async def fetch(editor: StrategyEditor) -> StrategyResult:
            fetched, records = await editor.records(step_id, None)
            return StrategyResult([record["id"] for record in records], tuple(await editor.notes(fetched)))

        return await self._repository.edit(self._owner, strategy_id, fetch)

    async def _noted(self, strategy_id: str, notes: Sequence[str]) -> StrategyView:
        return replace(await self.get(strategy_id), notes=tuple(notes))


async def _apply(
    editor: StrategyEditor, plan: Mapping[str, Any] | None, name: str | None, description: str | None
) -> Sequence[str]:
    """Set the plan, name and description as one edit, so that one undo reverts them all. Returns a count's notes."""
    if not all(text is None or isinstance(text, str) for text in (name, description)):
        raise InvalidInputError("A strategy's name and description are text.")
    if plan is None:
        editor.strategy.rename(name, description)
        return ()
    given = {key: text for key, text in (("name", name), ("description", description)) if text is not None}
    draft = await compute(lambda: read_graph(plan, editor.most_steps), on=plan)
    await compute(lambda: editor.replace(draft._replace(**given)), on=plan)  # type: ignore[arg-type]
    await editor.recount()
    return await editor.notes()
