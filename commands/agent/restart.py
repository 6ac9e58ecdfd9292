"""An agent of the user's own that runs again after a crash. What it repeats is left out, so subscribers get it once."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from turnlog.commands.agent.emitting import Repeats
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.host import HostEvent
from turnlog.domain.turn.aggregate import Turn


class AgentRun:
    """Adds one run's output to its turn. `earlier` is what the turn had logged before this run."""

    def __init__(self, buffer: TurnBuffer, earlier: Sequence[Recorded]) -> None:
        self._buffer, turn = buffer, buffer.turn
        self._restarted = turn.has_steps(None)
        repeatable = (HostEvent, events.ExtensionEvent, events.NoticeEvent) if self._restarted else HostEvent
        self._repeats = Repeats(item for item in earlier if isinstance(item.event, repeatable))
        self._said = "".join([*turn.texts, *turn.streamed]) if self._restarted else ""
        self._matched = 0
        """How much of `_said` this run has said again."""
        self._texts: list[list[str]] = [[]]
        """What this run has said, parted at its tool calls. It is kept only after a restart."""
        self._owes_break = False
        self._thought = _standing_thoughts(earlier) if self._restarted else ""
        self._bills = Counter(_counts(usage) for usage in turn.usage if self._restarted)
        self._calls, self._results = (set(found if self._restarted else ()) for found in (turn.calls, turn.results))

    def add(self, read: str | Event | None) -> None:
        buffer = self._buffer
        if self._restarted and type(read) is events.ToolCallStartEvent:
            self._texts.append([])
            # A repeated call is not logged, so it would not part the new text around it.
            self._owes_break = read.tool_call_id in self._calls and not self._said
        if isinstance(read, str):
            buffer.add(self._new_text(read) if self._restarted else read)
        elif type(read) is events.UsageEvent:
            self._bill(read)
        elif isinstance(read, HostEvent) or (
            self._restarted and isinstance(read, events.ExtensionEvent | events.NoticeEvent)
        ):
            self._repeats.add(buffer, read)
        elif not (self._restarted and self._is_repeated(read)):
            buffer.add(read)

    def finish(self) -> None:
        """If it has said less than before, the rest is withdrawn."""
        self._buffer.add(self._start_afresh() if self._said else None)

    @property
    def last_text(self) -> str:
        """What the agent said after its last tool call, or else before that one."""
        turn = self._buffer.turn
        texts = map("".join, self._texts) if self._restarted else [*turn.texts, "".join(turn.streamed)]
        return next(filter(str.strip, reversed([*texts])), "")

    def _new_text(self, piece: str) -> str:
        self._texts[-1].append(piece)
        if self._owes_break and piece:
            self._owes_break = False
            self._buffer.seal()
            return "\n\n" * bool("".join(self._buffer.turn.streamed).strip()) + piece
        if not self._said:
            return piece
        expected = self._said[self._matched : self._matched + len(piece)]
        if not piece.startswith(expected):
            return self._start_afresh()
        self._matched += len(expected)
        if self._matched == len(self._said):
            self._said = ""
        return piece[len(expected) :]

    def _start_afresh(self) -> str:
        """Withdraw the earlier run's text, and give what this one has said so far."""
        self._said = self._thought = ""
        self._buffer.execute(Turn.withdraw_text)
        *earlier, current = map("".join, self._texts)
        return "\n\n".join(filter(None, [*filter(str.strip, earlier), current]))

    def _bill(self, usage: events.UsageEvent) -> None:
        """Equal counts come from a step's logged result, and not from a new call."""
        if self._bills[counts := _counts(usage)] > 0:
            self._bills[counts] -= 1
        else:
            self._buffer.execute(partial(Turn.bill_agent, usage=usage))

    def _is_repeated(self, event: Event | None) -> bool:
        match event:
            case events.ThinkingDeltaEvent():
                is_repeated = bool(self._thought) and self._thought.startswith(event.text)
                self._thought = self._thought[len(event.text) :] if is_repeated else ""
                return is_repeated
            case events.ToolCallStartEvent() | events.ToolCallDeltaEvent():
                return event.tool_call_id in self._calls
            case events.ToolResultEvent():
                return event.tool_call_id in self._results
            case events.AttemptSupersededEvent():
                self.finish()
                self._texts[-1].clear()
        return False


def _counts(usage: events.UsageEvent) -> tuple[object, ...]:
    return usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.cost_usd


def _standing_thoughts(earlier: Sequence[Recorded]) -> str:
    thoughts: dict[int, str] = {}
    for item in earlier:
        if isinstance(event := item.event, events.ThinkingDeltaEvent):
            thoughts[item.originator_version] = event.text
        elif isinstance(event, events.AttemptSupersededEvent):
            thoughts = {version: text for version, text in thoughts.items() if version <= event.after_version}
    return "".join(thoughts.values())
