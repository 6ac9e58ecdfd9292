"""Merging a stream's small pieces into few events."""

from typing import cast

from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent

Block = tuple[type[Event], str, str | None]
"""Pieces merge while these stay the same: their event class, and a tool call's id and name."""

TEXT: Block = (TextDeltaEvent, "", None)

Merged = tuple[Event, int, int]
"""An event, when its first piece came, and its size."""


def as_piece(delta: Event) -> tuple[str, Block]:
    if isinstance(delta, ToolCallDeltaEvent):
        return delta.args_delta, (ToolCallDeltaEvent, delta.tool_call_id, delta.tool_name)
    return cast(TextDeltaEvent | ThinkingDeltaEvent, delta).text, (type(delta), "", None)


class DeltaMerger:
    """Pieces stay plain strings until they are taken, which is far cheaper than making an event of each."""

    def __init__(self) -> None:
        self.block: Block | None = None
        self.pieces: list[str] = []
        self.size = 0
        """The buffer adds to `pieces` and `size` itself, since a call for each piece shows in a turn's CPU time."""
        self._at = 0
        self._half_pair: tuple[Block, str] | None = None

    def open(self, block: Block, at: int) -> list[Merged]:
        """Begin a block, and give what came before it."""
        merged = self.take()
        if self._half_pair and self._half_pair[0] == block:
            self.pieces, self._half_pair = [self._half_pair[1]], None
        elif self._half_pair:
            merged += self.take_all()
        self.block, self._at = block, at
        return merged

    def take(self) -> list[Merged]:
        """Close the block. Half of a surrogate pair at its end is held back: some servers cut an emoji in two."""
        block = self.block
        if block is None:
            return []
        text = "".join(self.pieces)
        self.block, self.pieces, self.size = None, [], 0
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_pair = text[:-1], (block, text[-1])
        return self._merged(block, text)

    def take_all(self) -> list[Merged]:
        merged = self.take()
        held, self._half_pair = self._half_pair, None
        return merged + self._merged(*held) if held else merged

    def _merged(self, block: Block, text: str) -> list[Merged]:
        kind, call_id, name = block
        if kind is ToolCallDeltaEvent:  # Even an empty one tells of the call.
            return [(ToolCallDeltaEvent(tool_call_id=call_id, tool_name=name, args_delta=text), self._at, len(text))]
        event = TextDeltaEvent(text=text) if kind is TextDeltaEvent else ThinkingDeltaEvent(text=text)
        return [(event, self._at, len(text))] if text else []
