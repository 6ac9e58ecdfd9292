"""What a graph is given for a turn, with or without a checkpointer of its own."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from turnlog.adapters.langgraph.reading import field
from turnlog.commands.agent.context import TurnContext
from turnlog.domain.content import AttachmentPart, Message, text_message
from turnlog.domain.text import canonical_json

_DIGEST_KEY = "turnlog_history"
_SYSTEM_ID = "turnlog-system"


@dataclass(frozen=True)
class Start:
    config: dict[str, Any]
    messages: list[BaseMessage]
    paused: Sequence[str] = ()
    """The ids of the interrupts that this turn's message answers."""


async def start_of(graph: Any, ctx: TurnContext, given: dict[str, Any]) -> Start:
    """The config and the messages to start the graph with.

    Each checkpoint stores a digest of the history that led to it, so that after a regenerate or an edit the thread goes
    on from the right checkpoint.
    """
    history = await ctx.history() or [text_message("user", ctx.message)]
    # A stream's id is its owner's choice, so two users may share one. The conversation's id is unique.
    thread = {"thread_id": ctx.conversation_id or ctx.operation_id, **given.get("configurable", {})}
    config = {**given, "configurable": {**thread, "turnlog": ctx}}
    system: list[BaseMessage] = [SystemMessage(ctx.system_prompt, id=_SYSTEM_ID)] if ctx.system_prompt else []
    whole = [*system, *(converted for message in history if (converted := _convert(message)))]
    if not hasattr(getattr(graph, "checkpointer", None), "alist"):
        return Start(config, whole)
    config["metadata"] = {**given.get("metadata", {}), _DIGEST_KEY: _digest(history)}
    where = {"configurable": thread}
    state = await graph.aget_state(where)
    if state.metadata is None:
        return Start(config, whole)
    added = list(takewhile(lambda message: message.added, reversed(history[:-1])))[::-1]
    if state.metadata.get(_DIGEST_KEY) != (known := _digest(history[: -len(added) - 1])):
        earlier = await _newest(graph, where, {_DIGEST_KEY: known})
        state = earlier or await _newest(graph, where, {"step": -1}) or state  # The first step holds nothing yet.
        config["configurable"]["checkpoint_id"] = state.config["configurable"]["checkpoint_id"]
        if earlier is None:
            return Start(config, whole)
    kept = field(state.values, "messages") or []
    # The system prompt changes with each turn's recalled memory. A message with a known id replaces the old one in
    # place.
    new_system = [message for message in system if kept and field(kept[0], "id") == _SYSTEM_ID and kept[0] != message]
    # Only the user answers the graph's question, and only if nobody else has spoken since it was asked.
    paused = [] if added or ctx.trigger is not None else [pause.id for pause in state.interrupts]
    return Start(config, [*new_system, *_unanswered(kept), *filter(None, map(_convert, added)), whole[-1]], paused)


async def _newest(graph: Any, where: dict[str, Any], metadata: dict[str, Any]) -> Any:
    return next(iter([state async for state in graph.aget_state_history(where, filter=metadata, limit=1)]), None)


def _digest(history: Sequence[Message]) -> str:
    said = [message.text for message in history if message.role == "user"]
    return hashlib.sha256(canonical_json(said).encode()).hexdigest()


def _unanswered(messages: Sequence[Any]) -> list[BaseMessage]:
    """Results for the calls that a cancel or a failure left open, since a provider refuses a history without them."""
    calls = field(messages[-1], "tool_calls") if messages else None
    text = "The tool was interrupted, and may or may not have taken effect."
    return [ToolMessage(text, tool_call_id=call["id"], status="error") for call in calls or ()]


def _convert(message: Message) -> BaseMessage | None:
    if message.role != "user":
        return AIMessage(message.text) if message.role == "assistant" and message.text.strip() else None
    files: list[str | dict[Any, Any]] = [_file(part) for part in message.parts if isinstance(part, AttachmentPart)]
    if not files:
        return HumanMessage(message.text)
    return HumanMessage([*files, {"type": "text", "text": message.text}] if message.text else files)


def _file(part: AttachmentPart) -> dict[str, Any]:
    block = {"base64": part.data, "mime_type": part.media_type}
    if part.media_type.startswith("image/"):
        return {"type": "image", **block}
    return {"type": "file", **block, "filename": part.name or "document.pdf"}
