"""What the parts of one running turn share."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.commands.services import Services
from turnlog.domain.content import Message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.text import clip, scrub
from turnlog.domain.turn.aggregate import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class DetachedContext:
    """A detached turn's whole context. It is not stored apart from the logged request, so it ends with its process."""

    system: str
    messages: Sequence[Message]
    model: str | Model | None = None
    use_tools: bool = True


@dataclass
class Running:
    services: Services
    buffer: TurnBuffer
    conversation: Conversation
    """As of this turn's last look."""
    context: TurnContext
    given: DetachedContext | None = None
    context_limit: int | None = None
    """Found by this turn, after the provider refused a longer prompt."""
    attachments: dict[str, str] = field(default_factory=dict)
    stopping: bool = False
    """The answer's task was cancelled. `Task.cancelling` can't say so: a user's failed `TaskGroup` may leave it set."""

    @property
    def turn(self) -> Turn:
        return self.buffer.turn

    def stop_if_asked(self) -> None:
        """For after users' code, which may have swallowed the cancellation."""
        if self.stopping:
            raise asyncio.CancelledError

    def notice(self, code: str, message: str) -> None:
        if message not in self.turn.notices:
            self.buffer.add(NoticeEvent(code=code, message=message))

    async def with_conversation(self, command: Callable[[Conversation], Awaitable[T]]) -> T:
        """Run a command that commits the conversation together with events of this turn."""
        seen = self.conversation

        async def remembering(conversation: Conversation) -> T:
            nonlocal seen
            seen = conversation
            return await command(conversation)

        result = await self.services.conversations.change(self.conversation.id, remembering)
        self.conversation = seen
        return result


def diagnostic(source: str, error: BaseException, tool_call_id: str | None = None) -> DiagnosticEvent:
    detail = clip(scrub("".join(traceback.format_exception(error))), 4_000)
    return DiagnosticEvent(source=source, detail=detail, tool_call_id=tool_call_id)
