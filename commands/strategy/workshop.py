"""Loading strategies from the log, and committing the edits that are made outside a turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from turnlog.commands.context import TurnContext
from turnlog.commands.conversations import Conversations
from turnlog.commands.log import CONFLICT_TRIES, Log, pause_after_conflict
from turnlog.commands.ports.search import SearchBackends
from turnlog.commands.strategy.workbench import Workbench
from turnlog.domain.conversation import Conversation
from turnlog.domain.errors import TurnlogError, VersionConflictError
from turnlog.domain.events.base import Owner
from turnlog.domain.names import check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError, quoted
from turnlog.domain.strategy.state import site_or_none
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of
from turnlog.domain.text import scrub

T = TypeVar("T")


@dataclass(frozen=True)
class Workshop:
    log: Log
    conversations: Conversations
    backends: SearchBackends
    most_steps: int

    async def bench(self, context: TurnContext) -> Workbench:
        """The strategy of a turn's conversation, from the log alone. It is opened if there is none yet."""
        strategy = await self.log.load(Strategy, strategy_id_of(context.conversation_id))
        conversation = await self.conversations.load(context.conversation_id)
        if strategy is None:
            site_id = site_or_none(context.site_id or conversation.site_id)
            strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        strategy.mark(title=conversation.title)
        return Workbench(strategy, self.backends, context, self.most_steps)

    def new_bench(self, conversation: Conversation) -> Workbench:
        """For a conversation that is not in the log yet."""
        site_id = site_or_none(conversation.site_id)
        strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        context = _outside_a_turn(conversation.owner, conversation.stream_id, conversation.id)
        return Workbench(strategy, self.backends, context, self.most_steps)

    async def retitle(self, bench: Workbench, title: str) -> None:
        """The protocol has one name for a conversation and its strategy."""
        conversation = await self.conversations.load(bench.conversation_id)
        conversation.rename(scrub(title))
        bench.strategy.mark(title=scrub(title).strip())
        bench.companions.append(conversation)

    async def conversation_id(self, owner: Owner, stream_id: str) -> str:
        check_name("strategy_id", stream_id)
        found = await self.log.call(self.log.store.find, Conversation.kind, owner, stream_id)
        if found is None:
            raise StrategyNotFoundError(f"No strategy {quoted(stream_id)}.")
        return found

    async def read(self, owner: Owner, stream_id: str) -> Workbench:
        return await self.bench(_outside_a_turn(owner, stream_id, await self.conversation_id(owner, stream_id)))

    async def edit(self, owner: Owner, stream_id: str, command: Callable[[Workbench], Awaitable[T]]) -> T:
        """Run a command and commit it, again if a turn or another call wrote in between.

        A command that fails must have changed nothing but the record of a build, which is kept.
        """
        pushed = None
        for attempt in range(CONFLICT_TRIES):
            bench = await self.read(owner, stream_id)
            bench.pushed = pushed
            try:
                try:
                    result = await command(bench)
                except TurnlogError:
                    if bench.has_built:
                        await self.log.save(bench.strategy)
                    raise
                await self.log.save(bench.strategy, *bench.companions)
            except VersionConflictError:
                pushed = bench.pushed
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
