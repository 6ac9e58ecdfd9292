"""Replayed events as a timeline for people."""

import sys

from turnlog.cli.terminal import one_line, safe
from turnlog.cli.timeline_turn import TurnLines
from turnlog.cli.timeline_words import Words, as_json, bill, count
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events import conversation, turn
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.host import is_host_type
from turnlog.domain.events.record import TurnRatedEvent
from turnlog.projections.columns import Tokens
from turnlog.projections.usage import overall

_LABEL_WIDTH = 10
# Further lines of stored text are indented, so that they can't be mistaken for events.
_TEXT_COLUMN = 19 + _LABEL_WIDTH
_NESTING = "    | "


class Timeline:
    """Prints each event as it is given, so that it can play at a pace or follow a live turn."""

    def __init__(self, *, full: bool = False) -> None:
        self._words = Words(full)
        self._turns: list[TurnLines] = []
        """The turn that is being shown comes last, after those above it."""
        self._conversation: Conversation | None = None
        self._totals: list[Tokens] = []
        self._streaming: str | None = None
        self._gap = ""

    def show(self, item: ReplayedEvent) -> None:
        event = item.event
        if isinstance(event, turn.UserMessageEvent):
            self._begin(item, event)
        if item.depth < len(self._turns) and item.aggregate_id == self._turns[item.depth].state.id:
            self._end_turns(item.depth + 1)
            self._show_in(self._turns[-1], item)
            if isinstance(event, turn.MessageEndEvent):
                self._end_turns(item.depth)
            return
        self._end_turns()
        if isinstance(event, TurnRatedEvent) or is_host_type(item.type):
            # A record is an aggregate of its own, so its version says nothing of the turn or the conversation.
            self._paragraph(f"{item.at:%Y-%m-%d %H:%M:%S} UTC  {self._about_record(item)}")
            return
        if isinstance(event, conversation.ConversationOpenedEvent):
            self._end_conversation()
            self._conversation = Conversation(item.aggregate_id)
        if self._conversation and item.aggregate_id == self._conversation.id:
            self._conversation.apply(Recorded(item.aggregate_id, item.version, 0, event))
        if not self._words.hides(item):
            self._paragraph(f"{item.at:%Y-%m-%d %H:%M:%S} UTC  v{item.version}  {self._about_conversation(item)}")

    def finish(self, *, stopped: bool = False) -> None:
        """`stopped` says that the replay ended at a chosen version."""
        self._end_turns()
        if stopped and (state := self._conversation):
            summary = " after a summary" if state.summary else ""
            self._paragraph(f"At version {state.version}: {count(len(state.entries), 'item')} of history{summary}.")
        self._end_conversation()

    def _begin(self, item: ReplayedEvent, event: turn.UserMessageEvent) -> None:
        self._end_turns(item.depth)
        self._turns.append(lines := TurnLines(item, self._words))
        if len(self._turns) > 1:
            self._turns[-2].children.append(lines)
            self._end_line()
            _write(f"{self._margin}Child {item.aggregate_id}, domain {one_line(event.domain)}\n")
            return
        kind = f", child of {event.parent_id}" if event.parent_id else ", detached" * event.detached
        who = f"{event.tenant_id}/{event.user_id}, stream {event.stream_id}{kind}"
        self._paragraph(f"Turn {item.aggregate_id} of {who}, at {item.at:%Y-%m-%d %H:%M:%S} UTC")

    def _show_in(self, lines: TurnLines, item: ReplayedEvent) -> None:
        for label, text in lines.take(item):
            self._open_line(item, label)
            _write(self._indented(text) + "\n")
        if isinstance(event := item.event, turn.TextDeltaEvent | turn.ThinkingDeltaEvent):
            label = "assistant" if isinstance(event, turn.TextDeltaEvent) else "thinking"
            if self._streaming != label:
                self._open_line(item, label)
                self._streaming = label
            _write(self._indented(event.text))

    def _about_record(self, item: ReplayedEvent) -> str:
        if not isinstance(event := item.event, TurnRatedEvent):
            return f"Recorded: {self._words.plain(item)}"
        subject = f"turn {event.operation_id}"
        what = f"Rated {subject} {event.rating}" if event.rating else f"Withdrew the rating of {subject}"
        return f"{what}: {self._words.clip(event.comment)}" if event.comment else what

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
                calls = (
                    f"\n{it.name}({as_json(it.arguments)}) gave {self._words.clip(it.result)}"
                    for it in event.tool_calls
                )
                return f"Remembered from the {event.role}{author}{at}: {event.content}{''.join(calls)}"
            case conversation.MessagesAddedEvent():
                return f"Added {count(event.count, 'message')} as {event.batch_id}"
            case conversation.ContextCompactedEvent():
                return f"Summarised: {self._words.clip(event.summary)}"
        return self._words.plain(item)

    def _end_turns(self, keep: int = 0) -> None:
        while len(self._turns) > keep:
            lines, margin = self._turns[-1], self._margin
            self._end_line()
            _write(f"{margin}  = {lines.summary()}\n")
            if lines.state.status is None:
                _write(f"{margin}  State at version {lines.state.version}:\n")
                for label, value in lines.standing().items():
                    if value:
                        _write(margin + f"    {label}".ljust(_TEXT_COLUMN) + self._indented(value) + "\n")
            self._turns.pop()
            if not self._turns:
                self._totals.append(lines.used)

    def _end_conversation(self) -> None:
        if self._conversation:
            self._paragraph(f"In all: {count(len(self._totals), 'turn')}; {bill(overall(self._totals))}")
        self._conversation, self._totals = None, []

    @property
    def _margin(self) -> str:
        return _NESTING * (len(self._turns) - 1)

    def _indented(self, text: str) -> str:
        return safe(text).replace("\n", f"\n{self._margin}{' ' * _TEXT_COLUMN}")

    def _paragraph(self, text: str) -> None:
        self._end_line()
        _write(f"{self._gap}{self._indented(text)}\n")
        self._gap = "\n"

    def _open_line(self, item: ReplayedEvent, label: str) -> None:
        """A child's times count from the topmost message too, which shows what ran side by side."""
        self._end_line()
        elapsed = f"+{(item.at - self._turns[0].began).total_seconds():.3f}"
        _write(f"{self._margin}{elapsed:>10}  {f'v{item.version}':<6}{label:<{_LABEL_WIDTH}} ")

    def _end_line(self) -> None:
        if self._streaming:
            self._streaming = None
            _write("\n")


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
