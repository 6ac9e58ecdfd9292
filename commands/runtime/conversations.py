"""Commands on conversations, which many processes may give at once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

from turnlog.commands.cache import Cache
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.repository import CONFLICT_TRIES, Log, pause_after_conflict
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError, TurnlogError, UnavailableError, VersionConflictError
from turnlog.domain.owner import Owner

T = TypeVar("T")
Command = Callable[[Conversation], Awaitable[T]]
"""Changes a conversation and commits it, perhaps with other aggregates. It may be run more than once."""


class ConversationGoneError(NotFoundError):
    """The conversation was erased after its id had been looked up."""


class Conversations:
    """Commands run on the last state that this process saw. If that was stale, the commit conflicts and they rerun."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._seen: Cache[str, Conversation] = Cache(200_000)
        self._ids: Cache[tuple[Owner, str], str] = Cache(10_000)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def load(self, conversation_id: str) -> Conversation:
        """As the log has it now."""
        seen = self._seen.get(conversation_id)
        conversation = await self._log.load(Conversation, conversation_id, seen and seen.copy())
        if conversation is None:
            self._seen.drop(conversation_id)
            raise ConversationGoneError("There is no such conversation.")
        self._keep(conversation)
        return conversation

    async def find(self, owner: Owner, stream_id: str) -> Conversation | None:
        conversation_id = await self._log.call(self._log.store.find, Conversation.kind, owner, stream_id)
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
        async with self._lock(conversation_id):
            seen = self._seen.get(conversation_id)
            for attempt in range(CONFLICT_TRIES):
                guessing = seen is not None and attempt == 0
                conversation = seen.copy() if seen and guessing else await self.load(conversation_id)
                before = conversation.version
                try:
                    result = await command(conversation)
                except VersionConflictError:
                    await pause_after_conflict(attempt)
                    continue
                except TurnlogError as error:
                    if guessing and not isinstance(error, UnavailableError):
                        continue  # No commit has vouched for the state that refused.
                    raise
                if guessing and conversation.version == before:
                    continue
                self._keep(conversation)
                return result
            raise VersionConflictError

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
        key = owner, stream_id
        async with self._lock(key):
            for attempt in range(CONFLICT_TRIES):
                conversation_id = self._ids.get(key)
                if conversation_id is None and (attempt or not surely_new):
                    conversation_id = await self._log.call(self._log.store.find, Conversation.kind, owner, stream_id)
                try:
                    if conversation_id:
                        self._ids.put(key, conversation_id)
                        return await self.change(conversation_id, command)
                    if not create:
                        raise NotFoundError(f"No conversation {stream_id!r}.")
                    conversation = Conversation.open(new_id("cv"), owner, stream_id, site_id=site_id)
                    result = await command(conversation)
                except (VersionConflictError, ConversationGoneError):
                    self._ids.drop(key)
                    continue
                if self._keep(conversation):
                    self._ids.put(key, conversation.id)
                return result
            raise VersionConflictError

    def forget_all(self) -> None:
        self._seen.clear()
        self._ids.clear()

    def _saving(self, command: Callable[[Conversation], T]) -> Command[T]:
        async def run(conversation: Conversation) -> T:
            result = command(conversation)
            await self._log.save(conversation)
            return result

        return run

    def _keep(self, conversation: Conversation) -> bool:
        if conversation.pending_events:
            return False
        seen = self._seen.get(conversation.id)
        if seen is None or seen.version < conversation.version:
            self._seen.put(conversation.id, conversation.copy(), 40 + len(conversation.entries))
        return True

    def _lock(self, key: Hashable) -> asyncio.Lock:
        """This process's own commands take turns, rather than conflict with one another."""
        lock = self._locks.get(key)
        if lock is None:
            lock = self._locks[key] = asyncio.Lock()
        return lock
