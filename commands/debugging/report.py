"""What a rerun found."""

import difflib
import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Self

from pydantic import computed_field

from turnlog.domain.content import Value
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.usage import total_cost

_WIDTH = 200
_MOST_LINES = 60


class Difference(Value):
    where: str
    path: str
    """Within the request's body or the event."""
    recorded: Any
    rerun: Any

    @property
    def kind(self) -> str:
        """What differs, in words that hold for any turn and any request."""
        if not self.where.startswith("request "):
            return re.sub(r" (of|after) request \d+$", "", self.where)
        key = re.split(r"[.\[]", self.path)[0]
        return "the messages" if key in ("messages", "input") else f"the request's {key or 'body'}"

    @property
    def place(self) -> str:
        return self.where + (f", at {self.path}" if self.path else "")

    def __str__(self) -> str:
        heading = f"First difference: {self.place}"
        old, new = _shortened(_lines(self.recorded), _lines(self.rerun))
        lines = list(difflib.unified_diff(old, new, "recorded", "rerun", lineterm="", n=2))
        if not lines:  # Only their types differ.
            lines = [f"-{self.recorded!r}", f"+{self.rerun!r}"]
        more = ["..."] if len(lines) > _MOST_LINES else []
        return "\n".join([heading, *lines[:_MOST_LINES], *more])


class CallMade(Value):
    name: str
    arguments: dict[str, Any]
    outcome: str


class Side(Value):
    """One run of the turn."""

    model: str | None
    status: str
    """`completed`, `failed` or `cancelled`; or `stopped`, for a rerun that ran out of such a turn's recording."""
    text: str
    error: str | None
    tool_calls: tuple[CallMade, ...]
    input_tokens: int
    output_tokens: int
    cost_usd: Decimal | None
    """None if the price of any attempt is unknown."""
    known_cost_usd: Decimal = Decimal(0)
    """Of the attempts whose price is known."""
    stop_reason: str | None = None
    """Why the model stopped, such as `end_turn`, `max_tokens` or `refusal`."""
    answered: bool = True
    """The turn completed, and its last reply was not empty."""

    @classmethod
    def of(cls, turn: Turn) -> Self:
        texts = [turn.text, *(reply.text for reply in turn.replies[-1:])]
        return cls(
            model=turn.model,
            status=str(turn.status),
            text=turn.text,
            error=turn.error.message if turn.error else None,
            tool_calls=tuple(
                CallMade(name=call.tool_name, arguments=call.arguments, outcome=turn.results[call_id].outcome)
                for call_id, call in turn.calls.items()
            ),
            input_tokens=sum(used.input_tokens for used in turn.usage),
            output_tokens=sum(used.output_tokens for used in turn.usage),
            cost_usd=total_cost(turn.usage),
            known_cost_usd=sum((Decimal(used.cost_usd or 0) for used in turn.usage), Decimal(0)),
            stop_reason=turn.stop_reason,
            answered=turn.status == "completed" and (turn.output is not None or all(text.strip() for text in texts)),
        )


class Rerun(Value):
    """Both runs of a turn, and their first difference. `app.rerun` gives it, and a check takes it."""

    operation_id: str
    live: bool
    """A model was asked anew, so the two sides are there to be read, and no difference is looked for."""
    difference: Difference | None
    recorded: Side
    rerun: Side

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """There was no difference, or the live model's turn completed."""
        return self.rerun.status == "completed" if self.live else self.difference is None


def _lines(value: Any) -> list[str]:
    if value is None:
        return ["(nothing)"]
    return (value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)).split("\n")


def _shortened(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Keep what lies around the first change, as a prompt or a result may run to megabytes on one line."""
    same = _common_length(old, new)
    column = _common_length(old[same], new[same]) if same < min(len(old), len(new)) else 0

    def around(lines: list[str]) -> list[str]:
        kept = range(max(same - 2, 0), min(same + 10 * _MOST_LINES, len(lines)))
        return [_cut(lines[n], column - _WIDTH // 2 if n == same else 0) for n in kept]

    return around(old), around(new)


def _common_length(one: Sequence[str], other: Sequence[str]) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _cut(line: str, start: int) -> str:
    start = max(start, 0)
    shown = line[start : start + _WIDTH].replace("\r", "\\r")
    return "..." * (start > 0) + shown + "..." * (start + _WIDTH < len(line))
