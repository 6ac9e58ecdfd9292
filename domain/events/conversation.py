"""The events of a conversation.

Its history is a list of *entries*: a turn's operation id, or the reference of a `message_remembered` event.
"""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from turnlog.domain.application_note import without_note_tags
from turnlog.domain.content import Message, Outcome, Part, TextPart, ToolCallPart, ToolResultPart, Value, text_message
from turnlog.domain.events.base import Event, Identity, reference
from turnlog.domain.events.turn import Approver, PendingKind
from turnlog.domain.options import ModelOrigin


class Span(Value):
    """A run of one conversation's entries, from `first` to `last`, that a fork shows as its own."""

    conversation_id: str
    """The conversation in which they were said: the fork's parent, or an ancestor of that."""
    first: str
    """The first entry. A run has entries of one kind, and none that the fork does not show."""
    last: str
    """The last entry, which is included."""


class ForkPoint(Value):
    """Where a fork leaves its parent, and the parent's context there. It holds references, never content."""

    conversation_id: str
    """The parent."""
    operation_id: str
    """The turn at which it was made."""
    inclusive: bool
    """Whether the fork has that turn, or only what came before it."""
    shared: tuple[Span, ...] = ()
    """All the entries that it inherits, oldest first. They stay valid if an ancestor is erased or imported."""
    entries: tuple[str, ...] = ()
    """Those that its model is to remember. Summarised turns and some failed ones are only in `shared`."""
    summary: str | None = None
    request_base: str | None = None
    model: str | None = None
    model_origin: ModelOrigin | None = None


class ConversationOpenedEvent(Event):
    """A conversation began. Its `originator_id` is the `conversation_id` of all that belongs to it.

    A fork shows earlier turns that have no events in it. A projector finds them by `fork.shared`.
    """

    type: ClassVar[str] = "conversation_opened"
    tenant_id: str
    user_id: str
    stream_id: str
    """The caller's id for it, which is unique only for its owner, and free again once it is erased."""
    site_id: str | None = None
    """The site that strategy tools search."""
    fork: ForkPoint | None = None
    """Where it leaves its parent, if it is a fork."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("conversation", self.tenant_id, self.user_id, aggregate_id, self.stream_id)


class ConversationRenamedEvent(Event):
    """A conversation was given a title, which replaces any earlier one."""

    type: ClassVar[str] = "conversation_renamed"
    title: str


class TurnQueuedEvent(Event):
    """A turn joined the conversation, in the same commit as its `user_message`.

    It is erased with the conversation, even if a fork keeps the turn. So a projector counts turns by `user_message`.
    """

    type: ClassVar[str] = "turn_queued"
    operation_id: str
    """The turn."""
    first: bool
    """No turn is ahead of it, so it may run now."""
    detached: bool = False
    """It is billed, but the conversation never shows it."""
    triggered: bool = False
    """The application began it, so it does not mean that the user has moved on from an approval."""
    parent_id: str | None = None
    """The turn that delegated to it. Such a child is `detached`, and runs beside the queue."""
    key: str | None = None
    """The parent's call, which the child answers."""


class TurnFinishedEvent(Event):
    """A turn left the conversation's queue, in the same commit as its `message_end`, which says how it ended."""

    type: ClassVar[str] = "turn_finished"
    operation_id: str
    """The turn."""
    in_history: bool = True
    """Whether later turns' models are sent it. The user is shown it either way."""
    model: str | None = None
    """The model that the conversation goes on with. None leaves that as it was."""
    request_base: str | None = None
    """The reference of the turn's last model request. The next turn's first request is stored as a patch on it."""
    context_limit: int | None = None
    """A context size that worked after the provider had refused a larger one."""
    successor: str | None = None
    """The turn that may run now."""
    model_origin: ModelOrigin | None = None
    """Why that model, and which server."""


class CancelRequestedEvent(Event):
    """An unfinished turn is to stop. It may still complete first, so take the outcome from its `message_end`."""

    type: ClassVar[str] = "cancel_requested"
    operation_id: str
    """The turn."""


class ApprovalOpenedEvent(Event):
    """A tool call waits for a decision. The turn's `approval_requested`, in the same commit, has its arguments."""

    type: ClassVar[str] = "approval_opened"
    operation_id: str
    """The turn."""
    tool_call_id: str
    """The call. Its id is unique only within the turn."""
    approver: Approver = "user"
    """Who may decide: the `user`, or only an `operator`."""
    expires_at: int | None = None
    """When it is denied if nobody has decided, in microseconds since 1970."""
    child_id: str | None = None
    """The child whose call it is. `operation_id` is then the topmost turn, and the call's id begins with this."""
    outlasts_messages: bool | None = None
    """True if the user's next message queues behind it, and does not deny it."""


class ApprovalAnsweredEvent(Event):
    """A waiting call was approved or denied. The turn's `approval_decided` repeats this when a worker resumes it."""

    type: ClassVar[str] = "approval_answered"
    operation_id: str
    """The turn."""
    tool_call_id: str
    """The call."""
    approved: bool
    actor: str
    """Who decided. It is `turnlog` if the time ran out, or the user sent another message."""
    reason: str | None = None
    """What they gave as the reason."""
    by_operator: bool | None = None
    """None where an earlier release did not log it, and for a denial that no person made."""
    child_id: str | None = None
    """The child whose call it is. `operation_id` is then the topmost turn, and the call's id begins with this."""


class CallOpenedEvent(Event):
    """A tool call waits for its result. The turn's `call_pending`, in the same commit, has its arguments."""

    type: ClassVar[str] = "call_opened"
    operation_id: str
    """The turn."""
    tool_call_id: str
    """The call."""
    kind: PendingKind
    expires_at: int | None = None
    """When it fails if no result has come, in microseconds since 1970."""
    outlasts_messages: bool = True
    """False if the user's next message ends it."""
    child_id: str | None = None
    """The child whose call it is. `operation_id` is then the topmost turn, and the call's id begins with this."""


class CallResolvedEvent(Event):
    """A call's result came, perhaps before its `call_opened`. The turn's `tool_call_end` follows when it resumes."""

    type: ClassVar[str] = "call_resolved"
    operation_id: str
    """The turn."""
    tool_call_id: str
    """The call."""
    result: str
    """Empty where a child has ended, whose answer is the result."""
    outcome: Outcome = "ok"
    actor: str
    """Who gave it. It is `turnlog` if the time ran out, the user sent another message, or a child ended."""
    child_id: str | None = None
    """The child whose call it is. `operation_id` is then the topmost turn, and the call's id begins with this."""


class TurnParkedEvent(Event):
    """A running turn waits, until an `approval_answered`, a `call_resolved` or a `cancel_requested`.

    The turn gives up its worker in the same commit. A concurrent answer then gets a version conflict, and is not lost.
    """

    type: ClassVar[str] = "turn_parked"
    operation_id: str
    """The turn."""
    wakes: str | None = None
    """Its parent, which is to tell its subscribers what the child waits for."""


class ContextCompactedEvent(Event):
    """Old history was summarised for the model. The user is still shown all of it."""

    type: ClassVar[str] = "context_compacted"
    internal: ClassVar[bool] = True
    summary: str
    """It now stands for the previous summary, and the entries up to and including `through`."""
    through: str | None = None
    """None if it stands for no further entry, as with a fork's copy of its parent's summary."""


class PastToolCall(Value):
    """A call of an imported message, with its result."""

    id: str
    name: str
    arguments: dict[str, Any]
    result: str
    outcome: Outcome = "ok"


class MessageRememberedEvent(Event):
    """A message joined the history without a turn. Its entry, and its `message_id`, is this event's `reference`.

    An added or imported one is an event of its batch, and a host's `remember` logs one on the conversation itself. So a
    projector takes the conversation from `identity.conversation_id`.
    """

    type: ClassVar[str] = "message_remembered"
    role: Literal["user", "assistant"]
    content: str
    author: str | None = None
    """The application's own name for who wrote it."""
    sent_at: datetime | None = None
    """When it was written, if that is not when it was logged."""
    tool_calls: tuple[PastToolCall, ...] = ()


def remembered_messages(event: MessageRememberedEvent) -> list[Message]:
    """As a model is to see it."""
    if not event.tool_calls:
        return [text_message(event.role, without_note_tags(event.content) if event.role == "user" else event.content)]
    said: list[Part] = [TextPart(text=event.content)] if event.content.strip() else []
    calls = [ToolCallPart(id=call.id, name=call.name, arguments=call.arguments) for call in event.tool_calls]
    results = [ToolResultPart(tool_call_id=it.id, result=it.result, outcome=it.outcome) for it in event.tool_calls]
    return [Message(role="assistant", parts=(*said, *calls)), Message(role="tool", parts=tuple(results))]


class MessagesAddedEvent(Event):
    """A batch of messages joined the history, in the same commit as their `message_remembered` events."""

    type: ClassVar[str] = "messages_added"
    batch_id: str
    count: int = Field(ge=1, le=1_000_000)
    """Its messages are its events from version 2 on."""


def batch_entries(batch_id: str, count: int) -> tuple[str, ...]:
    return tuple(reference(batch_id, version) for version in range(2, count + 2))


class EntryForgottenEvent(Event):
    """The conversation no longer shows an entry, and its model is no longer sent it.

    An edit or a regenerate in place logs one for the turn and for each entry after it, and a host's `forget` logs one.
    A projector takes the entry out of this conversation only: forks keep it, and it stays in the log and the bill.
    """

    type: ClassVar[str] = "entry_forgotten"
    entry: str
    """A turn's operation id, or the reference of a `message_remembered` event. It may be an inherited one."""


class HistoryClearedEvent(Event):
    """A host emptied the conversation. A projector treats every entry so far as forgotten, inherited ones too."""

    type: ClassVar[str] = "history_cleared"
