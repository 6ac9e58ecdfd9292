"""What an AG-UI client's messages say of a turn's tool calls."""

import re
from collections.abc import Sequence
from itertools import takewhile

from ag_ui import core as ui

from turnlog.adapters.http.routes.front_end_replies import ClientResult, Posted

_OURS = re.compile(r"(op_[0-9a-z]+)-[0-9]+")
"""The id of a message that a run gave the client."""


def posted_calls(answer: Sequence[ui.Message]) -> Posted:
    """Of the messages that follow a user's. Their ids name the turn, unless the client has changed them."""
    named = [(at, found[1]) for at, message in enumerate(answer) if (found := _OURS.fullmatch(message.id))]
    posted = Posted(named[-1][1] if named else None)
    # A triggered turn follows another with no user's message between, and a call's id is unique only in its turn.
    has_others = any(turn != posted.operation_id for _, turn in named)
    start = next(at for at, turn in named if turn == posted.operation_id) if has_others else 0
    for message in answer[start:]:
        if isinstance(message, ui.AssistantMessage):
            posted.shown.update(call.id for call in message.tool_calls or ())
        elif isinstance(message, ui.ToolMessage) and _OURS.fullmatch(message.id):
            posted.ended.add(message.tool_call_id)
        elif isinstance(message, ui.ToolMessage):
            posted.results.setdefault(message.tool_call_id, _result(message))
    posted.handed_over.update(posted.shown)
    return posted


def ends_with_a_result(messages: Sequence[ui.Message], posted: Posted) -> bool:
    """If not, the client has read on since its results, and is reconnecting."""
    last = {message.id for message in takewhile(lambda it: it.role in ("tool", "activity"), reversed(messages))}
    return any(result.message_id in last for result in posted.results.values())


def _result(message: ui.ToolMessage) -> ClientResult:
    content = message.content
    if not isinstance(content, str):
        texts = (part.text if isinstance(part, ui.TextPart) else f"({part.type} left out)" for part in content)
        content = "\n\n".join(texts)
    if message.error and message.error not in content:
        content = f"{message.error}\n\n{content}".strip()
    return ClientResult(content, bool(message.error), message.id)
