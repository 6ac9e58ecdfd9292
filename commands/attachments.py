"""Images and PDFs that come with a message."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import Log
from turnlog.domain.content import AttachmentPart, Message
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError
from turnlog.domain.events.attachment import AttachmentStoredEvent
from turnlog.domain.events.base import Recorded
from turnlog.domain.owner import Owner
from turnlog.domain.text import scrub

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@dataclass(frozen=True)
class Attachment:
    """A PNG, JPEG, GIF, WebP or PDF file. Its content decides its type, since providers refuse a wrong label."""

    data: bytes = field(repr=False)
    media_type: str | None = None
    name: str | None = None

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        return cls(Path(path).read_bytes(), name=Path(path).name)


def check_attachments(attachments: Sequence[Attachment], config: Config) -> None:
    if len(attachments) > config.max_attachments:
        raise LimitError(f"A message takes at most {config.max_attachments} attachments (max_attachments).")
    for attachment in attachments:
        if not isinstance(attachment, Attachment) or not isinstance(attachment.data, bytes):
            raise InvalidInputError("An attachment is Attachment(data) with bytes, or Attachment.from_path(path).")
        if len(attachment.data) > config.max_attachment_bytes:
            raise LimitError(
                f"An attachment has {len(attachment.data):,} bytes, "
                f"and the limit is {config.max_attachment_bytes:,} (max_attachment_bytes)."
            )
        _media_type(attachment)


def stage_attachments(
    log: Log, owner: Owner, attachments: Sequence[Attachment]
) -> tuple[tuple[AttachmentPart, ...], list[Recorded]]:
    """References for a message, and the events that store the files which this owner has not sent before. Blocks."""
    parts: list[AttachmentPart] = []
    new: dict[str, Recorded] = {}
    for attachment in attachments:
        sha256, media_type = hashlib.sha256(attachment.data).hexdigest(), _media_type(attachment)
        attachment_id = log.store.find("attachment", owner, sha256)
        if attachment_id is None:
            data = base64.b64encode(attachment.data).decode()
            stored = AttachmentStoredEvent(**owner._asdict(), sha256=sha256, media_type=media_type, data=data)
            attachment_id = new.setdefault(sha256, Recorded(new_id("at"), 1, now(), stored)).originator_id
        name = scrub(attachment.name)[:255] if attachment.name else None
        parts.append(
            AttachmentPart(attachment_id=attachment_id, media_type=media_type, name=name, size=len(attachment.data))
        )
    return tuple(parts), list(new.values())


async def load_attachment(log: Log, owner: Owner | None, attachment_id: str) -> AttachmentStoredEvent:
    """Another owner's is an unknown one; an operator passes None."""
    stored = await log.call(log.event_at, f"{attachment_id}@1") if attachment_id.isascii() else None
    if isinstance(stored, AttachmentStoredEvent) and owner in (None, (stored.tenant_id, stored.user_id)):
        return stored
    raise NotFoundError(f"No attachment {attachment_id!r}.")


async def with_data(log: Log, messages: list[Message], loaded: dict[str, str]) -> list[Message]:
    """The messages with each attachment's data filled in. `loaded` keeps the data by id. An erased one is left out."""
    for index, message in enumerate(messages):
        if message.role == "user" and any(part.type == "attachment" for part in message.parts):
            parts = []
            for part in message.parts:
                if part.type == "attachment":
                    try:
                        if part.attachment_id not in loaded:
                            loaded[part.attachment_id] = (await load_attachment(log, None, part.attachment_id)).data
                    except NotFoundError:
                        continue
                    part = part.model_copy(update={"data": loaded[part.attachment_id]})
                parts.append(part)
            messages[index] = message.model_copy(update={"parts": tuple(parts)})
    return messages


def _media_type(attachment: Attachment) -> str:
    data = attachment.data
    for signature, media_type in _SIGNATURES.items():
        if data.startswith(signature):
            return media_type
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    if b"%PDF-" in data[:1024]:
        return "application/pdf"
    what = f"The attachment {attachment.name[:100]!r}" if attachment.name else "An attachment"
    raise InvalidInputError(f"{what} is not a PNG, JPEG, GIF, WebP or PDF file.")
