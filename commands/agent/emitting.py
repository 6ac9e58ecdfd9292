"""`ctx.emit`: a tool's way into its turn."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from turnlog.commands.agent.reply_limits import ReplySize
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.content import ToolCallPart
from turnlog.domain.errors import ConflictError, ToolError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.text import canonical_json
from turnlog.domain.turn.agent_output import AgentOutput


class Repeats:
    """What earlier runs of some code have logged. Run again after a crash, it repeats nothing unmarked."""

    def __init__(self, earlier: Iterable[Recorded] = ()) -> None:
        self._contents: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._kinds: defaultdict[tuple[str, str], int] = defaultdict(int)
        for item in earlier:
            self._contents[_content(item.event)] += 1
            self._kinds[_kind(item.event)] += not item.repeat

    def add(self, buffer: TurnBuffer, event: Event, call_id: str | None = None) -> None:
        """Leave it out if it equals an earlier one. Mark it if it only takes the place of one, as with a new time."""
        repeat = self._kinds[kind := _kind(event)] > 0
        self._kinds[kind] -= 1
        if self._contents and self._contents.get(content := _content(event)):
            self._contents[content] -= 1
        else:
            buffer.accept(event, call_id, repeat=repeat)


def _kind(event: Event) -> tuple[str, str]:
    return event.type, event.name if isinstance(event, ExtensionEvent) else ""


def _content(event: Event) -> tuple[str, str]:
    return event.type, canonical_json(event.model_dump(mode="json"))


class Emitter:
    """For one run of one call. Most tools emit nothing, so its parts are made when they are first needed."""

    def __init__(
        self, buffer: TurnBuffer, call: ToolCallPart, host_events: HostEvents, most_chars: int, repeats: Repeats
    ) -> None:
        self._buffer, self._call, self._repeats = buffer, call, repeats
        self._host_events, self._most_chars = host_events, most_chars

    @cached_property
    def _output(self) -> AgentOutput:
        return AgentOutput("tool", host_events=self._host_events)

    @cached_property
    def _size(self) -> ReplySize:
        return ReplySize(self._most_chars, f"What {self._call.name} emitted", ToolError)

    async def emit(self, event: Event) -> None:
        buffer, call = self._buffer, self._call
        if buffer.crowded:
            await buffer.sync()
        await buffer.settled()
        if not buffer.turn.is_open(call.id) or call.id in buffer.turn.pending or buffer.error:
            raise ConflictError(f"Nothing was emitted: the call of {call.name} is not running, or has ended.")
        read = self._output.read(event)
        self._size.add(read)
        if isinstance(read, Event):
            self._repeats.add(buffer, read, call.id)
