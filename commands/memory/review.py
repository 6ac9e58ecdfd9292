"""Checks a reply's ops before they are logged, and tells the user of any that won't take effect."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.hooks import Findings
from turnlog.commands.memory.due_times import read_due
from turnlog.commands.ports.admin import Admin, Rows
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.content import Part, RawPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Event, is_reference, to_datetime
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent
from turnlog.domain.events.internal import ContextAddedEvent, ModelResponseEvent, ServerContextEvent
from turnlog.domain.events.turn import NoticeEvent, ToolResultEvent, UserMessageEvent
from turnlog.domain.memory.events import MemoryExtractedEvent
from turnlog.domain.memory.ops import NODE_OPS, Op
from turnlog.domain.memory.origins import Seen, is_users_own
from turnlog.domain.memory.prompt import MEMORY_PROMPT, own_entries_in
from turnlog.domain.memory.statements import due_of, may_remove, slug
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.selection import parse_selected_nodes

NOT_FORGOTTEN = "memory_not_forgotten"
"""The code of the notice for an op that should have removed something, and will not."""

_READ_BY_A_MODEL = [
    kind.type for kind in (UserMessageEvent, ServerContextEvent, ContextAddedEvent, ToolResultEvent, ModelResponseEvent)
]
_REFUSED = (
    "Something was not saved to memory, since it may have come from a tool, a file or a mention and not from you."
    " To have it saved, say it in your own words in a new conversation."
)
_NOT_FORGOTTEN = (
    "Something was not forgotten, since the request may have come from a tool, a file or a mention and not from you."
    " To have it forgotten, ask again in a new conversation."
)
_NO_SUCH_ENTRY = "Something was not forgotten, since memory has no entry with the id that the model gave."
_UNSCHEDULED = (
    "A reminder was saved with no time, since its time could not be read whole."
    " Give a date and an hour, such as 2 April at 3pm."
)


@dataclass(frozen=True)
class OpReview:
    admin: Admin
    repository: Repository
    unknown: Callable[[Owner, Collection[str]], Awaitable[list[str]]]
    """Gives those of the ids that name no live entry of the owner's."""

    async def __call__(self, ctx: TurnContext, found: Findings) -> Sequence[Event]:
        ops = [op for event in found.events if isinstance(event, MemoryExtractedEvent) for op in event.ops]
        if not ops:
            return found.events
        seen = await self._seen(ctx, found)
        kept, unscheduled = await asyncio.to_thread(_judge, ops, seen, ctx.options.time_zone)
        events = [event for event in found.events if not isinstance(event, MemoryExtractedEvent)]
        events += [MemoryExtractedEvent(ops=kept)] if kept else []
        refused = [op for op in ops if op not in kept]
        notices = (
            ("memory_refused", _REFUSED, any(op["type"] != "retract_node" for op in refused)),
            (NOT_FORGOTTEN, _NOT_FORGOTTEN, any(map(may_remove, refused))),
            (NOT_FORGOTTEN, _NO_SUCH_ENTRY, await self._retracts_nothing(ctx.owner, kept)),
            ("reminder_unscheduled", _UNSCHEDULED, unscheduled),
        )
        return events + [
            NoticeEvent(code=code, message=message)
            for code, message, applies in notices
            if applies and message not in found.turn.notices
        ]

    async def _retracts_nothing(self, owner: Owner, ops: list[Op]) -> bool:
        ids = {slug(op["payload"]["id"]) for op in ops if op["type"] == "retract_node"}
        ids -= {slug(op["payload"].get("id")) for op in ops if op["type"] in NODE_OPS}
        try:
            return bool(ids and await self.unknown(owner, ids))
        except TurnlogError as error:  # The job will still retract what there is.
            get_logger().warning("retraction_unchecked", code=error.code)
            return False

    async def _seen(self, ctx: TurnContext, found: Findings) -> Seen:
        """From the log and not from the request, in which what the user wrote and what was added are one message."""
        turn, seen = found.turn, Seen()
        conversation = await self.repository.load(Conversation, ctx.conversation_id)
        if conversation and ((entries := conversation.entries_before(turn.id)) or conversation.summary):
            seen = await self.admin.read(partial(_earlier, conversation.summary, entries))
        _note(seen, [turn.opening, turn.server_context, *turn.additions, *turn.results.values()])
        _note_parts(seen, [*(part for reply in turn.replies for part in reply.parts), *found.reply])
        seen.instructions.append(ctx.system_prompt.replace(MEMORY_PROMPT, ""))
        seen.instructions += [f"{spec.description} {json.dumps(spec.parameters)}" for spec in found.tools]
        return seen


def _judge(ops: list[Op], seen: Seen, time_zone: str | None) -> tuple[list[Op], bool]:
    """The user's own ops, and whether one of them is a reminder whose time can't be read."""
    kept = [op for op, own in zip(ops, is_users_own(ops, seen), strict=True) if own]
    due = partial(read_due, now=to_datetime(now()), time_zone=time_zone)
    return kept, any(due_of(op, due).unread for op in kept)


def _earlier(summary: str | None, entries: Sequence[str], rows: Rows) -> Seen:
    seen = Seen()
    references = [*filter(None, [summary]), *filter(is_reference, entries)]
    _note(seen, filter(None, map(rows.event_at, references)))
    turns = (entry for entry in entries if not is_reference(entry))
    _note(seen, (recorded.event for recorded in rows.events_of(turns, _READ_BY_A_MODEL)))
    return replace(seen, unreadable=False, unreadable_earlier=seen.unreadable)


def _note(seen: Seen, events: Iterable[Event]) -> None:
    for event in events:
        match event:
            case UserMessageEvent():
                seen.said.append(parse_selected_nodes(event.text)[1])
                seen.unreadable |= bool(event.attachments)
            case MessageRememberedEvent(role="user"):
                seen.said.append(event.content)
            case MessageRememberedEvent():
                seen.outside += [call.result for call in event.tool_calls]
            case ServerContextEvent(note=str(note)):
                seen.outside.append(note)
            case ContextAddedEvent(source="memory"):
                seen.recalled |= own_entries_in(event.user or "")
            case ContextAddedEvent():
                seen.outside += filter(None, (event.system, event.user))
            case ToolResultEvent():
                seen.outside.append(event.result)
            case ContextCompactedEvent():
                seen.outside.append(event.summary)
            case ModelResponseEvent():
                _note_parts(seen, event.parts)


def _note_parts(seen: Seen, parts: Iterable[Part]) -> None:
    """What a provider's own tool found may be encrypted, or left out of the reply."""
    seen.unreadable |= any(isinstance(part, RawPart) and _is_of_a_tool(part) for part in parts)


def _is_of_a_tool(part: RawPart) -> bool:
    return str(part.block.get("type")).endswith(("_result", "_call"))
