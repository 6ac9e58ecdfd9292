"""A transcript as the `input` of a Responses request."""

from collections.abc import Sequence

from turnlog.adapters.models.transcript import (
    PDF,
    CallIds,
    Json,
    Prefix,
    Reader,
    arguments_json,
    data_url,
    newest_user_index,
    result_text,
    results_of,
    wire_name,
)
from turnlog.domain.content import AttachmentPart, Message, RawPart, TextPart, ThinkingPart, ToolCallPart


def write_input(messages: Sequence[Message], reader: Reader, prefix: Prefix) -> None:
    ids = CallIds(r"[a-zA-Z0-9_-]{1,64}")
    newest = newest_user_index(messages)
    for index, message in enumerate(messages):
        if message.role == "user":
            content = [_user_part(part) for part in reader.user_parts(message, index == newest)]
            items: list[Json] = [{"role": "user", "content": content}] if content else []
        elif message.role == "tool":
            items = [
                {"type": "function_call_output", "call_id": ids.of_result(result), "output": result_text(result)}
                for result in results_of(message)
            ]
        else:
            items = _assistant_items(message, ids, message.model == reader.id, prefix.admits_thinking_of(message))
        for item in items:
            prefix.append(item)


def _user_part(part: TextPart | AttachmentPart) -> Json:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": part.name or "attachment.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def _assistant_items(message: Message, ids: CallIds, own: bool, thinking_holds: bool) -> list[Json]:
    items: list[Json] = []
    for part in message.parts:
        if isinstance(part, TextPart) and part.text.strip():
            phase = (part.extra or {}).get("phase") if own else None
            items.append({"role": "assistant", "content": part.text} | ({"phase": phase} if phase else {}))
        elif isinstance(part, ToolCallPart):
            call = {"call_id": ids.of_call(part), "name": wire_name(part), "arguments": arguments_json(part)}
            items.append({"type": "function_call", **call})
        elif isinstance(part, ThinkingPart) and thinking_holds and part.signature and part.extra:
            items.append({"type": "reasoning", **part.extra, "encrypted_content": part.signature})
        elif isinstance(part, RawPart) and thinking_holds:
            items.append(part.block)
    while items and items[-1].get("type") == "reasoning":  # The API refuses reasoning that led to nothing.
        items.pop()
    return items
