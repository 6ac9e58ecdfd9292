"""A conversation's history for a policy. Changes apply in memory at once, and are logged in the background."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from turnlog.commands.agent.guards import NOTHING_LEFT
from turnlog.commands.agent.history import History
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.send_message import check_length
from turnlog.domain.content import TextPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, Refused
from turnlog.domain.owner import Owner
from turnlog.domain.text import scrub
from turnlog.domain.window import Exchange, summary_message

Role = Literal["user", "assistant"]


@dataclass
class _Entry:
    messages: list[tuple[Role, str]]
    id: str = ""
    """Empty until it is in the log."""


class HostHistory:
    def __init__(
        self,
        conversations: Conversations,
        history: History,
        owner: Owner,
        stream_id: str,
        longest_message: int,
        guard: Callable[[Role, str], Awaitable[str]],
    ) -> None:
        self._guard = guard
        self._conversations = conversations
        self._history = history
        self._longest_message = longest_message
        self._owner = owner
        self._stream_id = stream_id
        self._summary: str | None = None
        self._entries: list[_Entry] = []
        self._last_write: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """Reload from the log. This picks up other processes' changes, and drops any that failed to be saved."""
        if self._last_write:
            await asyncio.gather(asyncio.shield(self._last_write), return_exceptions=True)
        writing, history = self._last_write, self._history
        conversation = await self._conversations.find(self._owner, self._stream_id)
        summary = await history.summary(conversation.summary) if conversation else None
        exchanges = await history.exchanges(conversation.entries_before("")) if conversation else []
        if self._last_write is writing:
            self._summary, self._last_write = summary, None
            self._entries = [_Entry(_as_text(exchange), exchange.entry) for exchange in exchanges]

    async def saved(self) -> None:
        """Wait until every change is in the log. After one has failed, later ones fail too, until `refresh`."""
        if self._last_write:
            await asyncio.shield(self._last_write)

    def messages(self, *, summary: bool = True) -> list[tuple[Role, str]]:
        head: list[tuple[Role, str]] = []
        if summary and self._summary:
            head.append(("user", summary_message(self._summary).text))
        return head + [message for entry in self._entries for message in entry.messages]

    def remember(self, role: Role, content: str) -> None:
        if role not in ("user", "assistant") or not isinstance(content, str):
            raise InvalidInputError('remember takes the role "user" or "assistant", and a string.')
        if role == "user":
            check_length(content, self._longest_message)
        text = scrub(content)
        entry = _Entry([(role, text)])

        async def guard() -> None:
            guarded = await self._guard(role, text)
            if text.strip() and not guarded.strip():
                raise Refused(NOTHING_LEFT)
            entry.messages = [(role, guarded)]

        def remember(conversation: Conversation) -> None:
            conversation.remember(*entry.messages[0])
            entry.id = conversation.entries[-1]

        self._entries.append(entry)
        self._write(remember, create=True, first=guard)

    def forget(self) -> None:
        if self._entries:
            # By its id, since another process may have added a newer one.
            entry = self._entries.pop()
            self._write(lambda conversation: conversation.forget(entry.id))

    def clear(self) -> None:
        if self._entries or self._summary:
            self._summary, self._entries = None, []
            self._write(Conversation.clear)

    def compact(self, summary: str) -> None:
        if not isinstance(summary, str) or not summary.strip():
            raise InvalidInputError("A summary is a string that is not blank.")
        text, last = scrub(summary), self._entries[-1] if self._entries else None
        self._summary, self._entries = text, []
        self._write(lambda conversation: conversation.compact(text, last.id if last else None), create=True)

    def _write(
        self,
        command: Callable[[Conversation], object],
        *,
        create: bool = False,
        first: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        previous = self._last_write

        async def write() -> None:
            if previous:
                await previous
            if first:
                await first()
            await self._conversations.update_stream(self._owner, self._stream_id, command, create=create)

        self._last_write = asyncio.create_task(write())


def _as_text(exchange: Exchange) -> list[tuple[Role, str]]:
    """What the user said and what was answered, without added context or tool calls."""
    messages: list[tuple[Role, str]] = []
    for message in exchange.messages:
        if message.role == "user":
            said = [part.text for part in message.parts if isinstance(part, TextPart)]
            messages += [("user", text) for text in said[-1:]]
    answers = [message.text for message in exchange.messages if message.role == "assistant" and message.text]
    return [*messages, ("assistant", "\n\n".join(answers))] if answers else messages
