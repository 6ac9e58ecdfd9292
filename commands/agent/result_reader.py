"""The built-in tool with which a model reads a clipped result again. It is offered once a request has one."""

from collections.abc import Awaitable, Callable
from typing import Any

from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.tools import Tool
from turnlog.commands.ports.model import ToolSpec
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.errors import ToolError, quoted
from turnlog.domain.text import estimate_tokens
from turnlog.domain.turn.long_turn import READER, is_meant

SPEC = ToolSpec(
    READER,
    "Read a tool's result that was clipped. The tool is not run again. A long result comes in parts.",
    {
        "type": "object",
        "properties": {
            "tool_call_id": {"type": "string"},
            "offset": {"type": "integer", "description": "The character to start from. By default 0."},
        },
        "required": ["tool_call_id"],
    },
)


def result_reader(
    buffer: TurnBuffer, earlier: Callable[[str], Awaitable[str | None]], tokens: Callable[[], int]
) -> Tool:
    """`earlier` finds a result of an earlier turn by its call's id. `tokens` gives the size of one part."""

    async def run(context: ToolContext, arguments: dict[str, Any]) -> str:
        call_id, offset = arguments.get("tool_call_id"), arguments.get("offset") or 0
        if not isinstance(call_id, str) or not isinstance(offset, int) or offset < 0:
            raise ToolError("tool_call_id is a string, and offset a whole number from 0.")
        own = next((it.result for key, it in buffer.turn.results.items() if is_meant(call_id, key, it.result)), None)
        if (result := await earlier(call_id) if own is None else own) is None:
            raise ToolError(f"There is no result of a call {quoted(call_id)}.")
        if offset and offset >= len(result):
            raise ToolError(f"That result has only {len(result)} characters.")
        size = 4 * (most := tokens())
        while size > 1 and estimate_tokens(result[offset : offset + size]) > most:
            size = size * 3 // 4
        end = offset + size
        more = f"\n[{len(result) - end} more characters. Go on with the offset {end}.]" if end < len(result) else ""
        return result[offset:end] + more

    return Tool(spec=SPEC, run=run, idempotent=True, extract=False)
