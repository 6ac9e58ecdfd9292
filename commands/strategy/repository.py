"""Loading strategies from the log, and committing the edits that are made outside a turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.ports.search import SearchBackends
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.repository import CONFLICT_TRIES, Log, pause_after_conflict
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import TurnlogError, VersionConflictError
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError, quoted
from turnlog.domain.strategy.state import site_or_none
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of
from turnlog.domain.text import scrub

T = TypeVar("T")


@dataclass(frozen=True)
class StrategyRepository:
    log: Log
    conversations: Conversations
    backends: SearchBackends
    most_steps: int

    async def editor(self, context: TurnContext) -> StrategyEditor:
        """The strategy of a turn's conversation, from the log alone. It is opened if there is none yet."""
        strategy = await self.log.load(Strategy, strategy_id_of(context.conversation_id))
        conversation = await self.conversations.load(context.conversation_id)
        if strategy is None:
            site_id = site_or_none(context.site_id or conversation.site_id)
            strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        strategy.mark(title=conversation.title)
        return StrategyEditor(strategy, self.backends, context, self.most_steps)

    def new_editor(self, conversation: Conversation) -> StrategyEditor:
        """For a conversation that is not in the log yet."""
        site_id = site_or_none(conversation.site_id)
        strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        context = _outside_a_turn(conversation.owner, conversation.stream_id, conversation.id)
        return StrategyEditor(strategy, self.backends, context, self.most_steps)

    async def retitle(self, editor: StrategyEditor, title: str) -> None:
        """The protocol has one name for a conversation and its strategy."""
        conversation = await self.conversations.load(editor.conversation_id)
        conversation.rename(scrub(title))
        editor.strategy.mark(title=scrub(title).strip())
        editor.companions.append(conversation)

    async def conversation_id(self, owner: Owner, stream_id: str) -> str:
        check_name("strategy_id", stream_id)
        found = await self.log.call(self.log.store.find, Conversation.kind, owner, stream_id)
        if found is None:
            raise StrategyNotFoundError(f"No strategy {quoted(stream_id)}.")
        return found

    async def read(self, owner: Owner, stream_id: str) -> StrategyEditor:
        return await self.editor(_outside_a_turn(owner, stream_id, await self.conversation_id(owner, stream_id)))

    async def edit(self, owner: Owner, stream_id: str, command: Callable[[StrategyEditor], Awaitable[T]]) -> T:
        """Run a command and commit it, again if a turn or another call wrote in between.

        A command that fails must have changed nothing but the record of a build, which is kept.
        """
        pushed = None
        for attempt in range(CONFLICT_TRIES):
            editor = await self.read(owner, stream_id)
            editor.pushed = pushed
            try:
                try:
                    result = await command(editor)
                except TurnlogError:
                    if editor.has_built:
                        await self.log.save(editor.strategy)
                    raise
                await self.log.save(editor.strategy, *editor.companions)
            except VersionConflictError:
                pushed = editor.pushed
                await pause_after_conflict(attempt)
            else:
                return result
        raise VersionConflictError


def _outside_a_turn(owner: Owner, stream_id: str, conversation_id: str) -> TurnContext:
    return TurnContext(
        tenant_id=owner.tenant_id,
        user_id=owner.user_id,
        stream_id=stream_id,
        conversation_id=conversation_id,
        domain="strategy",
    )
