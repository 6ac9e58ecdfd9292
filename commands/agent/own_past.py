"""A running turn's own steps in its window. Each is measured once, so a call costs the same however long the turn."""

from collections.abc import Sequence

from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.content import Message
from turnlog.domain.turn.long_turn import Room, StepSize, as_far_as_fits, make_room, with_stubs, with_summary
from turnlog.domain.window import Exchange, result_limit


class _Step:
    __slots__ = ("_clipped", "_messages", "is_cut", "whole")

    def __init__(self, messages: Sequence[Message], whole: Exchange, is_cut: bool) -> None:
        self.whole = whole
        """As far as the window lets it be."""
        self.is_cut = is_cut
        self._messages = messages
        self._clipped: Exchange | None = None

    @property
    def clipped(self) -> Exchange:
        """Made when first needed, since most turns never have to make room."""
        self._clipped = self._clipped or Exchange.of("", with_stubs(self._messages))
        return self._clipped


class OwnPast:
    def __init__(self, buffer: TurnBuffer, first: Message | None) -> None:
        """`first` stands in place of the turn's own message, for a detached turn."""
        self._buffer, self._first = buffer, first
        self._steps: dict[int, _Step] = {}
        self._room = 0
        self._opening: tuple[int, Exchange] | None = None
        """The turn's message, with the number of additions that it has."""

    def current(self, room: int) -> Exchange:
        """The turn as its next request is to have it, in a window with so much room."""
        turn = self._buffer.turn
        if room != self._room:
            self._room, self._steps = room, {}
        made = turn.room_made
        steps = [step.clipped if place < made.clipped else step.whole for place, step in self._shown()]
        if turn.rejections:
            steps.append(Exchange.of("", turn.corrections(len(turn.replies))))
        return Exchange.joined(turn.id, [self._head(made.summary), *steps])

    @property
    def has_cut_result(self) -> bool:
        """Whether a result did not fit whole, even when it was new."""
        return any(step.is_cut for _, step in self._shown())

    def plan(self, room: int) -> Room | None:
        """What must give way for the turn to take half of this room, counted from its start. None if nothing can."""
        made, head = self._buffer.turn.room_made, self._head(self._buffer.turn.room_made.summary).whole_tokens
        sizes = [StepSize(step.whole.whole_tokens, step.clipped.whole_tokens) for _, step in self._shown()]
        if not sizes:
            return None
        clipped, summarised = make_room(sizes, made.clipped - made.summarised, room - head, max(room - head, 0) // 2)
        plan = Room(made.summarised + clipped, made.summarised + summarised)
        saves = summarised or any(size.clipped < size.whole for size in sizes[made.clipped - made.summarised : clipped])
        return plan if saves else None

    def clips_a_result(self, plan: Room) -> bool:
        """A short result stays whole even in a step that is clipped."""
        clipped = (step for place, step in self._shown() if plan.summarised <= place < plan.clipped)
        return any(step.clipped.whole_tokens < step.whole.whole_tokens for step in clipped)

    def to_summarise(self, count: int) -> Sequence[Exchange]:
        """The turn's message, and its steps up to this many that no summary stands for yet."""
        return [self._head(None), *(step.whole for place, step in self._shown() if place < count)]

    def _head(self, summary: str | None) -> Exchange:
        turn = self._buffer.turn
        if self._opening is None or self._opening[0] != len(turn.additions):
            self._opening = len(turn.additions), Exchange.of("", [self._first or turn.first_message()])
        plain = self._opening[1]
        return Exchange.of("", [with_summary(plain.messages[0], summary)]) if summary else plain

    def _shown(self) -> list[tuple[int, _Step]]:
        turn = self._buffer.turn
        places = range(turn.room_made.summarised, len(turn.replies))
        self._steps = {place: self._steps.get(place) or self._measured(place) for place in places}
        return list(self._steps.items())

    def _measured(self, place: int) -> _Step:
        """It does not depend on what follows the step, so a request's start stays the same once it has been read."""
        messages, room = self._buffer.turn.step(place), self._room
        whole = Exchange.of("", messages)
        left = room - room // 8 - self._head(None).whole_tokens - whole.fixed_tokens  # An eighth is for summaries.
        fitted = messages if sum(whole.result_tokens) <= left else as_far_as_fits(messages, left, result_limit(room))
        is_cut = fitted != messages
        return _Step(messages, Exchange.of("", fitted) if is_cut else whole, is_cut)
