"""How much a model, an agent or a tool may give a turn."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from turnlog.commands.ports.model import ReplyLimitError
from turnlog.commands.runtime.config import Config
from turnlog.domain.content import Part, ToolCallPart

_LEAST_PIECE = 16
"""Each piece costs time, so even empty ones must add up to the limit."""


class ReplySize:
    """Counts one model call, one run of an agent, or what one tool call emits, against `max_reply_chars`."""

    def __init__(
        self, limit: int, what: str = "The reply", error: Callable[[str], Exception] = ReplyLimitError
    ) -> None:
        self._limit = self._left = limit
        self._what, self._error = what, error

    def add(self, piece: object) -> None:
        characters = len(piece) if type(piece) is str else _characters(piece, self._left)
        self._left -= characters if characters > _LEAST_PIECE else _LEAST_PIECE
        if self._left < 0:
            raise self._error(f"{self._what} has more than {self._limit:,} characters (max_reply_chars).")


def check_reply(parts: Sequence[Part], config: Config) -> None:
    """A finished reply may hold what was never streamed."""
    check_call_count(sum(type(part) is ToolCallPart for part in parts), config.max_tool_calls)
    size = ReplySize(config.max_reply_chars)
    for part in parts:
        size.add(part)


def check_call_count(count: int, limit: int) -> None:
    if count > limit:
        raise ReplyLimitError(f"The reply has more than {limit:,} tool calls (max_tool_calls).")


def _characters(value: object, most: int) -> int:
    """The text in an event, a part or JSON, and one for each member of a list or an object. It stops past `most`."""
    size, pending = 0, [value]
    while pending and size <= most:
        match item := pending.pop():
            case str():
                size += len(item)
            case BaseModel():
                pending += (field for name, field in vars(item).items() if name != "type")
            case dict() | list() | tuple():
                size += len(item)
                pending += (*item, *item.values()) if isinstance(item, dict) else item
    return size
