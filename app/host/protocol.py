"""All that a policy sees."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable

from turnlog.domain.errors import TurnlogError

Tier = Literal["fast", "deep"]


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class SendError(TurnlogError):
    """A send gave no whole answer. `content` is what there was of it."""

    code = "send_failed"

    def __init__(self, message: str, content: str = "") -> None:
        super().__init__(message)
        self.content = content


class SendCancelledError(SendError):
    """The user stopped the answer."""

    code = "send_cancelled"


@runtime_checkable
class Host(Protocol):
    """A policy is a file with `async def handle(host: Host, line: str)`, which is called for each line of input.

    Only `send`, `send_stream` and `speak_sync` are awaited. Changes to the history show at once in `context()`,
    and are in the log before the next send starts and before the next line is read.
    """

    @property
    def state(self) -> dict[str, Any]:
        """The policy's own notes, which outlive a reload. It starts with the chosen `voice` and `speed`."""

    @property
    def can_speak(self) -> bool:
        """With speech off, `speak` and `speak_sync` do nothing."""

    async def send(self, context: Sequence[Mapping[str, Any]], tier: Tier = "fast") -> tuple[str, str]:
        """Give `(content, reasoning)`, or raise `SendError`. The turn is billed and replayable, but is not history."""

    async def send_stream(
        self, context: Sequence[Mapping[str, Any]], tier: Tier = "fast", on_segment: Callable[[str], Any] | None = None
    ) -> tuple[str, str]:
        """Like `send`, but show the answer as it comes, and pass each of its sentences to `on_segment`."""

    def system_prompt(self) -> str:
        """Its file is read again only when the file's mtime changes."""

    def remember(self, role: Literal["user", "assistant"], content: str) -> None:
        """Add a message to the history."""

    def context(self) -> list[Message]:
        """The system prompt, then the conversation's ordinary turns and remembered messages."""

    def forget(self) -> None:
        """Drop the newest remembered message or ordinary turn from the history. Replay still shows it."""

    def last_answer(self) -> str:
        """The newest assistant message in the history, or an empty string."""

    def clear(self) -> None:
        """Empty the history. Replay still shows it."""

    def compact(self, summary: str) -> None:
        """Put a summary in place of the history, in one step."""

    def show(self, text: str) -> None:
        """Print a text, with its control characters made harmless."""

    def speak(self, text: str, voice: str | None = None, speed: float = 1.0) -> None:
        """Queue a text to be spoken, without its Markdown and code blocks. The speed is from 0.7 to 2.0."""

    async def speak_sync(self, text: str, voice: str | None = None, speed: float = 1.0) -> None:
        """Like `speak`, but wait until the text was spoken, failed or was cancelled."""

    def cancel_queued(self) -> None:
        """Drop the clips that have not started. The one that is playing finishes."""
