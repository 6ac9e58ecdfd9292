"""Finding the turn that answers a message, by the id that a front end gave the message."""

import hashlib
import json
import re
from dataclasses import dataclass, replace

from turnlog.commands.ports.admin import Admin, Rows
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.send_message import Submission
from turnlog.domain.batches import batches
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.base import is_reference
from turnlog.domain.events.turn import MessageEndEvent, UserMessageEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.turn.aggregate import Turn

_PAGE = 20
_OF_A_TURN = re.compile(r"(op_[0-9a-z]+)-user")
"""The id that a page gives a user's message when it loads the history."""


@dataclass(frozen=True)
class AnswerFinder:
    admin: Admin
    conversations: Conversations

    async def find(self, owner: Owner, stream_id: str, message_id: str, *, expected: bool = False) -> Turn | None:
        """The newest turn that answers the message, with only its `opening` and `status`.

        A message that came another way has no key. All the history is searched only if it is `expected`.
        """
        conversation = await self.conversations.find(owner, check_name("The chat's id", stream_id))
        if conversation is None:
            return None
        return await self.admin.read(lambda rows: _answer(rows, _newest(rows, conversation, message_id, expected)))

    async def last_turn(self, owner: Owner, stream_id: str, *, unfinished: bool = False) -> str | None:
        """The turn that answers the conversation's last message; with `unfinished`, only if it is not over."""
        conversation = await self.conversations.find(owner, check_name("The chat's id", stream_id))
        if conversation is None:
            return None
        if unfinished:
            shown = set(conversation.entries)
            turns = [turn for turn in conversation.queue if turn in shown]
            # A trigger waits behind an approval, which the page would then never be shown.
            return next(
                (turn for turn in reversed(turns) if turn not in conversation.triggered), next(iter(turns), None)
            )
        return next((entry for entry in conversation.entries[-1:] if not is_reference(entry)), None)


def keyed(submission: Submission, earlier: Turn | None) -> Submission:
    """As the first answer to its message, or the one after `earlier`. Submitted twice at once, it is one turn."""
    key = _key(submission.stream_id, submission.message_id, earlier.id if earlier else None)
    return replace(submission, idempotency_key=key)


def _newest(rows: Rows, conversation: Conversation, message_id: str, expected: bool) -> str | None:
    named = rows.aggregates([match[1]]).get(match[1]) if (match := _OF_A_TURN.fullmatch(message_id)) else None
    newest = match[1] if match and named and named.identity.conversation_id == conversation.id else None
    while successor := rows.find(Turn.kind, conversation.owner, _key(conversation.stream_id, message_id, newest)):
        newest = successor
    for page in batches((entry for entry in reversed(conversation.entries) if not is_reference(entry)), _PAGE):
        openings = rows.read_many(page, [UserMessageEvent.type])
        for turn in filter(openings.get, page):
            if message_id in (getattr(openings[turn][0].event, "message_id", None), f"{turn}-user"):
                return turn
        if not (newest or expected):
            break
    # A turn that failed early never joined the history, and only its key leads to it.
    return newest


def _answer(rows: Rows, operation_id: str | None) -> Turn | None:
    ends = list(rows.history(operation_id, types=[UserMessageEvent.type, MessageEndEvent.type])) if operation_id else []
    return Turn.fold(ends) if ends else None


def _key(stream_id: str | None, message_id: str | None, earlier: str | None) -> str:
    return f"message:{hashlib.sha256(json.dumps([stream_id, message_id, earlier]).encode()).hexdigest()}"
