"""Images and PDFs that come with a message."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.config import Config
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import AttachmentPart, Message, Part
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError
from turnlog.domain.events.attachment import AttachmentStoredEvent
from turnlog.domain.events.base import reference
from turnlog.domain.files import files_in
from turnlog.domain.owner import Owner, Principal, may_see
from turnlog.domain.right_of_way import give_way, in_slices

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@dataclass(frozen=True)
class Attachment:
    """A PNG, JPEG, GIF, WebP or PDF file to send with a message.

    Args:
        data: The file's bytes.
        media_type: Not used. The content decides the type, since providers refuse a wrong label.
        name: A name to show.
    """

    data: bytes = field(repr=False)
    media_type: str | None = None
    name: str | None = None

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        """Read a file.

        Args:
            path: The file. Its last part becomes the attachment's name.

        Returns:
            The attachment. Its type and size are checked when it is sent.

        Raises:
            OSError: The file can't be read.
        """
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


class Attachments:
    def __init__(self, store: EventStore) -> None:
        self._store = store

    async def stage(
        self, owner: Owner, files: Sequence[Attachment]
    ) -> tuple[tuple[AttachmentPart, ...], list[Aggregate]]:
        """References for a message, and an aggregate to save for each file that this owner has not sent before."""
        return await self._store.admin.read(lambda rows: _stage(rows, owner, files))

    async def load(self, principal: Principal, attachment_id: str) -> AttachmentStoredEvent:
        stored = await self._store.event_at(reference(attachment_id, 1)) if attachment_id.isascii() else None
        if isinstance(stored, AttachmentStoredEvent) and may_see(principal, Owner(stored.tenant_id, stored.user_id)):
            return stored
        raise NotFoundError(f"No attachment {attachment_id!r}.")

    async def with_data(self, messages: list[Message], loaded: dict[str, str]) -> list[Message]:
        """Fill in each attachment's data, and leave out an erased one. `loaded` keeps the data by id."""
        if not files_in(messages):
            return messages
        return await self._store.admin.read(lambda rows: [_with_data(rows, message, loaded) for message in messages])


def _with_data(rows: Rows, message: Message, loaded: dict[str, str]) -> Message:
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, AttachmentPart):
            if part.attachment_id not in loaded:
                stored = rows.event_at(reference(part.attachment_id, 1))
                if not isinstance(stored, AttachmentStoredEvent):
                    continue
                loaded[part.attachment_id] = stored.data
                give_way(len(stored.data))
            part = part.model_copy(update={"data": loaded[part.attachment_id]})
        parts.append(part)
    return message.model_copy(update={"parts": tuple(parts)})


def _stage(rows: Rows, owner: Owner, files: Sequence[Attachment]) -> tuple[tuple[AttachmentPart, ...], list[Aggregate]]:
    parts: list[AttachmentPart] = []
    new: dict[str, Aggregate] = {}
    for file in files:
        sha256, media_type = hashlib.sha256(file.data).hexdigest(), _media_type(file)
        attachment_id = new[sha256].id if sha256 in new else rows.find("attachment", owner, sha256)
        if attachment_id is None:
            stored = new[sha256] = Aggregate(attachment_id := new_id("at"))  # One event is its whole life.
            data = "".join(base64.b64encode(piece).decode() for piece in in_slices(file.data))
            stored.emit(AttachmentStoredEvent(**owner._asdict(), sha256=sha256, media_type=media_type, data=data))
        name = file.name[:255] if file.name else None
        parts.append(AttachmentPart(attachment_id=attachment_id, media_type=media_type, name=name, size=len(file.data)))
    return tuple(parts), list(new.values())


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
