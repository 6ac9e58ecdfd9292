"""Turns a policy's context into a detached turn, and collects the answer's reasoning and sentences."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.send_message import Submission
from turnlog.domain.content import text_message
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event
from turnlog.domain.speech.segmenter import SentenceSegmenter
from turnlog.domain.text import scrub


def detached(context: Sequence[Mapping[str, Any]], model: str | Model | None, stream_id: str) -> Submission:
    if not isinstance(context, Sequence) or not all(map(_is_message, context)):
        raise InvalidInputError('A context is a list of {"role": "system", "user" or "assistant", "content": text}.')
    said = [(message["role"], scrub(message["content"])) for message in context if message["content"].strip()]
    system = "\n\n".join(text for role, text in said if role == "system")
    messages = [text_message(role, text) for role, text in said if role != "system"]
    if not messages:
        raise InvalidInputError("The context has no message to answer.")
    return Submission(text=messages[-1].text, stream_id=stream_id, detached=DetachedContext(system, messages, model))


def _is_message(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and message.get("role") in ("system", "user", "assistant")
        and isinstance(message.get("content"), str)
    )


class Listener:
    def __init__(self, on_segment: Callable[[str], Any] | None) -> None:
        self._on_segment = on_segment
        self._segmenter = SentenceSegmenter()
        self._thoughts: list[str] = []
        self._thoughts_kept = 0
        self.muted = False
        """Set as soon as the user stops the answer, so that what is still on its way is not spoken."""

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts)

    async def take(self, event: Event) -> None:
        match event:
            case events.TextDeltaEvent():
                await self._pass_on(self._segmenter.feed(event.text))
            case events.ThinkingDeltaEvent():
                self._thoughts.append(event.text)
            case events.AttemptSupersededEvent():
                self._segmenter.flush()
                del self._thoughts[self._thoughts_kept :]
            case events.ToolCallStartEvent() | events.ApprovalRequestedEvent():
                self._thoughts_kept = len(self._thoughts)
                await self._pass_on(self._segmenter.flush())
            case events.MessageEndEvent(status="completed"):
                await self._pass_on(self._segmenter.flush())

    async def _pass_on(self, segments: list[str]) -> None:
        for segment in segments:
            if self._on_segment and not self.muted and inspect.isawaitable(result := self._on_segment(segment)):
                await result
