"""A transcript as the `messages` of a Chat Completions request."""

import re
from collections.abc import Sequence

from turnlog.adapters.models.transcript import PDF, CallIds, Json, Prefix, data_url, function_call, newest_user_index
from turnlog.domain.content import AttachmentPart, Message, TextPart, ThinkingPart

_MISTRAL = re.compile(r"(mi[sx]|magis|minis|codes|devs|pix)tral")


def write_messages(messages: Sequence[Message], prefix: Prefix) -> None:
    ids = CallIds(r"[a-zA-Z0-9]{9}" if _MISTRAL.search(prefix.recipient.id.lower()) else r"[a-zA-Z0-9_-]{1,40}")
    newest = newest_user_index(messages)
    for index, message in enumerate(messages):
        if message.role == "user":
            if parts := prefix.recipient.user_parts(message, index == newest):
                prefix.append({"role": "user", "content": _user_content(parts)})
        elif message.role == "tool":
            for call_id, text, _ in ids.results(message):
                prefix.append({"role": "tool", "tool_call_id": call_id, "content": text})
        elif message.text.strip() or message.tool_calls:
            prefix.append(_assistant_message(message, ids, prefix))


def _user_content(parts: Sequence[TextPart | AttachmentPart]) -> str | list[Json]:
    texts = [part.text for part in parts if isinstance(part, TextPart)]
    # A plain string is the one form that every server takes.
    return "\n\n".join(texts) if len(texts) == len(parts) else [_user_part(part) for part in parts]


def _user_part(part: TextPart | AttachmentPart) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": part.name or "attachment.pdf", "file_data": data_url(part)}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _assistant_message(message: Message, ids: CallIds, prefix: Prefix) -> Json:
    own = message.model == prefix.recipient.id
    item: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
    if message.tool_calls:
        item["tool_calls"] = [
            {"id": ids.of_call(call, own=own), "type": "function", "function": function_call(call)}
            | (call.extra if own and call.extra else {})
            for call in message.tool_calls
        ]
        if "deepseek" in prefix.recipient.id.lower() and not own:
            item["reasoning_content"] = ""  # DeepSeek refuses any tool call without this field.
    for part in message.parts:
        if own and isinstance(part, ThinkingPart) and part.extra:
            if message.tool_calls and part.extra.get("field") == "reasoning_content":
                item["reasoning_content"] = part.text
            if part.extra.get("reasoning_details") and prefix.admits_thinking_of(message):
                item["reasoning_details"] = part.extra["reasoning_details"]
    return item
