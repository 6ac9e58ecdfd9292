"""The host's `event_filter`, and the rule that what is derived from an event shows no more than that event does."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.host_events import with_inner
from turnlog.commands.runtime.callbacks import awaited
from turnlog.domain.content import unshared
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.child import ChildEvent, as_child_event
from turnlog.domain.events.conversation import MessageRememberedEvent, PastToolCall
from turnlog.domain.events.host import HostEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.owner import Owner
from turnlog.domain.turn.tool_calls import split_key
from turnlog.domain.wording import a_type

E = TypeVar("E", bound=Event)
W = TypeVar("W", events.ApprovalRequestedEvent, events.CallPendingEvent)

EventFilter = Callable[[Event, Caller], Event | bool | Awaitable[Event | bool | None] | None]
"""Gives True to show an event, False or None to hide it, or an event to show in its place. It may be async."""


@dataclass(frozen=True, slots=True)
class CallerFilter:
    """The host's filter for one caller. It judges each event by itself."""

    event_filter: EventFilter
    caller: Caller

    async def shown(self, event: E) -> E | None:
        given = unshared(event)
        try:
            # On the event loop, since a thread for each delta would cost far more than the filter.
            verdict: Any = self.event_filter(given, self.caller)
            if verdict is True:
                return given
            verdict = await awaited(verdict)
        except SystemExit as error:  # Raised out of a stream's task, it would stop the event loop.
            raise ConfigurationError("event_filter called sys.exit.") from error
        if verdict is None or isinstance(verdict, bool):
            return given if verdict else None
        kind = type(event).__name__
        if type(verdict) is not type(event):
            gave = f"event_filter gave {a_type(verdict)} for a {kind}"
            raise ConfigurationError(f"{gave}. It gives True, False or a changed copy of the event.")
        # `model_copy` takes any name, so a misspelt one would leave the real field in plain view.
        if unknown := vars(verdict).keys() - vars(event).keys():
            raise ConfigurationError(f"event_filter changed {min(unknown)!r}, which is no field of a {kind}.")
        return verdict

    async def answer(self, event: events.ResponseCompleteEvent) -> events.ResponseCompleteEvent | None:
        """The whole text is changed as a delta would be. Hiding the deltas leaves it, and only turns streaming off."""
        shown = await self.shown(event)
        if shown == event and event.text and (delta := await self.shown(events.TextDeltaEvent(text=event.text))):
            shown = event.model_copy(update={"text": delta.text})
        if shown is None or (shown.text == event.text and await self._passes_unescaped(event)):
            return shown
        return _inheriting(shown, event, {"output": None})  # A typed answer is the same text once more.

    async def _passes_unescaped(self, event: events.ResponseCompleteEvent) -> bool:
        """JSON's escapes may hide from the filter what a typed answer holds."""
        if event.output is None or "\\" not in event.text:
            return True
        plain = json.dumps(event.output, ensure_ascii=False)
        shown = await self.answer(events.ResponseCompleteEvent(text=plain))
        return shown is not None and shown.text == plain

    async def remembered(self, message: MessageRememberedEvent, owner: Owner) -> MessageRememberedEvent | None:
        """It has no turn, so it is judged as the events that a turn would have."""
        if message.role == "user":
            said = await self.shown(events.UserMessageEvent(text=message.content, **owner._asdict()))
            return message.model_copy(update={"content": said.text}) if said else None
        answer = await self.answer(events.ResponseCompleteEvent(text=message.content))
        calls = [call for past in message.tool_calls if (call := await self._past_call(past))]
        return message.model_copy(update={"content": answer.text if answer else "", "tool_calls": tuple(calls)})

    async def _past_call(self, call: PastToolCall) -> PastToolCall | None:
        named = events.ToolCallStartEvent(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments)
        if (start := await self.shown(named)) is None:
            return None
        end = await self.shown(events.ToolResultEvent(tool_call_id=call.id, result=call.result, outcome=call.outcome))
        ending = {"result": end.result, "outcome": end.outcome} if end else {"result": "", "outcome": "unknown"}
        return call.model_copy(update={"name": start.tool_name, "arguments": start.arguments, **ending})

    async def approval(self, event: events.ApprovalRequestedEvent) -> events.ApprovalRequestedEvent | None:
        return await self._waiting_call(event, must_act=self.may_decide(event))

    def may_decide(self, event: events.ApprovalRequestedEvent) -> bool:
        return event.approver == "user" or self.caller.admin

    async def pending(self, event: events.CallPendingEvent) -> events.CallPendingEvent | None:
        return await self._waiting_call(event, must_act=event.kind == "client")

    async def _waiting_call(self, event: W, *, must_act: bool) -> W | None:
        """It has the name and the arguments of its call's start."""
        shown = await self.shown(event)
        if shown is None:
            return None
        call = {name: getattr(event, name) for name in events.ToolCallStartEvent.model_fields}
        if start := await self.shown(events.ToolCallStartEvent(**call)):
            return _inheriting(shown, event, {"tool_name": start.tool_name, "arguments": start.arguments})
        # Whoever must act still has to be asked, or the turn would wait in silence.
        return _inheriting(shown, event, {"arguments": {}}) if must_act else None


class TurnFilter:
    """One reader's view of one turn. Feed it the turn's events in order, from the start.

    Text and thinking deltas may be left out, as no verdict depends on them.
    """

    __slots__ = (
        "_asked",
        "_children",
        "_classes",
        "_filter",
        "_hidden_children",
        "_hidden_waits",
        "_model",
        "_pieces",
        "_reasons",
        "_starts",
        "_withheld_at",
    )

    def __init__(self, caller_filter: CallerFilter, host_events: HostEvents) -> None:
        self._filter, self._classes = caller_filter, host_events
        self._children: dict[str, TurnFilter] = {}
        self._model: dict[str, Any] = {}
        """The `model` to name in later events, if that is not the real one."""
        self._pieces: dict[str, list[Event]] = {}
        """By call, its deltas. They wait for the verdict on the whole call."""
        self._starts: dict[str, bool | None] = {}
        """By call, whether its start was shown unchanged, or None if it was hidden."""
        self._hidden_waits: set[str] = set()
        self._asked: set[str] = set()
        """The calls whose request for approval was shown."""
        self._hidden_children: set[str] = set()
        """At any depth, the turns that answer a call whose start was hidden or changed."""
        self._reasons: dict[str, tuple[str, str]] = {}
        """By call, the reason of a decision that was not shown as it is, and what stands for it."""
        self._withheld_at: int | None = None
        """When the last result was recorded, if it was hidden or changed."""

    async def feed(self, recorded: Recorded) -> list[Event]:
        """Nothing for a hidden event. Else any deltas that waited for it, and last the event as it is shown."""
        event = recorded.event
        shown: Event | None
        if type(event) is events.TextDeltaEvent or type(event) is events.ThinkingDeltaEvent:
            shown = await self._filter.shown(event)
        elif type(event) is events.ToolCallStartEvent:
            return await self._start(event)
        else:
            shown = None if self._classes.is_internal(event) else await self._shown(event, recorded.at)
        return [] if shown is None else [shown]

    def call_of(self, recorded: Recorded) -> str | None:
        """The call whose tool emitted the event, unless that call is hidden."""
        call_id = recorded.tool_call_id
        return None if call_id is None or self._starts.get(call_id) is None else call_id

    async def _shown(self, event: Event, at: int) -> Event | None:
        match event:
            # The events of one command share their time, and a result is recorded with all that is derived from it.
            case events.ExtensionEvent() | events.NoticeEvent() if at == self._withheld_at:
                return None
            case HostEvent():
                return await self._hosts_own(event)
            case events.NoticeEvent(code=events.MODEL_CHANGED) if self._model:
                return None
            case events.ToolResultEvent():
                result = await self._result(event)
                self._withheld_at = None if result == event and self._starts.get(event.tool_call_id) else at
                return result
            case events.ToolCallDeltaEvent():
                if piece := await self._filter.shown(event):
                    self._pieces.setdefault(event.tool_call_id, []).append(piece)
                return None
            case events.ApprovalRequestedEvent():
                is_hidden = self._is_a_hidden_childs(event.tool_call_id) and not self._filter.may_decide(event)
                approval = None if is_hidden else await self._filter.approval(event)
                (self._asked if approval else self._hidden_waits).add(event.tool_call_id)
                return approval
            case events.CallPendingEvent():
                if event.child_id and not self._starts.get(event.tool_call_id):
                    self._hidden_children.add(event.child_id)
                is_hidden = self._is_a_hidden_childs(event.tool_call_id) and event.kind != "client"
                if (pending := None if is_hidden else await self._filter.pending(event)) is None:
                    self._hidden_waits.add(event.tool_call_id)
                return pending
            case ChildEvent():
                return await self._of_a_child(event)
            case events.ApprovalDecidedEvent():
                return await self._decision(event)
            case events.ModelSelectedEvent():
                selected = await self._filter.shown(event)
                self._model = {} if selected == event else {"model": selected.model if selected else ""}
                return selected
            case events.MessageStartEvent() | events.UsageEvent():
                shown = await self._filter.shown(event)
                return shown and _inheriting(shown, event, self._model)
            case events.ResponseCompleteEvent():
                return await self._filter.answer(event)
            case events.AttemptSupersededEvent():
                self._pieces.clear()
            # Without these two, a client would not know that a turn has paused or ended.
            case events.TurnWaitingEvent():
                asked = tuple(call for call in event.tool_call_ids if call not in self._hidden_waits)
                return event.model_copy(update={"tool_call_ids": asked})
            case events.MessageEndEvent():
                return event
        return await self._filter.shown(event)

    async def _of_a_child(self, event: ChildEvent) -> Event | None:
        """It is judged as in its own turn. It also tells of its call's arguments and result, so those must be shown."""
        inner = event.event
        own = self._children.setdefault(event.operation_id, TurnFilter(self._filter, self._classes))
        shown = await own._feed_copy(event, inner)
        is_hidden = event.operation_id in self._hidden_children or not self._starts.get(event.tool_call_id)
        if is_hidden and isinstance(inner, events.CallPendingEvent) and inner.child_id:
            self._hidden_children.add(inner.child_id)
        self._hidden_children |= own._hidden_children
        if is_hidden or not shown:
            return None
        as_result = events.ToolResultEvent(tool_call_id=event.tool_call_id, result=str(getattr(inner, "text", "")))
        if await self._filter.shown(as_result) != as_result:
            return None
        if isinstance(inner, HostEvent):
            event = with_inner(event, shown[-1])
        elif shown[-1] != inner:
            changed = as_child_event(shown[-1], event.tool_call_id, event.operation_id, event.version)
            event = event.model_copy(update={"name": changed.name, "data": changed.data})
        return await self._filter.shown(event)

    async def _feed_copy(self, copy: ChildEvent, inner: Event) -> list[Event]:
        """A copy has lost its time, so all extensions and notices that follow a result are taken to derive from it."""
        if not isinstance(inner, events.ExtensionEvent | events.NoticeEvent):
            self._withheld_at = None
        if isinstance(inner, events.MessageStartEvent):  # Its `model_selected` is not copied.
            await self._shown(events.ModelSelectedEvent(model=inner.model), 0)
        return await self.feed(Recorded(copy.operation_id, copy.version, 0, inner))

    def _is_a_hidden_childs(self, call_id: str) -> bool:
        return split_key(call_id)[0] in self._hidden_children and call_id not in self._asked

    async def _hosts_own(self, event: HostEvent) -> Event | None:
        typed = self._classes.shown(event)
        # Its class can't read it. As plain data it would slip past a filter that looks for that class.
        if isinstance(typed, events.ExtensionEvent) and event.name in self._classes.classes:
            return None
        return await self._filter.shown(typed)

    async def _start(self, event: events.ToolCallStartEvent) -> list[Event]:
        shown = None if self._is_a_hidden_childs(event.tool_call_id) else await self._filter.shown(event)
        pieces = self._pieces.pop(event.tool_call_id, [])
        self._starts[event.tool_call_id] = None if shown is None else shown == event
        if shown is None:
            return []
        return [*pieces, shown] if shown == event else [shown]

    async def _decision(self, event: events.ApprovalDecidedEvent) -> Event | None:
        shown = None if event.tool_call_id in self._hidden_waits else await self._filter.shown(event)
        reason = shown.reason if shown else None
        if event.reason and reason != event.reason:
            self._reasons[event.tool_call_id] = event.reason.strip(), reason or ""
        return shown

    async def _result(self, event: events.ToolResultEvent) -> Event | None:
        if self._starts.get(event.tool_call_id) is None:
            return None
        if event.outcome == "denied" and event.tool_call_id in self._reasons:
            real, shown = self._reasons[event.tool_call_id]
            if event.result.endswith(real):  # That is how the model is told of it.
                event = event.model_copy(update={"result": f"{event.result.removesuffix(real)}{shown}".strip()})
        return await self._filter.shown(event)


def _inheriting(shown: E, event: E, source: Mapping[str, Any]) -> E:
    """Take from the event's source, as that is shown, each field that the filter did not change itself."""
    changes = {name: value for name, value in source.items() if getattr(shown, name) == getattr(event, name)}
    return shown.model_copy(update=changes) if changes else shown
