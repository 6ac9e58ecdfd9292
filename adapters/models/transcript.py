"""What every wire format needs in order to send a history that may have been written by other models."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from turnlog.adapters.models.roles import alternating, calls_as_text
from turnlog.domain.content import AttachmentPart, Message, Outcome, Part, TextPart, ToolCallPart, ToolResultPart
from turnlog.domain.errors import RequestRejectedError
from turnlog.domain.files import files_in, named_only
from turnlog.domain.text import canonical_json, canonical_pieces, nests_deeper_than, scrub

Json = dict[str, Any]

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
CUT_OFF = "The arguments were cut off before they were complete, so the tool was not run."
SHORT_ID = r"[a-zA-Z0-9]{9}"
"""The one shape of a call's id that every vendor takes."""
_DEEPEST_ARGUMENTS = 64


class Quirk(StrEnum):
    """What some servers demand of a history. A model's name may not tell, so most are also learned from a refusal."""

    ALTERNATING_ROLES = "alternating_roles"
    SHORT_CALL_IDS = "short_call_ids"
    REASONING_WITH_CALLS = "reasoning_with_calls"
    CALLS_AS_TEXT = "calls_as_text"
    SYSTEM_AS_USER = "system_as_user"


@dataclass(frozen=True)
class Recipient:
    """The model that a history is being written out for."""

    id: str
    media_types: Collection[str]
    refused: Container[str]
    """The bindings of thinking that the provider has rejected."""
    base_model: str = ""
    """The maker's name for the model, where its server calls it something else."""
    pdf_as_image: bool = False
    """Gemini's endpoint takes a PDF only as an `image_url`."""
    quirks: Container[str] = ()
    """Those that such a model usually has, and those that its server has asked for."""

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.base_model or self.id, re.IGNORECASE))


class Prefix:
    """A request's items so far, and their running digest, the binding.

    A provider accepts signed thinking back only after exactly the items that it first followed, so each reply is stored
    with the binding of its request.
    """

    def __init__(self, recipient: Recipient, *preamble: object) -> None:
        self.items: list[Json] = []
        self.notices: list[str] = []
        """A sentence for each thing of the history that could not be sent as it was."""
        self.recipient = recipient
        self._has_files = False
        self._digest = hashlib.sha256(canonical_json([recipient.id, *preamble]).encode())

    def sendable(self, messages: Sequence[Message]) -> list[Message]:
        """The messages to write. Each of the user's has some text or attachment, and no other kind of part."""
        newest, self._has_files = newest_user_index(messages), bool(files_in(messages))
        shown = (
            self._shown(message, index == newest) if message.role == "user" else message
            for index, message in enumerate(messages)
        )
        kept = [message for message in shown if message.parts]
        if Quirk.CALLS_AS_TEXT in self.recipient.quirks and any(message.tool_calls for message in kept):
            self._note(f"{self.recipient.id} takes no tool calls in a history, so they were sent as text.")
            kept = list(calls_as_text(kept))
        return alternating(kept) if Quirk.ALTERNATING_ROLES in self.recipient.quirks else kept

    def append(self, item: Json) -> None:
        self.items.append(item)
        for piece in canonical_pieces(item) if self._has_files else [canonical_json(item).encode()]:
            self._digest.update(piece)

    @property
    def binding(self) -> str:
        return self._digest.hexdigest()[:32]

    def admits_thinking_of(self, message: Message) -> bool:
        return message.binding == self.binding and self.binding not in self.recipient.refused

    def _shown(self, message: Message, newest: bool) -> Message:
        """An attachment that the model can't take raises in the newest message, and is only named in older ones."""
        model, media_types = self.recipient.id, self.recipient.media_types
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, TextPart) and part.text.strip():
                parts.append(part)
            elif isinstance(part, AttachmentPart):
                taken = part.media_type in media_types
                if newest and not taken:
                    takes = ", ".join(sorted(media_types)) or "text only"
                    raise RequestRejectedError(
                        f"{model} can't take an attachment of {part.media_type}: it takes {takes}."
                    )
                if not taken:
                    self._note(f"{model} does not take {part.media_type}, so it was told only the names of such files.")
                parts.append(part if taken and part.data else named_only(part))
        if newest and not parts:  # Without it the request would end in an answer, which the model would continue.
            parts.append(TextPart(text="(A message that can't be shown.)"))
        return message if tuple(parts) == message.parts else Message(role="user", parts=tuple(parts))

    def _note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)


class CallIds:
    """Gives each tool call an id that the provider takes and that no earlier call has, the same in every request."""

    def __init__(self, allowed: str) -> None:
        self._allowed = re.compile(allowed)
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def of_call(self, call: ToolCallPart, *, own: bool = False) -> str:
        """The id to send. `own` means that the recipient made the id itself, so its format is not checked."""
        wire_id = call.id
        if wire_id in self._taken or not (own or self._allowed.fullmatch(wire_id)):
            wire_id = hashlib.sha256(scrub(f"{len(self._taken)}:{call.id}").encode()).hexdigest()[:9]
        self._taken.add(wire_id)
        self._latest[call.id] = wire_id
        return wire_id

    def results(self, message: Message) -> Iterator[tuple[str, str, Outcome]]:
        """For each tool result in a message: the id that its call was sent under, its text and its outcome."""
        for part in message.parts:
            if isinstance(part, ToolResultPart):
                text = part.result if part.result.strip() else "(no output)"  # Providers refuse blank content.
                yield self._latest.get(part.tool_call_id, part.tool_call_id), text, part.outcome


def newest_user_index(messages: Sequence[Message]) -> int:
    return next((index for index in reversed(range(len(messages))) if messages[index].role == "user"), -1)


def user_parts(message: Message) -> list[TextPart | AttachmentPart]:
    return [part for part in message.parts if isinstance(part, TextPart | AttachmentPart)]


def wire_name(call: ToolCallPart) -> str:
    """The tool's name, made legal: a model may invent a name that no provider accepts in a history."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed"


def function_call(call: ToolCallPart) -> Json:
    """A call's name and arguments, as both OpenAI endpoints take them."""
    return {"name": wire_name(call), "arguments": json.dumps(call.arguments, ensure_ascii=False, separators=(",", ":"))}


def data_url(attachment: AttachmentPart) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def tool_call(call_id: str, name: str, arguments: str, *, cut: bool, extra: Json | None = None) -> ToolCallPart:
    """Parse streamed arguments. `cut` says that the reply ended while they may still have been coming."""
    parsed, error = _parse_arguments(arguments, cut)
    return ToolCallPart(id=call_id, name=name, arguments=parsed, error=error, extra=extra or None)


def _parse_arguments(text: str, cut: bool) -> tuple[Json, str | None]:
    if text.strip() in ("", "null"):
        return {}, CUT_OFF if cut else None
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return {}, CUT_OFF if cut else "The arguments were cut off or are not valid JSON, so the tool was not run."
    if not isinstance(value, dict):
        return {}, "The arguments are not a JSON object, so the tool was not run."
    if nests_deeper_than(value, _DEEPEST_ARGUMENTS):
        return {}, f"The arguments nest more than {_DEEPEST_ARGUMENTS} deep, so the tool was not run."
    return value, None


def _finite(number: str) -> float:
    value = float(number)
    if not math.isfinite(value):
        raise ValueError(number)
    return value


def count(value: object) -> int:
    """A token count as a provider gave it, which may be null or nonsense."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**38 else 0
