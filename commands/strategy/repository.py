"""Loading strategies from the log, and committing the edits that are made outside a turn."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.hooks import BranchPoint
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.search import SearchBackends
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError, TurnlogError, quoted
from turnlog.domain.events.conversation import ConversationRenamedEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.errors import StrategyNotFoundError
from turnlog.domain.strategy.limits import StrategyLimits
from turnlog.domain.strategy.state import StrategyState, site_or_none
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of
from turnlog.projections.ports import ReadModels

T = TypeVar("T")


@dataclass(frozen=True)
class StrategyRepository:
    store: EventStore
    aggregates: Repository
    conversations: Conversations
    backends: SearchBackends
    limits: StrategyLimits

    async def load(self, conversation_id: str, version: int | None = None) -> Strategy | None:
        return await self.aggregates.load(Strategy, strategy_id_of(conversation_id), version)

    async def find(self, owner: Owner, stream_id: str) -> Strategy | None:
        conversation_id = await self.store.find(Conversation.kind, owner, stream_id)
        return await self.load(conversation_id) if conversation_id else None

    async def as_of(self, origin: BranchPoint) -> Strategy | None:
        """None if the conversation had none yet."""
        conversation_id, position = origin
        latest = await self.load(conversation_id)
        if latest is None or position is None:
            return latest and await self.load(conversation_id, 1)

        def versions_by_then(rows: Rows) -> int:
            versions = range(1, latest.version + 1)
            return bisect_right(versions, position, key=lambda version: rows.position(latest.id, version) or 0)

        version = await self.store.admin.read(versions_by_then)
        return latest if version == latest.version else await self.load(conversation_id, version)

    async def titled_state(self, conversation_id: str) -> StrategyState:
        """With the conversation's own title, which the strategy learns only at its next edit."""
        strategy = await self.load(conversation_id)
        state = strategy.state if strategy else StrategyState()
        for renamed in await self.store.read(conversation_id, types=[ConversationRenamedEvent.type]):
            state = state.after(renamed.event)
        return state

    async def event_position(self, owner: Owner, operation_id: str, version: int | None) -> tuple[str, int]:
        """The conversation that ran a turn, and the position of one of the turn's events, by default the last."""
        identity, last = await self.store.identity(operation_id), await self.store.last(operation_id)
        if not identity or not last or identity.kind != "turn" or identity.owner != owner:
            raise NotFoundError(f"No turn {quoted(operation_id)}.")
        version = last.originator_version if version is None else min(max(version, 1), last.originator_version)
        return identity.conversation_id or "", await self.store.position(operation_id, version) or 0

    async def editor(self, context: TurnContext) -> StrategyEditor:
        """The strategy of a turn's conversation, from the log alone. It is opened if there is none yet."""
        strategy = await self.load(context.conversation_id)
        conversation = await self.conversations.load(context.conversation_id)
        if strategy is None:
            site_id = site_or_none(context.site_id or conversation.site_id)
            strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        strategy.mark(title=conversation.title)
        return StrategyEditor(strategy, self.backends, context, self.limits)

    def new_editor(self, conversation: Conversation) -> StrategyEditor:
        """For a conversation that is not in the log yet."""
        site_id = site_or_none(conversation.site_id)
        strategy = Strategy.open(conversation.id, conversation.owner, conversation.stream_id, site_id)
        context = _outside_a_turn(conversation.owner, conversation.stream_id, conversation.id)
        return StrategyEditor(strategy, self.backends, context, self.limits)

    async def retitle(self, editor: StrategyEditor, title: str) -> None:
        """The protocol has one name for a conversation and its strategy."""
        conversation = await self.conversations.load(editor.conversation_id)
        conversation.rename(title)
        editor.strategy.mark(title=title.strip())
        editor.companions.append(conversation)

    async def conversation_id(self, owner: Owner, stream_id: str) -> str:
        check_name("strategy_id", stream_id)
        found = await self.store.find(Conversation.kind, owner, stream_id)
        if found is None:
            raise StrategyNotFoundError(f"No strategy {quoted(stream_id)}.")
        return found

    async def read(self, owner: Owner, stream_id: str) -> StrategyEditor:
        return await self.editor(_outside_a_turn(owner, stream_id, await self.conversation_id(owner, stream_id)))

    async def edit(self, owner: Owner, stream_id: str, command: Callable[[StrategyEditor], Awaitable[T]]) -> T:
        """Run a command and commit it, again if a turn or another call wrote in between.

        A command that fails must have changed nothing but the record of a build, which is kept.
        """
        latest: StrategyEditor | None = None

        async def run(editor: StrategyEditor) -> T:
            nonlocal latest
            editor.pushed, latest = latest.pushed if latest else None, editor
            try:
                result = await command(editor)
            except TurnlogError:
                if editor.has_built:
                    await self.aggregates.save(editor.strategy)
                raise
            await self.aggregates.save(editor.strategy, *editor.companions)
            return result

        return await self.aggregates.execute(lambda: self.read(owner, stream_id), run)


class OwnerScoped:
    """The base of the classes that work on one owner's strategies outside a turn."""

    def __init__(self, repository: StrategyRepository, read_models: ReadModels, owner: Owner) -> None:
        self._repository, self._read_models, self._owner = repository, read_models, owner

    async def _query(self, query: Callable[..., T], *arguments: Any, **filters: Any) -> T:
        return await self._read_models.query(
            "strategies", lambda sql: query(sql, self._owner, *arguments, **filters), asker=self._owner
        )


def _outside_a_turn(owner: Owner, stream_id: str, conversation_id: str) -> TurnContext:
    return TurnContext(
        tenant_id=owner.tenant_id,
        user_id=owner.user_id,
        stream_id=stream_id,
        conversation_id=conversation_id,
        domain="strategy",
    )
