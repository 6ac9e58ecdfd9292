"""`ctx.emit`: a tool's way into its turn."""

from collections import Counter
from collections.abc import Iterable

from turnlog.commands.agent.reply_limits import ReplySize
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.content import ToolCallPart
from turnlog.domain.errors import ConflictError, ToolError
from turnlog.domain.events.base import Event
from turnlog.domain.host_events import HostEvents
from turnlog.domain.text import canonical_json
from turnlog.domain.turn.agent_output import AgentOutput


class Repeats:
    """What earlier runs of some code have logged. Run again after a crash, it logs only what is new."""

    def __init__(self, earlier: Iterable[Event] = ()) -> None:
        self._left = Counter(map(_content, earlier))

    def take(self, event: Event) -> bool:
        """Whether the event repeats an earlier one. Each of those answers for one repeat."""
        if not self._left or not self._left[content := _content(event)]:
            return False
        self._left[content] -= 1
        return True


def _content(event: Event) -> tuple[str, str]:
    return event.type, canonical_json(event.model_dump(mode="json"))


class Emitter:
    """For one run of one call."""

    def __init__(
        self, buffer: TurnBuffer, call: ToolCallPart, host_events: HostEvents, most_chars: int, repeats: Repeats
    ) -> None:
        self._buffer, self._call, self._repeats = buffer, call, repeats
        self._output = AgentOutput("tool", host_events=host_events)
        self._size = ReplySize(most_chars, f"What {call.name} emitted", ToolError)

    async def emit(self, event: Event) -> None:
        buffer, call = self._buffer, self._call
        if buffer.crowded:
            await buffer.sync()
        await buffer.settled()
        if not buffer.turn.is_open(call.id) or buffer.error:
            raise ConflictError(f"Nothing was emitted: the call of {call.name} is not running, or has ended.")
        read = self._output.read(event)
        self._size.add(read)
        if isinstance(read, Event) and not self._repeats.take(read):
            buffer.execute(lambda turn: turn.accept(read, call.id))
