"""What the AG-UI and AI SDK routes share."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.front_ends.runs import Encoder, Run, follow
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.chat import MentionBody
from turnlog.adapters.http.wire import TurnChoices
from turnlog.commands.attachments import Attachment
from turnlog.commands.find_answer import Answer, keyed
from turnlog.commands.send_message import Submission
from turnlog.domain.options import OnBusy

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class Choices(TurnChoices):
    site_id: str | None = None
    mentions: list[MentionBody] | None = Field(None, fail_fast=True)
    metadata: dict[str, Any] | None = None
    on_busy: OnBusy = Field(
        "interrupt", description="These clients read one answer at a time, so a new message means they gave it up."
    )

    def submission(self, stream_id: str, message_id: str, text: str, files: Sequence[Attachment]) -> Submission:
        return Submission(
            text=text,
            attachments=files,
            stream_id=stream_id,
            message_id=message_id,
            site_id=self.site_id or None,
            mentions=[dict(mention) for mention in self.mentions or ()],
            metadata=self.metadata,
            on_busy=self.on_busy,
            options=self.options(),
        )


def checked(model: type[M], value: Any, *path: str | int) -> M:
    """For a part of the body that is read only in some requests."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *path, *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None


async def answer(gateway: Gateway, caller: Caller, submission: Submission, earlier: Answer | None) -> Run:
    """Start a turn for a new message, or in the place of the `earlier` answer and all that followed it."""
    started = await gateway.submit(caller, keyed(submission, earlier), earlier.operation_id if earlier else None)
    return Run(started.operation_id)


async def frames(
    gateway: Gateway, caller: Caller, run: Run, encoder: Encoder[T], as_json: Callable[[T], Any], last: bytes = b""
) -> AsyncGenerator[bytes, None]:
    show = partial(gateway.shown, caller)
    async with aclosing(follow(gateway.use_cases.turns, caller.owner, run, encoder, show)) as batches:
        async for batch in batches:
            yield b"".join(frame(as_json(item)) for item in batch)
    yield last
