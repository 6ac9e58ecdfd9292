"""Folds conversations and turns into `streams`.

A finished turn's rows must depend only on its own events, because a fork keeps the turn after its conversation is
erased.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from turnlog.domain.events import conversation, turn
from turnlog.domain.events.base import Event, Logged, is_reference, to_microseconds
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.events.host import HostEvent, InternalHostEvent
from turnlog.domain.events.internal import ServerContextEvent
from turnlog.domain.events.record import TurnRatedEvent
from turnlog.domain.right_of_way import LARGE
from turnlog.domain.search import fold, readings, words_of
from turnlog.domain.text import canonical_json
from turnlog.projections.columns import call_of, one_call, pack, to_json
from turnlog.projections.ports import Row, Sql, Table
from turnlog.projections.staged import StagedProjector, Write
from turnlog.projections.streams.references import references
from turnlog.projections.streams.tables import TABLES, CallRow, ConversationRow, EntryRow, RowBuffer

_DETAILS = {"site_id", "metadata", "mentions", "attachments"}
_ERASE = (
    "DELETE FROM {conversations} WHERE id IN (...)",
    "DELETE FROM {entries} WHERE id IN (...)",
    "DELETE FROM {entries} WHERE holder IS NOT NULL AND holder IN (...)",
    "DELETE FROM {tool_calls} WHERE operation_id IN (...)",
    "DELETE FROM {hidden_entries} WHERE conversation_id IN (...)",
    "DELETE FROM {spans} WHERE conversation_id IN (...)",
    "DELETE FROM {replacements} WHERE conversation_id IN (...)",
    "DELETE FROM {host_events} WHERE aggregate_id IN (...)",
    "DELETE FROM {ratings} WHERE id IN (...)",
)


def labels(metadata: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Each item of metadata, as it is searched for. The number 7 matches the text "7", as on a command line."""
    for key, value in metadata.items():
        if isinstance(value, Mapping) and value:
            yield from labels(value, f"{prefix}{key}.")
        else:
            yield to_json([f"{prefix}{key}", value if isinstance(value, str) else canonical_json(value)])


def _words(*texts: str) -> str:
    return pack(words_of(*texts))


def _call_key(operation_id: str, call_id: str) -> str:
    return f"{operation_id} {pack(call_id)}"


class _Page:
    def __init__(self, sql: Sql, events: Sequence[Logged]) -> None:
        conversations, entries, calls = _earlier_rows(events)
        self.buffers = (
            RowBuffer(sql, "conversations", ConversationRow, conversations),
            RowBuffer(sql, "entries", EntryRow, entries),
            RowBuffer(sql, "tool_calls", CallRow, calls),
        )
        self.conversations, self.entries, self.calls = self.buffers[0].rows, self.buffers[1].rows, self.buffers[2].rows
        self.hidden: list[Row] = []
        self.spans: list[Row] = []
        self.replacements: list[Row] = []
        self.host_events: list[Row] = []
        self.ratings: list[Row] = []
        self.erased: set[str] = set()

    def write(self, sql: Sql) -> None:
        for buffer in self.buffers:
            buffer.write(sql)
        sql.insert("hidden_entries", ("conversation_id", "position", "entry"), self.hidden)
        sql.insert("host_events", ("aggregate_id", "operation_id", "words", "text"), self.host_events)
        sql.insert("spans", ("conversation_id", "number", "source_id", "first_entry", "last_entry"), self.spans)
        sql.insert("replacements", ("id", "conversation_id", "replaced_id"), self.replacements)
        sql.insert("ratings", ("id", "operation_id", "position", "rating", "comment", "words"), self.ratings)
        # No event follows an aggregate's erasure, so deleting its rows can wait until the end of the page.
        for statement in _ERASE:
            sql.rows_in(f"{statement} RETURNING 1", self.erased)

    def opened(self, logged: Logged, event: conversation.ConversationOpenedEvent) -> None:
        owner = (pack(event.tenant_id), pack(event.user_id), pack(event.stream_id))
        row = ConversationRow(logged.originator_id, *owner, logged.at, logged.at, logged.position)
        row.site_id = event.site_id and pack(event.site_id)
        if fork := event.fork:
            row.forked_from, row.model = fork.operation_id, fork.model and pack(fork.model)
            self.spans += [(row.id, n, it.conversation_id, it.first, it.last) for n, it in enumerate(fork.shared)]
            row.first_entry = fork.shared[0].first if fork.shared else None
        self.conversations[row.id] = row

    def renamed(self, logged: Logged, event: conversation.ConversationRenamedEvent) -> None:
        if row := self.conversations.get(logged.originator_id):
            row.title, row.title_words = pack(event.title), _words(event.title)

    def remembered(self, logged: Logged, event: conversation.MessageRememberedEvent) -> None:
        _, tenant_id, user_id, conversation_id, _ = logged.identity
        at = to_microseconds(event.sent_at) if event.sent_at else logged.at
        head = (logged.reference, conversation_id or "", logged.position, pack(tenant_id), pack(user_id), "", at)
        entry = self.entries[logged.reference] = EntryRow(*head, "completed", role=event.role, ended_at=at)
        entry.text, entry.words, entry.holder = pack(event.content), _words(event.content), logged.originator_id
        if event.author or event.tool_calls:
            entry.details = event.model_dump_json(include={"author", "tool_calls"}, exclude_defaults=True)
        if row := self.conversations.get(entry.conversation_id):
            if (row.created_at, row.first_entry, row.turns) == (logged.at, None, 0):  # This opened it.
                row.created_at = row.updated_at = at
            row.created_at, row.updated_at = min(row.created_at, at), max(row.updated_at, at)
            row.position, row.first_entry = logged.position, row.first_entry or entry.id

    def forgotten(self, logged: Logged, event: conversation.EntryForgottenEvent) -> None:
        self.hidden.append((logged.originator_id, logged.position, event.entry))
        if row := self.conversations.get(logged.originator_id):
            # An edit forgets the newest entry first, and last the turn that it replaces.
            row.edited, row.replacing = 1, None if is_reference(event.entry) else event.entry
            row.first_entry = None if row.first_entry == event.entry else row.first_entry

    def queued(self, logged: Logged, event: conversation.TurnQueuedEvent) -> None:
        if (row := self.conversations.get(logged.originator_id)) and row.replacing:
            if not event.detached:
                self.replacements.append((event.operation_id, row.id, row.replacing))
            row.replacing = None

    def cleared(self, logged: Logged, event: conversation.HistoryClearedEvent) -> None:
        self.hidden.append((logged.originator_id, logged.position, None))
        if row := self.conversations.get(logged.originator_id):
            row.first_entry, row.edited = None, 1

    def cancel_requested(self, logged: Logged, event: conversation.CancelRequestedEvent) -> None:
        self._wake(event.operation_id)

    def answered(self, logged: Logged, event: conversation.ApprovalAnsweredEvent) -> None:
        """Mark the call decided now. The turn's own `approval_decided` comes only once a worker resumes the turn."""
        self._decide(event.operation_id, event.tool_call_id, event.approved)
        self._wake(event.child_id or "")

    def resolved(self, logged: Logged, event: conversation.CallResolvedEvent) -> None:
        self._wake(event.operation_id)
        self._wake(event.child_id or "")

    def erase(self, logged: Logged, event: ErasedEvent) -> None:
        self.erased.update(event.aggregate_ids)

    def hosts_own(self, logged: Logged, event: HostEvent) -> None:
        if operation_id := logged.operation_id:
            text = f"{event.name} {to_json(event.payload)}"
            self.host_events.append((logged.originator_id, pack(operation_id), _words(*readings(text)), pack(text)))

    def rated(self, logged: Logged, event: TurnRatedEvent) -> None:
        head = logged.originator_id, pack(event.operation_id), logged.position
        self.ratings.append((*head, event.rating, event.comment and pack(event.comment), _words(event.comment or "")))

    def asked(self, logged: Logged, event: turn.UserMessageEvent) -> None:
        owner = (pack(event.tenant_id), pack(event.user_id), pack(event.stream_id))
        entry = EntryRow(logged.originator_id, event.conversation_id, logged.position, *owner, logged.at, "active")
        entry.text, entry.detached, entry.parent_id = pack(event.text), int(event.detached), event.parent_id
        entry.words = _words(event.text)
        if event.site_id or event.metadata or event.mentions or event.attachments:
            entry.details = event.model_dump_json(include=_DETAILS, exclude_defaults=True)
            entry.labels = "\n".join(["", *labels(event.metadata), ""]) if event.metadata else None
        self.entries[entry.id] = entry
        if not event.detached and (row := self._touch(logged, event.conversation_id)):
            row.turns += 1
            row.first_entry = row.first_entry or (None if event.triggered else entry.id)
            row.site_id = row.site_id or (event.site_id and pack(event.site_id))

    def triggered(self, logged: Logged, event: ServerContextEvent, entry: EntryRow) -> None:
        entry.note, entry.operators_words = event.note and pack(event.note), _words(event.note or "")

    def selected(self, logged: Logged, event: turn.ModelSelectedEvent | turn.UsageEvent, entry: EntryRow) -> None:
        entry.model, entry.model_words = pack(event.model), pack(fold(event.model))
        if not entry.detached and (row := self.conversations.get(entry.conversation_id)):
            row.model = entry.model

    def thought(self, logged: Logged, event: turn.ThinkingDeltaEvent, entry: EntryRow) -> None:
        follows_a_call = entry.reasoning and not entry.thoughts
        entry.thoughts += f" {logged.originator_version}:{len(entry.reasoning)}"
        entry.reasoning += ("\n\n" if follows_a_call else "") + pack(event.text)

    def superseded(self, logged: Logged, event: turn.AttemptSupersededEvent, entry: EntryRow) -> None:
        thoughts = entry.thoughts.split()
        while thoughts and int(thoughts[-1].partition(":")[0]) > event.after_version:
            entry.reasoning = entry.reasoning[: int(thoughts.pop().partition(":")[2])]
        entry.thoughts = " ".join(thoughts)

    def billed(self, logged: Logged, event: turn.UsageEvent, entry: EntryRow) -> None:
        entry.add(one_call(call_of(event)))
        if entry.model_changed and event.model:
            self.selected(logged, event, entry)

    def copied(self, logged: Logged, event: ChildEvent, entry: EntryRow) -> None:
        if event.name == turn.UsageEvent.type and isinstance(usage := event.event, turn.UsageEvent):
            entry.add(one_call(call_of(usage)))

    def notified(self, logged: Logged, event: turn.NoticeEvent, entry: EntryRow) -> None:
        entry.model_changed |= event.code == turn.MODEL_CHANGED
        entry.notices += f"{to_json([event.code, event.message])}\n"

    def called(
        self, logged: Logged, event: turn.ToolCallStartEvent | turn.ApprovalRequestedEvent, entry: EntryRow
    ) -> CallRow:
        entry.thoughts = ""
        key = _call_key(entry.id, event.tool_call_id)
        call = self.calls.setdefault(key, CallRow(key, entry.id, logged.position, ""))
        call.name, call.arguments = pack(event.tool_name), to_json(event.arguments)
        call.words = _words(event.tool_name, *readings(call.arguments))
        return call

    def approval_requested(self, logged: Logged, event: turn.ApprovalRequestedEvent, entry: EntryRow) -> None:
        call = self.called(logged, event, entry)
        call.approval, call.approver, call.requested_at = "pending", event.approver, logged.at
        call.expires_at = to_microseconds(event.expires_at) if event.expires_at else None

    def decided(self, logged: Logged, event: turn.ApprovalDecidedEvent, entry: EntryRow) -> None:
        self._decide(entry.id, event.tool_call_id, event.approved)

    def waits(self, logged: Logged, event: turn.TurnWaitingEvent, entry: EntryRow) -> None:
        entry.status = "waiting"

    def returned(self, logged: Logged, event: turn.ToolResultEvent, entry: EntryRow) -> None:
        if call := self.calls.get(_call_key(entry.id, event.tool_call_id)):
            call.result, call.outcome = pack(event.result), event.outcome
            call.is_bulk = int(len(event.result) >= LARGE and event.result.isascii())
            call.words += f" {_words(*readings(event.result)[: -1 if call.is_bulk else None])}"

    def extended(self, logged: Logged, event: turn.ExtensionEvent, entry: EntryRow) -> None:
        entry.cited += "".join(f"{to_json(reference)}\n" for reference in references(event))

    def replied(self, logged: Logged, event: turn.ResponseCompleteEvent, entry: EntryRow) -> None:
        entry.answer = pack(event.text)
        entry.words += f" {_words(event.text)}"
        entry.output = None if event.output is None else json.dumps(event.output)

    def failed(self, logged: Logged, event: turn.ErrorEvent, entry: EntryRow) -> None:
        entry.error_code, entry.error = pack(event.code), pack(event.message)
        entry.operators_words += f" {_words(event.code, event.message)}"

    def ended(self, logged: Logged, event: turn.MessageEndEvent, entry: EntryRow) -> None:
        entry.status, entry.ended_at, entry.thoughts = event.status, logged.at, ""
        entry.stop_reason = event.stop_reason and pack(event.stop_reason)
        if not entry.detached:
            self._touch(logged, entry.conversation_id)

    def _touch(self, logged: Logged, conversation_id: str) -> ConversationRow | None:
        if row := self.conversations.get(conversation_id):
            row.updated_at, row.position = logged.at, logged.position
        return row

    def _decide(self, operation_id: str, call_id: str, approved: bool) -> None:
        if call := self.calls.get(_call_key(operation_id, call_id)):
            call.approval = "approved" if approved else "denied"
        self._wake(operation_id)

    def _wake(self, operation_id: str) -> None:
        if (entry := self.entries.get(operation_id)) and entry.status == "waiting":
            entry.status = "active"


_FOLDS: dict[type[Event], Callable[[_Page, Logged, Any], None]] = {
    conversation.ConversationOpenedEvent: _Page.opened,
    conversation.ConversationRenamedEvent: _Page.renamed,
    conversation.MessageRememberedEvent: _Page.remembered,
    conversation.EntryForgottenEvent: _Page.forgotten,
    conversation.TurnQueuedEvent: _Page.queued,
    conversation.HistoryClearedEvent: _Page.cleared,
    conversation.CancelRequestedEvent: _Page.cancel_requested,
    conversation.ApprovalAnsweredEvent: _Page.answered,
    conversation.CallResolvedEvent: _Page.resolved,
    ErasedEvent: _Page.erase,
    HostEvent: _Page.hosts_own,
    InternalHostEvent: _Page.hosts_own,
    TurnRatedEvent: _Page.rated,
    turn.UserMessageEvent: _Page.asked,
}
_TURN_FOLDS: dict[type[Event], Callable[[_Page, Logged, Any, EntryRow], object]] = {
    ServerContextEvent: _Page.triggered,
    turn.ModelSelectedEvent: _Page.selected,
    turn.ThinkingDeltaEvent: _Page.thought,
    turn.AttemptSupersededEvent: _Page.superseded,
    turn.UsageEvent: _Page.billed,
    ChildEvent: _Page.copied,
    turn.NoticeEvent: _Page.notified,
    turn.ToolCallStartEvent: _Page.called,
    turn.ApprovalRequestedEvent: _Page.approval_requested,
    turn.ApprovalDecidedEvent: _Page.decided,
    turn.TurnWaitingEvent: _Page.waits,
    turn.ToolResultEvent: _Page.returned,
    turn.ExtensionEvent: _Page.extended,
    turn.ResponseCompleteEvent: _Page.replied,
    turn.ErrorEvent: _Page.failed,
    turn.MessageEndEvent: _Page.ended,
}
_WAKING_EVENTS = frozenset(
    {conversation.CancelRequestedEvent, conversation.ApprovalAnsweredEvent, conversation.CallResolvedEvent}
)
_TOOL_CALL_EVENTS = frozenset(
    {turn.ToolCallStartEvent, turn.ToolResultEvent, turn.ApprovalRequestedEvent, turn.ApprovalDecidedEvent}
)


def _earlier_rows(events: Sequence[Logged]) -> tuple[set[str], set[str], set[str]]:
    """The ids of the conversations, entries and calls that these events are about, and that began before them."""
    begun = {logged.originator_id for logged in events if logged.originator_version == 1}
    conversations = {logged.identity.conversation_id or "" for logged in events}
    entries, calls = set(), set()
    for logged in events:
        event: Any = logged.event
        kind = type(event)
        if kind in _WAKING_EVENTS:
            operation_id = event.operation_id
            entries.update({getattr(event, "child_id", None) or operation_id} - begun)
        elif kind in _TURN_FOLDS:
            operation_id = logged.originator_id
        else:
            continue
        if operation_id not in begun:
            entries.add(operation_id)
            if kind in _TOOL_CALL_EVENTS or kind is conversation.ApprovalAnsweredEvent:
                calls.add(_call_key(operation_id, event.tool_call_id))
    return conversations - begun, entries, calls


class StreamsProjector(StagedProjector):
    name = "streams"
    version = 4
    types = frozenset(event_class.type for event_class in (*_FOLDS, *_TURN_FOLDS))
    tables: ClassVar[Mapping[str, Table]] = TABLES

    def stage(self, sql: Sql, events: Sequence[Logged]) -> Write:
        page = _Page(sql, events)
        for logged in events:
            event = logged.event
            if turn_fold := _TURN_FOLDS.get(type(event)):
                if entry := page.entries.get(logged.originator_id):
                    turn_fold(page, logged, event, entry)
            elif other_fold := _FOLDS.get(type(event)):
                other_fold(page, logged, event)
        return page.write
