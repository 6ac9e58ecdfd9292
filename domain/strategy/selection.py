"""The steps that a user had selected in the graph when they wrote."""

import json
from typing import Any

from turnlog.domain.text import nests_deeper_than

PREFIX = "__NODE__"
_DEEPEST = 64


def parse_selected_nodes(message: str) -> tuple[dict[str, Any] | None, str]:
    """Split the selected steps off a message whose first line is `__NODE__` and a JSON object.

    Args:
        message: What the client sent.

    Returns:
        The object and the rest of the message, trimmed. For any other message, None and the message unchanged.
    """
    if not message.startswith(PREFIX):
        return None, message
    line, _, text = message.removeprefix(PREFIX).partition("\n")
    try:
        selection = json.loads(line.strip())
    except (ValueError, RecursionError):
        return None, message
    if not isinstance(selection, dict) or nests_deeper_than(selection, _DEEPEST):
        return None, message
    return selection, text.strip()
