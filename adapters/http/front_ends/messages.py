"""Placing a client's message in the log's history: it is new, or it was sent before and has an answer."""

import hashlib
import json
import re
from dataclasses import dataclass, replace

from turnlog.commands.send_message import Submission
from turnlog.commands.services import Services
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import MessageEndEvent, Status, UserMessageEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.turn.aggregate import Turn

_PAGE = 20
_OF_A_TURN = re.compile(r"(op_[0-9a-z]+)-user")
"""The id that a page gives a user's message when it loads the history."""


@dataclass(frozen=True)
class Answer:
    """The newest turn that answers a message."""

    operation_id: str
    opening: UserMessageEvent
    status: Status | None
    """None until it ends."""


async def find_answer(
    services: Services, owner: Owner, stream_id: str, message_id: str, *, expected: bool = False
) -> Answer | None:
    """A message that came another way has no key. It is sought in all the history only if it is `expected` there."""
    log = services.log
    conversation = await services.conversations.find(owner, check_name("The chat's id", stream_id))
    if conversation is None:
        return None
    turns = [entry for entry in conversation.entries if "@" not in entry]

    def find() -> Recorded | None:
        named = log.store.identity(match[1]) if (match := _OF_A_TURN.fullmatch(message_id)) else None
        newest = match[1] if match and named and named.conversation_id == conversation.id else None
        while successor := log.store.find(Turn.kind, owner, _key(stream_id, message_id, newest)):
            newest = successor
        for end in range(len(turns), 0, -_PAGE):
            page = turns[max(end - _PAGE, 0) : end]
            openings = log.store.read_many(page, [UserMessageEvent.type])
            for opening in (openings[turn][0] for turn in reversed(page) if openings.get(turn)):
                if message_id in (getattr(opening.event, "message_id", None), f"{opening.originator_id}-user"):
                    return opening
            if not (newest or expected):
                break
        # A turn that failed early never joined the history, and only its key leads to it.
        return log.store.read(newest, until=1)[0] if newest else None

    found = await log.call(find)
    if found is None or not isinstance(found.event, UserMessageEvent):
        return None
    last = await log.call(log.store.last, found.originator_id)
    status = last.event.status if last and isinstance(last.event, MessageEndEvent) else None
    return Answer(found.originator_id, found.event, status)


def keyed(submission: Submission, earlier: Answer | None) -> Submission:
    """As the first answer to its message, or the one after `earlier`. Submitted twice at once, it is one turn."""
    key = _key(submission.stream_id, submission.message_id, earlier.operation_id if earlier else None)
    return replace(submission, idempotency_key=key)


async def last_turn(services: Services, owner: Owner, stream_id: str, *, unfinished: bool = False) -> str | None:
    """The turn that answers the conversation's last message; with `unfinished`, only if it is not over."""
    conversation = await services.conversations.find(owner, check_name("The chat's id", stream_id))
    if conversation is None or not conversation.entries or "@" in (last := conversation.entries[-1]):
        return None
    return last if not unfinished or last in conversation.queue else None


def _key(stream_id: str | None, message_id: str | None, earlier: str | None) -> str:
    return f"message:{hashlib.sha256(json.dumps([stream_id, message_id, earlier]).encode()).hexdigest()}"
