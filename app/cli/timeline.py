"""Replayed events as a timeline for people."""

import json
import sys
from datetime import datetime

from turnlog.cli.reading import dollars
from turnlog.cli.terminal import one_line, safe
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events import conversation, internal, turn
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.host import is_host_type
from turnlog.domain.events.record import TurnRatedEvent
from turnlog.domain.jsonable import jsonable
from turnlog.domain.turn.aggregate import Turn
from turnlog.projections.columns import Tokens, call_of, one_call
from turnlog.projections.usage import overall

_LONGEST_DETAIL = 300
_LABEL_WIDTH = 10
# Further lines of stored text are indented, so that they can't be mistaken for events.
_NEW_LINE = "\n" + " " * (19 + _LABEL_WIDTH)
_EXTRAS = {"mentions", "attachments", "options", "metadata"}
_BOOKKEEPING = frozenset(
    {"message_start", "tool_call_delta", "model_response", "turn_queued", "turn_finished", "turn_parked"}
    | {"approval_opened", "approval_answered", "batch_opened"}
)


class Timeline:
    """Prints each event as it is given, so that it can play at a pace or follow a live turn."""

    def __init__(self, *, full: bool = False) -> None:
        self._full = full
        self._turn: Turn | None = None
        self._conversation: Conversation | None = None
        self._totals: list[Tokens] = []
        self._began = self._now = datetime.min
        self._first_token: datetime | None = None
        self._started: dict[str, datetime] = {}
        """When the attempt and each tool call began."""
        self._streaming: str | None = None
        self._gap = ""

    def show(self, item: ReplayedEvent) -> None:
        event = item.event
        recorded = Recorded(item.aggregate_id, item.version, 0, event)
        if isinstance(event, turn.UserMessageEvent):
            self._begin(item, event)
        if self._turn and item.aggregate_id == self._turn.id:
            self._now = item.at
            self._show_in(self._turn, item)
            self._turn.apply(recorded)
            if isinstance(event, turn.MessageEndEvent):
                self._end_turn()
            return
        self._end_turn()
        if isinstance(event, TurnRatedEvent) or is_host_type(item.type):
            # A record is an aggregate of its own, so its version says nothing of the turn or the conversation.
            self._paragraph(f"{item.at:%Y-%m-%d %H:%M:%S} UTC  {self._about_record(item)}")
            return
        if isinstance(event, conversation.ConversationOpenedEvent):
            self._end_conversation()
            self._conversation = Conversation(item.aggregate_id)
        if self._conversation and item.aggregate_id == self._conversation.id:
            self._conversation.apply(recorded)
        if self._full or item.type not in _BOOKKEEPING:
            self._paragraph(f"{item.at:%Y-%m-%d %H:%M:%S} UTC  v{item.version}  {self._about_conversation(item)}")

    def finish(self, *, stopped: bool = False) -> None:
        """`stopped` says that the replay ended at a chosen version."""
        self._end_turn()
        if stopped and (state := self._conversation):
            summary = " after a summary" if state.summary else ""
            self._paragraph(f"At version {state.version}: {_count(len(state.entries), 'item')} of history{summary}.")
        self._end_conversation()

    def _begin(self, item: ReplayedEvent, event: turn.UserMessageEvent) -> None:
        self._end_turn()
        self._turn, self._began, self._first_token, self._started = Turn(item.aggregate_id), item.at, None, {}
        who = f"{event.tenant_id}/{event.user_id}, stream {event.stream_id}" + ", detached" * event.detached
        self._paragraph(f"Turn {item.aggregate_id} of {who}, at {item.at:%Y-%m-%d %H:%M:%S} UTC")

    def _show_in(self, state: Turn, item: ReplayedEvent) -> None:
        event = item.event
        if isinstance(event, turn.TextDeltaEvent | turn.ThinkingDeltaEvent | turn.ToolCallDeltaEvent):
            self._first_token = self._first_token or item.at
        if isinstance(event, turn.TextDeltaEvent | turn.ThinkingDeltaEvent):
            label = "assistant" if isinstance(event, turn.TextDeltaEvent) else "thinking"
            if self._streaming != label:
                self._open_line(item, label)
                self._streaming = label
            _write(_indented(event.text))
        elif isinstance(event, turn.UserMessageEvent):
            if not event.triggered:
                self._line(item, "user", event.text)
            if extras := event.model_dump(mode="json", include=_EXTRAS, exclude_defaults=True):
                self._line(item, "with", self._clip(_json(extras)))
        elif line := self._describe(state, item):
            self._line(item, *line)

    def _describe(self, state: Turn, item: ReplayedEvent) -> tuple[str, str] | None:
        match event := item.event:
            case internal.ServerContextEvent():
                said = [event.note or "", f"claims {self._clip(_json(event.claims))}" if event.claims else ""]
                return "trigger" if event.note else "server", "\n".join(filter(None, said))
            case turn.ModelSelectedEvent():
                return "model", event.model
            case internal.ModelRequestEvent():
                self._started[""] = item.at
                purpose = " for a summary" * (event.purpose == "summary")
                return "request", f"attempt {event.attempt}{purpose} to {event.model}, digest {event.digest[:12]}"
            case internal.RequestObservedEvent():
                return "handoff", f"attempt {event.attempt}: {event.match}"
            case turn.UsageEvent():
                return "usage", f"attempt {event.attempt}{self._took('')}: {_bill(_tokens(event))}"
            case turn.AttemptSupersededEvent():
                return "discarded", f"attempt {event.attempt}" + (f": {event.reason}" if event.reason else "")
            case turn.ToolCallStartEvent():
                self._started[f" {event.tool_call_id}"] = item.at
                return "tool", self._clip(f"{event.tool_name}({_json(event.arguments)})")
            case turn.ToolResultEvent():
                name, took = _tool_name(state, event.tool_call_id), self._took(f" {event.tool_call_id}")
                return "result", f"{name}, {event.outcome}{took}: {self._clip(event.result)}"
            case turn.ApprovalRequestedEvent():
                return "approval", self._clip(f"of the {event.approver}: {event.tool_name}({_json(event.arguments)})")
            case turn.ApprovalDecidedEvent():
                name, why = _tool_name(state, event.tool_call_id), f": {event.reason}" if event.reason else ""
                return "approved" if event.approved else "denied", f"{name}, by {event.actor}{why}"
            case turn.TurnWaitingEvent():
                return "waiting", ", ".join(_tool_name(state, call_id) for call_id in event.tool_call_ids)
            case internal.TurnClaimedEvent() if state.started:
                return "takeover" if state.worker else "resumed", f"by the worker {event.worker}"
            case internal.DiagnosticEvent():
                return "diagnostic", f"{event.source}: {event.detail}"
            case turn.ErrorEvent() | turn.NoticeEvent():
                return event.type, f"{event.code}: {event.message}"
            case turn.ResponseCompleteEvent():
                return ("answer", event.text) if self._full or event.text != state.text else None
            case turn.MessageEndEvent():
                return "end", event.status + (f" ({event.stop_reason})" if event.stop_reason else "")
        if not self._full and (item.type in _BOOKKEEPING or isinstance(event, internal.TurnClaimedEvent)):
            return None
        if is_host_type(item.type) and (call_id := item.tool_call_id):
            return "event", f"{self._plain(item)}, from {_tool_name(state, call_id)} ({one_line(call_id)})"
        return "event", self._plain(item)

    def _about_record(self, item: ReplayedEvent) -> str:
        if not isinstance(event := item.event, TurnRatedEvent):
            return f"Recorded: {self._plain(item)}"
        subject = f"turn {event.operation_id}"
        what = f"Rated {subject} {event.rating}" if event.rating else f"Withdrew the rating of {subject}"
        return f"{what}: {self._clip(event.comment)}" if event.comment else what

    def _about_conversation(self, item: ReplayedEvent) -> str:
        match event := item.event:
            case conversation.ConversationOpenedEvent():
                fork = event.fork
                origin = f", forked {'after' if fork.inclusive else 'before'} turn {fork.operation_id}" if fork else ""
                return f"Conversation {event.stream_id} of {event.tenant_id}/{event.user_id}{origin}"
            case conversation.ConversationRenamedEvent():
                return f"Renamed: {event.title}"
            case conversation.MessageRememberedEvent():
                author = f" ({one_line(event.author)})" if event.author else ""
                at = f", written {event.sent_at:%Y-%m-%d %H:%M:%S} UTC" if event.sent_at else ""
                calls = (f"\n{it.name}({_json(it.arguments)}) gave {self._clip(it.result)}" for it in event.tool_calls)
                return f"Remembered from the {event.role}{author}{at}: {event.content}{''.join(calls)}"
            case conversation.MessagesAddedEvent():
                return f"Added {_count(event.count, 'message')} as {event.batch_id}"
            case conversation.ContextCompactedEvent():
                return f"Summarised: {self._clip(event.summary)}"
        return self._plain(item)

    def _end_turn(self) -> None:
        state, self._turn = self._turn, None
        if state is None:
            return
        used = _tokens(*state.usage)
        self._totals.append(used)
        facts = [f"{state.status or 'unfinished'} after {_seconds(self._began, self._now)}"]
        facts += [f"first token after {_seconds(self._began, self._first_token)}"] if self._first_token else []
        facts += [_count(max(state.attempt, used.calls), "attempt"), _count(len(state.calls), "tool call"), _bill(used)]
        self._end_line()
        _write(f"  = {'; '.join(facts)}\n")
        if state.status is None:
            _write(f"  State at version {state.version}:\n")
            for label, value in _state(state).items():
                if value:
                    _write(f"    {label}".ljust(len(_NEW_LINE) - 1) + _indented(value) + "\n")

    def _end_conversation(self) -> None:
        if self._conversation:
            self._paragraph(f"In all: {_count(len(self._totals), 'turn')}; {_bill(overall(self._totals))}")
        self._conversation, self._totals = None, []

    def _plain(self, item: ReplayedEvent) -> str:
        data = item.data
        return self._clip(f"{item.type} {_json(data)}" if data else item.type)

    def _took(self, key: str) -> str:
        return f" after {_seconds(self._started[key], self._now)}" if key in self._started else ""

    def _clip(self, text: str) -> str:
        if self._full or len(text) <= _LONGEST_DETAIL:
            return text
        return f"{text[:_LONGEST_DETAIL]}... ({len(text):,} characters; see --full)"

    def _paragraph(self, text: str) -> None:
        self._end_line()
        _write(f"{self._gap}{_indented(text)}\n")
        self._gap = "\n"

    def _line(self, item: ReplayedEvent, label: str, text: str) -> None:
        self._open_line(item, label)
        _write(_indented(text) + "\n")

    def _open_line(self, item: ReplayedEvent, label: str) -> None:
        self._end_line()
        elapsed = f"+{(item.at - self._began).total_seconds():.3f}"
        _write(f"{elapsed:>10}  {f'v{item.version}':<6}{label:<{_LABEL_WIDTH}} ")

    def _end_line(self) -> None:
        if self._streaming:
            self._streaming = None
            _write("\n")


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _state(state: Turn) -> dict[str, str]:
    return {
        "model": state.model or "",
        "answering": f"attempt {state.attempt}" if state.attempt_open else "",
        "running tools": ", ".join(_tool_name(state, call_id) for call_id in state.open_calls),
        "waiting for approval": ", ".join(_tool_name(state, call_id) for call_id in state.undecided),
        "text so far": state.text,
    }


def _indented(text: str) -> str:
    return safe(text).replace("\n", _NEW_LINE)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=jsonable)


def _tool_name(state: Turn, call_id: str) -> str:
    call = state.calls.get(call_id) or state.approvals.get(call_id)
    return one_line(call.tool_name if call else call_id)


def _tokens(*events: turn.UsageEvent) -> Tokens:
    return overall(one_call(call_of(event)) for event in events)


def _bill(used: Tokens) -> str:
    if not used.calls:
        return "no usage"
    cached = f" ({used.cache_read_tokens:,} from the cache)" if used.cache_read_tokens else ""
    about = "about " if used.estimated_calls else ""
    cost = "cost unknown" if used.cost_usd is None else f"cost {dollars(used)}"
    return f"{about}{used.input_tokens:,} tokens in{cached}, {used.output_tokens:,} out, {cost}"


def _seconds(start: datetime, end: datetime) -> str:
    seconds = (end - start).total_seconds()
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
