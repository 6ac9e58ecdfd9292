"""Commands on conversations, which many processes may give at once."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from cachetools import LRUCache

from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.command_locks import CommandLocks
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError, TurnlogError, UnavailableError, VersionConflictError
from turnlog.domain.owner import Owner

T = TypeVar("T")
Command = Callable[[Conversation], Awaitable[T]]
"""Changes a conversation and commits it, perhaps with other aggregates. It may be run more than once."""


class ConversationGoneError(NotFoundError):
    """The conversation was erased after its id had been looked up."""


class Conversations:
    """Finds conversations by stream id, and caches them so that most commands need no read."""

    def __init__(self, store: EventStore, repository: Repository) -> None:
        self._store = store
        self._repository = repository
        self._seen: LRUCache[str, Conversation] = LRUCache(200_000, lambda conversation: 40 + len(conversation.entries))
        self._ids: LRUCache[tuple[str, ...], str] = LRUCache(10_000)
        self._locks = CommandLocks(repository.writer)

    async def load(self, conversation_id: str) -> Conversation:
        """As the log has it now."""
        conversation = await self._repository.load(Conversation, conversation_id)
        if conversation is None:
            self._seen.pop(conversation_id, None)
            raise ConversationGoneError("There is no such conversation.")
        self._keep(conversation)
        return conversation

    async def find(self, owner: Owner, stream_id: str) -> Conversation | None:
        conversation_id = await self._store.find(Conversation.kind, owner, stream_id)
        try:
            return await self.load(conversation_id) if conversation_id else None
        except ConversationGoneError:
            return None

    async def update(self, conversation_id: str, command: Callable[[Conversation], T]) -> T:
        return await self.change(conversation_id, self._saving(command))

    async def update_stream(
        self, owner: Owner, stream_id: str, command: Callable[[Conversation], T], *, create: bool = False
    ) -> T:
        return await self.change_stream(owner, stream_id, self._saving(command), create=create)

    async def change(self, conversation_id: str, command: Command[T]) -> T:
        """Try the cached state first. Only a commit proves it current, so any other outcome is tried on a fresh one."""

        async def run(conversation: Conversation) -> T:
            result = await command(conversation)
            self._keep(conversation)
            return result

        async with self._locks.of(conversation_id):
            if seen := self._seen.get(conversation_id):
                try:
                    result = await run(guess := seen.copy())
                    if guess.version > seen.version:
                        return result
                except TurnlogError as error:
                    if isinstance(error, UnavailableError):
                        raise
                self._seen.pop(conversation_id, None)  # After lost commits the log's version is the lower one.
            return await self._repository.execute(lambda: self.load(conversation_id), run)

    async def change_stream(
        self,
        owner: Owner,
        stream_id: str,
        command: Command[T],
        *,
        create: bool = False,
        site_id: str | None = None,
        surely_new: bool = False,
    ) -> T:
        """`change`, by stream id. `surely_new` skips the lookup, for an id that was made just now."""
        key = (*owner, stream_id)

        async def look_up() -> str | None:
            if surely_new:
                return None
            return self._ids.get(key) or await self._store.find(Conversation.kind, owner, stream_id)

        async def run(conversation_id: str | None) -> T:
            if conversation_id:
                self._ids[key] = conversation_id
                try:
                    return await self.change(conversation_id, command)
                except ConversationGoneError:
                    self._ids.pop(key, None)
                    raise VersionConflictError from None  # The stream id is free again, or names a new one.
            if not create:
                raise NotFoundError(f"No conversation {stream_id!r}.")
            conversation = Conversation.open(new_id("cv"), owner, stream_id, site_id=site_id)
            result = await command(conversation)
            if self._keep(conversation):
                self._ids[key] = conversation.id
            return result

        async with self._locks.of(key):
            return await self._repository.execute(look_up, run)

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        for conversation_id in list(self._seen) if aggregate_ids is None else aggregate_ids:
            self._seen.pop(conversation_id, None)
        for key in [key for key, found in self._ids.items() if aggregate_ids is None or found in aggregate_ids]:
            del self._ids[key]

    def _saving(self, command: Callable[[Conversation], T]) -> Command[T]:
        async def run(conversation: Conversation) -> T:
            result = command(conversation)
            await self._repository.save(conversation)
            return result

        return run

    def _keep(self, conversation: Conversation) -> bool:
        """Cache it, unless it has events that were never committed."""
        if conversation.pending_events:
            return False
        seen = self._seen.get(conversation.id)
        if seen is None or seen.version < conversation.version:
            self._seen[conversation.id] = conversation.copy()
        return True
