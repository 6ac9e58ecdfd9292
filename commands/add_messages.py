"""Adding messages to a conversation with no model call: one that a person wrote, or an old history."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Any, Literal, cast

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.guards import NOTHING_LEFT
from turnlog.commands.agent.models import Setup
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.large_work import compute
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.send_message import check_length
from turnlog.domain.conversation.aggregate import MOST_ENTRIES, Conversation
from turnlog.domain.conversation.batch import Batch
from turnlog.domain.conversation.message_shapes import (
    LeftOut,
    ReadMessage,
    at_index,
    read_author,
    read_messages,
    read_time,
)
from turnlog.domain.errors import GuardError, InvalidInputError, LimitError, Refused
from turnlog.domain.events.base import reference, to_datetime
from turnlog.domain.events.batch import BatchOpenedEvent
from turnlog.domain.events.conversation import MessageRememberedEvent, batch_entries
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.text import count_characters, utf8_size
from turnlog.domain.wording import a_type

MOST_MESSAGES = MOST_ENTRIES
MOST_CHARACTERS = 16_000_000
"""Of one call, which is one commit."""
_CLOCK_SKEW = timedelta(days=1)
"""Also lets in a naive local time from east of UTC."""


@dataclass(frozen=True, kw_only=True)
class Added:
    """What `add_message` or `import_messages` did."""

    stream_id: str
    message_ids: tuple[str, ...]
    """The `message_id` of each, as `messages()` shows it. A tool's result is part of the message that called it."""
    repeated: bool = False
    """The idempotency key had added these messages before, so this call added nothing."""
    left_out: tuple[LeftOut, ...] = ()
    """System prompts, reasoning, and the steps of a provider's own tools."""


@dataclass(frozen=True)
class MessageAdder:
    config: Config
    setup: Setup
    store: EventStore
    repository: Repository
    conversations: Conversations

    async def add(
        self,
        owner: Owner,
        claims: Mapping[str, Any],
        stream_id: str,
        text: str,
        *,
        role: Literal["user", "assistant"],
        author: str | None,
        at: datetime | str | None,
        key: str | None,
    ) -> Added:
        key = _key(stream_id, key)
        if role not in ("user", "assistant"):
            raise InvalidInputError(f"The role is user or assistant, not {role!r:.40}.")
        if not isinstance(text, str):
            raise InvalidInputError(f"A message is a string, not {type(text).__name__}.")
        author, sent_at = read_author(author), read_time(at, _latest())
        message = self._checked(MessageRememberedEvent(role=role, content=text, author=author, sent_at=sent_at))
        _check_size([message])
        if self.setup.guards:
            if earlier := await self._earlier(owner, stream_id, key):
                return earlier
            message = await self._guarded(self._context(owner, claims, stream_id), message)
        return await self._store(owner, stream_id, [message], key)

    async def import_(
        self, owner: Owner, claims: Mapping[str, Any], stream_id: str, given: Iterable[object], key: str | None
    ) -> Added:
        key = _key(stream_id, key)
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            raise InvalidInputError(f"messages is a list of messages, not {a_type(given)}.")
        if len(items := list(islice(given, MOST_MESSAGES + 1))) > MOST_MESSAGES:
            raise LimitError(f"One import has at most {MOST_MESSAGES:,} messages. Import a longer history in parts.")
        read, left_out = await compute(partial(self._read, items), on=items)
        messages = [message for _, message in read]
        if self.setup.guards:
            if earlier := await self._earlier(owner, stream_id, key, left_out):
                return earlier
            context = self._context(owner, claims, stream_id)
            for place, (index, message) in enumerate(read):
                try:
                    messages[place] = await self._guarded(context, message)
                except (InvalidInputError, Refused, GuardError) as error:
                    raise at_index(index, error) from None
        return await self._store(owner, stream_id, messages, key, left_out)

    def _read(self, items: Sequence[object]) -> tuple[list[ReadMessage], list[LeftOut]]:
        read, left_out = read_messages(items, _latest(), self.config.max_json_depth)
        if not read:
            raise InvalidInputError("There is no message of the user or the assistant to import.")
        for index, message in read:
            try:
                self._checked(message)
            except InvalidInputError as error:
                raise at_index(index, error) from None
        _check_size([message for _, message in read])
        return read, left_out

    def _checked(self, message: MessageRememberedEvent) -> MessageRememberedEvent:
        config = self.config
        if message.role == "user":
            check_length(message.content, config.max_message_chars)
        if not message.content.strip() and not message.tool_calls:
            raise InvalidInputError("The message is blank.")
        if len(message.tool_calls) > config.max_tool_calls:
            raise LimitError(f"The message has more than {config.max_tool_calls:,} tool calls (max_tool_calls).")
        if any(utf8_size(call.result) > config.max_tool_result_bytes for call in message.tool_calls):
            raise LimitError(f"A result has more than {config.max_tool_result_bytes:,} bytes (max_tool_result_bytes).")
        return message

    def _context(self, owner: Owner, claims: Mapping[str, Any], stream_id: str) -> TurnContext:
        return TurnContext(**owner._asdict(), stream_id=stream_id, claims=claims, domain=self.setup.domain)

    async def _guarded(self, context: TurnContext, message: MessageRememberedEvent) -> MessageRememberedEvent:
        guarded = await self.setup.guards.message(context, message)
        if not guarded.content.strip() and not guarded.tool_calls:
            raise Refused(NOTHING_LEFT)
        return self._checked(guarded)

    async def _store(
        self,
        owner: Owner,
        stream_id: str,
        messages: Sequence[MessageRememberedEvent],
        key: str | None,
        left_out: Sequence[LeftOut] = (),
    ) -> Added:
        async def add(conversation: Conversation) -> Added:
            if earlier := await self._earlier(owner, stream_id, key, left_out, conversation.id):
                return earlier
            make = partial(Batch.of, new_id("mb", 12), conversation, messages, _scoped(key, conversation.id))
            batch = await compute(make, on=messages) if len(messages) > 1 else make()
            conversation.add_messages(batch.id, len(messages))
            await self.repository.save(conversation, batch)
            return Added(stream_id=stream_id, message_ids=batch_entries(batch.id, len(messages)), left_out=(*left_out,))

        return await self.conversations.change_stream(owner, stream_id, add, create=True)

    async def _earlier(
        self,
        owner: Owner,
        stream_id: str,
        key: str | None,
        left_out: Sequence[LeftOut] = (),
        conversation_id: str | None = None,
    ) -> Added | None:
        """What this key has already added."""
        conversation_id = key and (conversation_id or await self.store.find(Conversation.kind, owner, stream_id))
        batch_id = conversation_id and await self.store.find(
            Batch.kind, owner, cast(str, _scoped(key, conversation_id))
        )
        opening = await self.store.event_at(reference(batch_id, 1)) if batch_id else None
        if not (batch_id and isinstance(opening, BatchOpenedEvent)):
            return None
        ids = batch_entries(batch_id, opening.count)
        return Added(stream_id=stream_id, message_ids=ids, repeated=True, left_out=(*left_out,))


def _latest() -> datetime:
    return to_datetime(now()) + _CLOCK_SKEW


def _key(stream_id: str, key: str | None) -> str | None:
    check_name("stream_id", stream_id)
    return None if key is None else check_name("idempotency_key", key)


def _scoped(key: str | None, conversation_id: str) -> str | None:
    """A key counts within one conversation, so a migration that gives all of them the same key loses none."""
    return key and sha256(json.dumps([conversation_id, key]).encode()).hexdigest()


def _check_size(messages: Sequence[MessageRememberedEvent]) -> None:
    if count_characters(list(messages), MOST_CHARACTERS) > MOST_CHARACTERS:
        raise LimitError(f"One call adds at most {MOST_CHARACTERS:,} characters. Import a longer history in parts.")
