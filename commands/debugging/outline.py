"""A turn in brief, for lists: where it stands in its tree, and what it waits for. It reads the log, and blocks."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from turnlog.commands.debugging.answers import answers_to
from turnlog.commands.ports.admin import Rows
from turnlog.domain.events import turn
from turnlog.domain.events.base import Event
from turnlog.domain.turn.tool_calls import split_key

_TYPES = ("user_message", "approval_requested", "approval_decided", "call_pending", "tool_call_end", "message_end")


@dataclass(frozen=True)
class Awaited:
    """A call that is open until someone decides it, resolves it or, as a child, answers it."""

    tool_call_id: str
    tool_name: str
    kind: Literal["approval", "deferred", "client", "child"]
    expires_at: datetime | None
    child_id: str | None
    """The child that answers the call, or for another kind, whose call it is."""

    @classmethod
    def of(cls, event: turn.ApprovalRequestedEvent | turn.CallPendingEvent) -> "Awaited":
        call_id, holder = event.tool_call_id, split_key(event.tool_call_id)[0]
        if isinstance(event, turn.ApprovalRequestedEvent):
            return cls(call_id, event.tool_name, "approval", event.expires_at, holder)
        return cls(call_id, event.tool_name, event.kind, event.expires_at, event.child_id or holder)

    def __str__(self) -> str:
        if self.kind == "child":
            return f"child {self.child_id}"
        what = {"approval": "approval", "deferred": "result", "client": "client's result"}[self.kind]
        return f"{what} of {self.tool_name}" + (f" in {self.child_id}" if self.child_id else "")

    def with_deadline(self) -> str:
        return str(self) + (f" until {self.expires_at:%Y-%m-%d %H:%M:%S} UTC" if self.expires_at else "")


@dataclass
class Outline:
    opening: turn.UserMessageEvent
    status: turn.Status | None = None
    children: dict[str, str] = field(default_factory=dict)
    """By operation id, the name of the tool that delegated."""
    awaited: dict[str, Awaited] = field(default_factory=dict)
    answered: list[Awaited] = field(default_factory=list)
    """Decided or resolved, though no worker has yet told the turn."""

    def evolve(self, event: Event) -> None:
        match event:
            case turn.ApprovalRequestedEvent() | turn.CallPendingEvent():
                call = self.awaited[event.tool_call_id] = Awaited.of(event)
                if call.kind == "child" and call.child_id:
                    self.children[call.child_id] = call.tool_name
            case turn.ApprovalDecidedEvent() | turn.ToolResultEvent():
                self.awaited.pop(event.tool_call_id, None)
            case turn.MessageEndEvent():
                self.status = event.status


def outlines(rows: Rows, operation_ids: Collection[str]) -> dict[str, Outline]:
    """Erased and unknown turns are left out, and damaged events passed over."""
    found: dict[str, Outline] = {}
    for recorded in rows.readable(operation_ids, _TYPES):
        if isinstance(recorded.event, turn.UserMessageEvent):
            found[recorded.originator_id] = Outline(recorded.event)
        elif outline := found.get(recorded.originator_id):
            outline.evolve(recorded.event)
    _note_answers(rows, found)
    return found


def _note_answers(rows: Rows, found: dict[str, Outline]) -> None:
    """An answer makes the call's turn due, so the conversations of all others need not be read."""
    holders = {key: {call.child_id or key for call in outline.awaited.values()} for key, outline in found.items()}
    due = {lease.operation_id for lease in rows.unfinished(set().union(*holders.values())) if lease.due}
    for key in (key for key in found if holders[key] & due):
        answers, outline = answers_to(rows, key), found[key]
        for call in [*outline.awaited.values()]:
            if call.tool_call_id in (answers.decided if call.kind == "approval" else answers.resolved):
                outline.answered.append(outline.awaited.pop(call.tool_call_id))


def family(rows: Rows, root_id: str) -> dict[str, Outline]:
    """A turn and its children at any depth."""
    found = level = outlines(rows, [root_id])
    while unread := [child_id for parent in level.values() for child_id in parent.children if child_id not in found]:
        level = outlines(rows, unread)
        found = found | level
    return found
