"""How much a model, an agent or a tool may give a turn."""

from collections.abc import Callable, Sequence

from turnlog.commands.ports.model import ReplyLimitError
from turnlog.commands.runtime.config import Config
from turnlog.domain.content import Part, TextPart, ToolCallPart
from turnlog.domain.text import count_characters

LEAST_PIECE = 16
"""Each piece costs time, so even empty ones must add up to the limit."""


class ReplySize:
    """Counts one model call, one run of an agent, or what one tool call emits, against `max_reply_chars`."""

    def __init__(
        self, limit: int, what: str = "The reply", error: Callable[[str], Exception] = ReplyLimitError
    ) -> None:
        self._limit = limit
        self.left = limit
        """A caller with many pieces may take them off itself, and then `check`."""
        self._what, self._error = what, error

    def add(self, piece: object) -> None:
        characters = len(piece) if type(piece) is str else count_characters(piece, self.left)
        self.left -= characters if characters > LEAST_PIECE else LEAST_PIECE
        self.check()

    def check(self) -> None:
        if self.left < 0:
            raise self._error(f"{self._what} has more than {self._limit:,} characters (max_reply_chars).")


def check_reply(parts: Sequence[Part], config: Config) -> None:
    """A finished reply may hold what was never streamed."""
    check_call_count(sum(type(part) is ToolCallPart for part in parts), config.max_tool_calls)
    size = ReplySize(config.max_reply_chars)
    for part in parts:
        size.add(part.text if type(part) is TextPart and part.extra is None else part)


def check_call_count(count: int, limit: int) -> None:
    if count > limit:
        raise ReplyLimitError(f"The reply has more than {limit:,} tool calls (max_tool_calls).")
