"""Which of a history's files a request holds."""

from collections.abc import Collection, Iterable, Sequence

from turnlog.domain.content import AttachmentPart, Message, TextPart
from turnlog.domain.errors import FileKind


def files_in(messages: Iterable[Message]) -> list[AttachmentPart]:
    return [part for message in messages for part in message.parts if type(part) is AttachmentPart]


def named_only(file: AttachmentPart) -> TextPart:
    return TextPart(text=f"[Attachment not shown: {file.name or file.media_type}]")


def without_files(message: Message, attachment_ids: Collection[str]) -> Message:
    """The message with these files' names in their place."""
    parts = (
        named_only(part) if isinstance(part, AttachmentPart) and part.attachment_id in attachment_ids else part
        for part in message.parts
    )
    return message.model_copy(update={"parts": tuple(parts)})


def next_to_go(files: Sequence[AttachmentPart], kind: FileKind) -> list[str]:
    """The ids of the older half of the files of this kind, or of all kinds once it has none.

    A provider seldom says which file is at fault. Halving finds it in a few requests, and makes enough room that the
    start of the request, which the prompt cache needs, stays the same for many turns.
    """
    suspects = [file for file in files if kind in file.media_type] or files
    newest_first = list(dict.fromkeys(file.attachment_id for file in reversed(suspects)))
    return newest_first[len(newest_first) // 2 :][::-1]
