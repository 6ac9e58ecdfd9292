"""The log's messages as LangChain's."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from turnlog.domain.content import AttachmentPart, Message


def converted(messages: Iterable[Message]) -> list[BaseMessage]:
    return [found for message in messages if (found := _convert(message))]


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
