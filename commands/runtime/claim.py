"""A worker's hold on one turn."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.content import Message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.turn.aggregate import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class DetachedContext:
    """A detached turn's whole context. It is not stored apart from the logged request, so it ends with its process."""

    system: str
    messages: Sequence[Message]
    model: str | Model | None = None


@dataclass
class Claim:
    """What the code that answers a turn writes to: the turn, through its buffer, and the turn's conversation."""

    buffer: TurnBuffer
    conversation: Conversation
    """As this turn last read or changed it."""
    _conversations: Conversations
    detached: DetachedContext | None
    context_limit: int | None = None
    """A context size that worked after the provider had refused a larger one. The conversation keeps it."""
    model_failure: Exception | None = None
    """What the last attempt at a model call raised, as opposed to a callback before it."""
    stopping: bool = False
    """The answer's task was cancelled. `Task.cancelling` won't do: a user's failed `TaskGroup` leaves it set."""

    def stop_if_asked(self) -> None:
        """Call this after users' code, which may have swallowed the cancellation."""
        if self.stopping:
            raise asyncio.CancelledError

    async def commit_both(self, command: Callable[[Turn, Conversation], T]) -> T:
        """Run a command on the turn and its conversation as one commit, again if the conversation was stale."""
        return await self.change_conversation(
            lambda conversation: self.buffer.commit(lambda turn: command(turn, conversation), [conversation])
        )

    async def change_conversation(self, command: Callable[[Conversation], Awaitable[T]]) -> T:
        async def run(conversation: Conversation) -> tuple[T, Conversation]:
            return await command(conversation), conversation

        result, self.conversation = await self._conversations.change(self.conversation.id, run)
        return result
