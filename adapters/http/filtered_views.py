"""Read models as an `event_filter` lets a caller see them, or a reload would show what a stream hid.

A view has lost what tells one event's source from another's, so a turn's messages are made again from its events.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from turnlog.adapters.http.application import User
from turnlog.adapters.http.filtering import CallerFilter, TurnFilter
from turnlog.commands.follow_turn import TurnReader
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, Recorded, is_reference
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.events.conversation import MessageRememberedEvent, PastToolCall
from turnlog.domain.owner import Owner
from turnlog.domain.search import Search
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.columns import Tokens, Totals, call_of, one_call
from turnlog.projections.streams.conversations import title_of
from turnlog.projections.streams.references import KEPT_EXTENSIONS, references
from turnlog.projections.streams.views import (
    ApprovalView,
    ConversationView,
    MessageView,
    NoticeView,
    SearchMatch,
    ToolCallView,
)

_OF_AN_ANSWER = (
    *("model_selected", "usage", "notice", "extension", "assistant_message", "error"),
    *("approval_requested", "approval_decided", "tool_call_start", "tool_call_end", "call_pending", "child_event"),
)
_OF_A_CHILD = ("usage", "tool_call_start", "call_pending")
"""The last two decide whether the usage of its own children is shown."""
_TURNS_A_READ = 50


@dataclass(frozen=True)
class FilteredViews:
    filter: CallerFilter
    turns: TurnReader
    client: User
    owner: Owner
    """Whose views they are. An operator may read another user's."""

    async def messages(self, messages: Sequence[MessageView]) -> list[MessageView]:
        shown = []
        for start in range(0, len(messages), _TURNS_A_READ):
            page = messages[start : start + _TURNS_A_READ]
            ids = {message.operation_id for message in page if message.operation_id}
            logged = await self.turns.events_of(self.owner, ids, _OF_AN_ANSWER)
            for message in page:
                if message.operation_id is None:
                    shown.append(await self._remembered(message))
                elif turn := logged.get(message.operation_id):  # Else it has just been erased.
                    shown.append(await (self._question if message.role == "user" else self._answer)(message, turn))
        return [message for message in shown if message]

    async def approvals(self, approvals: Sequence[ApprovalView]) -> list[ApprovalView]:
        shown = []
        for approval in approvals:
            fields = {name: getattr(approval, name) for name in events.ApprovalRequestedEvent.model_fields}
            if event := await self.filter.approval(events.ApprovalRequestedEvent(**fields)):
                shown.append(approval.model_copy(update={**dict(event), "message": ""}))
        return shown

    async def conversations(self, views: Sequence[ConversationView]) -> list[ConversationView]:
        sources = {source for view in views for source in (view.title_source, view.branch_source) if source}
        logged = await self.turns.events_of(self.owner, {it for it in sources if not is_reference(it)}, ())
        shown = []
        for view in views:
            selected = await self.filter.shown(events.ModelSelectedEvent(model=view.model)) if view.model else None
            changes: dict[str, Any] = {"model": selected and selected.model, "match": None}
            for name, source in (("title", view.title_source), ("branch", view.branch_source)):
                if source:
                    changes[name] = title_of(parse_selected_nodes(await self._opening_text(source, logged))[1])
            shown.append(view.model_copy(update=changes))
        return shown

    async def search(self, text: str, *, site_id: str | None, limit: int, before: int | None) -> list[ConversationView]:
        """Only matches in what is shown, or a caller could guess a hidden text word by word."""
        found: list[ConversationView] = []
        while True:
            page = await self.client.conversations(search=text, site_id=site_id, limit=limit, before=before)
            for view in await self.conversations(page):
                if len(found) < limit and (matched := await self._matched(view, Search(text))):
                    found.append(matched)
            if len(found) == limit or len(page) < limit:
                return found
            before = page[-1].cursor

    async def _matched(self, view: ConversationView, search: Search) -> ConversationView | None:
        """None unless what is shown has every word. An entry goes through the filter only if it could matter."""
        stored = await self.client.messages(view.stream_id) if search else []
        missing, best = set(search.words) - set(search.found_in(view.title)), (0, 0)
        for most, place, words, entry in await asyncio.to_thread(_likeliest_entries, search, stored):
            if (most, place) < best or not missing.isdisjoint(words):
                texts = [_own_words(message) for message in await self.messages(entry)]
                found = await asyncio.to_thread(search.found_in, " ".join(texts))
                missing -= set(found)
                if (-len(found), place) < best:
                    best, excerpt = (-len(found), place), await asyncio.to_thread(search.excerpt, texts)
                    ids = {"operation_id": entry[0].operation_id, "message_id": entry[0].message_id}
                    view = view.model_copy(update={"match": SearchMatch(**ids, excerpt=excerpt or "")})
        return None if missing else view

    async def _opening_text(self, entry: str, turns: Mapping[str, Sequence[Recorded]]) -> str:
        """The whole message is judged, since a title may have been cut in the middle of what a filter looks for."""
        if entry in turns:
            said = await self.filter.shown(turns[entry][0].event)
            return said.text if isinstance(said, events.UserMessageEvent) else ""
        stored = await self.turns.store.event_at(entry) if is_reference(entry) else None
        if not isinstance(stored, MessageRememberedEvent):
            return ""
        shown = await self.filter.remembered(stored.model_copy(update={"tool_calls": ()}), self.owner)
        return shown.content if shown else ""

    async def _remembered(self, message: MessageView) -> MessageView | None:
        calls = tuple(PastToolCall(**dict(call)) for call in message.tool_calls)
        stored = MessageRememberedEvent(role=message.role, content=message.text, tool_calls=calls)
        if (shown := await self.filter.remembered(stored, self.owner)) is None:
            return None
        views = [ToolCallView(**dict(call), approval=None, approver=None) for call in shown.tool_calls]
        return message.model_copy(update={"text": shown.content, "tool_calls": views})

    async def _question(self, message: MessageView, turn: Sequence[Recorded]) -> MessageView | None:
        said = await self.filter.shown(turn[0].event)
        if not isinstance(said, events.UserMessageEvent):
            return None
        parts = {"mentions": list(said.mentions), "attachments": list(said.attachments)}
        return message.model_copy(update={"text": said.text, **parts})

    async def _answer(self, message: MessageView, turn: Sequence[Recorded]) -> MessageView:
        turn_filter, answer = TurnFilter(self.filter, self.turns.host_events), _Answer()
        for recorded in turn[1:]:
            if isinstance(recorded.event, ChildEvent) and recorded.event.name not in _OF_A_CHILD:
                continue
            if not isinstance(recorded.event, events.ExtensionEvent) or recorded.event.name in KEPT_EXTENSIONS:
                for event in await turn_filter.feed(recorded):
                    answer.add(event)
        reasoning = events.ThinkingDeltaEvent(text=message.reasoning)
        thought = await self.filter.shown(reasoning) if reasoning.text else None
        return message.model_copy(update={**answer.fields(), "reasoning": thought.text if thought else ""})


def _likeliest_entries(
    search: Search, messages: Sequence[MessageView]
) -> list[tuple[int, int, list[str], list[MessageView]]]:
    """For each that has any of the words: minus their number, its place, those words, and its messages."""
    entries = ([*group] for _, group in groupby(messages, lambda message: message.operation_id or message.message_id))
    found = ((search.found_in(" ".join(message.text for message in entry)), entry) for entry in entries)
    return sorted((-len(words), place, words, entry) for place, (words, entry) in enumerate(found) if words)


def _own_words(message: MessageView) -> str:
    return parse_selected_nodes(message.text)[1] if message.role == "user" else message.text or ""


class _Answer:
    """Folds the events that a caller is shown into the fields of an assistant's message."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {"text": "", "output": None, "model": None, "error": None, "error_code": None}
        self._calls: dict[str, dict[str, Any]] = {}
        self._references: dict[str, list[Any]] = {"citations": [], "planning_artifacts": []}
        self._used = Totals()
        self._notices: list[NoticeView] = []
        self._model_changed = False

    def add(self, event: Event) -> None:
        match event:
            case events.ModelSelectedEvent():
                self._fields["model"] = event.model
            case events.ResponseCompleteEvent():
                self._fields.update(text=event.text, output=event.output)
            case events.ErrorEvent():
                self._fields.update(error=event.message, error_code=event.code)
            case events.UsageEvent():
                self._used.add(one_call(call_of(event)))
                if self._model_changed and event.model:
                    self._fields["model"] = event.model
            case ChildEvent(event=events.UsageEvent() as usage):
                self._used.add(one_call(call_of(usage)))
            case events.NoticeEvent():
                self._notices.append(NoticeView.model_construct(code=event.code, message=event.message))
                self._model_changed |= event.code == events.MODEL_CHANGED
            case events.ExtensionEvent():
                for name, item in references(event):
                    self._references[name].append(item)
            case events.ToolCallStartEvent():
                self._call(event)
            case events.ApprovalRequestedEvent():
                self._call(event).update(approval="pending", approver=event.approver)
            case events.ApprovalDecidedEvent() if event.tool_call_id in self._calls:
                self._calls[event.tool_call_id]["approval"] = "approved" if event.approved else "denied"
            case events.ToolResultEvent() if event.tool_call_id in self._calls:
                self._calls[event.tool_call_id].update(result=event.result, outcome=event.outcome)

    def fields(self) -> dict[str, Any]:
        # Not validated: a filter may have put a value of another type in a field.
        calls = [ToolCallView.model_construct(**call) for call in self._calls.values()]
        usage = Tokens.model_validate(self._used, from_attributes=True) if self._used.calls else None
        return {**self._fields, **self._references, "tool_calls": calls, "usage": usage, "notices": self._notices}

    def _call(self, event: events.ToolCallStartEvent | events.ApprovalRequestedEvent) -> dict[str, Any]:
        call = self._calls.setdefault(event.tool_call_id, dict.fromkeys(ToolCallView.model_fields))
        call.update(id=event.tool_call_id, name=event.tool_name, arguments=event.arguments)
        return call
