"""Fitting a turn's own past into the window. A *step* here is one reply of the model, with its calls' results."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from turnlog.domain.content import Message, Part, TextPart, ToolResultPart
from turnlog.domain.text import clip, estimate_tokens

READER = "read_tool_result"
"""The built-in tool that gives a clipped result again."""
_POINTER = f"\n[Clipped. To read it all, call {READER} with the tool_call_id"
_STUB_TOKENS = 48
_WORTH_CLIPPING = 2 * _STUB_TOKENS
_SUMMARY_HEADING = "You have already worked on the message that follows. This is a summary of your earlier steps:\n\n"


class StepSize(NamedTuple):
    whole: int
    clipped: int


class Room(NamedTuple):
    """How many of the oldest steps give way, and how."""

    clipped: int
    summarised: int


def with_stubs(step: Sequence[Message]) -> list[Message]:
    """With only the start and the end of each result."""
    return _clipped(step, _WORTH_CLIPPING, _STUB_TOKENS)


def as_far_as_fits(step: Sequence[Message], tokens: int, limit: int) -> list[Message]:
    """Results stay whole, the smallest first, while they fit in `tokens`. Each of the others gets at most `limit`."""
    sizes = sorted(estimate_tokens(part.result) for item in step for part in item.parts if part.type == "tool_result")
    for place, size in enumerate(sizes):
        later = len(sizes) - place - 1
        if size + later * min(size, _WORTH_CLIPPING) > tokens:
            share = max(min(tokens // (later + 1) - _STUB_TOKENS, limit), _STUB_TOKENS)
            return _clipped(step, max(share, sizes[place - 1] if place and sizes[place - 1] < size else 0), share)
        tokens -= size
    return list(step)


def with_summary(message: Message, summary: str | None) -> Message:
    """The user's text stays the last part, where everything looks for it."""
    if not summary:
        return message
    place = len(message.parts) - (bool(message.parts) and message.parts[-1].type == "text")
    parts = (*message.parts[:place], TextPart(text=_SUMMARY_HEADING + summary), *message.parts[place:])
    return message.model_copy(update={"parts": parts})


def make_room(steps: Sequence[StepSize], clipped: int, room: int, target: int) -> Room:
    """Get the steps down to `target` tokens, so that many more fit before the request's start changes again.

    The last step is unread, and stays as it is. A summary costs a model call, so it is made only where clipping is not
    enough, and not to fit a large last step for which there is `room` anyway.
    """
    sizes = [step.clipped if place < clipped else step.whole for place, step in enumerate(steps)]
    total, read = sum(sizes), len(steps) - 1
    while total > target and clipped < read:
        total -= steps[clipped].whole - steps[clipped].clipped
        sizes[clipped], clipped = steps[clipped].clipped, clipped + 1
    summarised = 0
    if total > room or (total > target and sum(sizes[:read]) > target // 2):
        # Further than the target, or the next round of clipping would soon end in a summary again.
        while total > target // 2 and summarised < read:
            total, summarised = total - sizes[summarised], summarised + 1
    return Room(clipped, summarised)


def tells_of_the_reader(messages: Sequence[Message]) -> bool:
    results = (
        part.result for item in messages if item.role == "tool" for part in item.parts if part.type == "tool_result"
    )
    return any(result.endswith('".]') and _POINTER in result for result in results)


def is_meant(handle: str, call_id: str, result: str) -> bool:
    """Whether this is the result that a model asks for, by a stub's handle or by the call's bare id."""
    return handle == call_id or (handle.rpartition("#")[0] == call_id and handle == _handle(call_id, result))


def _handle(call_id: str, result: str) -> str:
    """Some servers give the same ids in every turn, so an id alone could lead to a newer result."""
    return f"{call_id}#{blake2b(result.encode(), digest_size=3).hexdigest()}"


def _clipped(step: Sequence[Message], above: int, tokens: int) -> list[Message]:
    def shortened(part: Part) -> Part:
        if not isinstance(part, ToolResultPart) or estimate_tokens(part.result) <= above:
            return part
        pointer = f'{_POINTER} "{_handle(part.tool_call_id, part.result)}".]'
        return part.model_copy(update={"result": clip(part.result, tokens) + pointer})

    return [
        item.model_copy(update={"parts": tuple(map(shortened, item.parts))}) if item.role == "tool" else item
        for item in step
    ]
