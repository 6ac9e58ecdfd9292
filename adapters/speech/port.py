"""What the host needs in order to speak."""

from typing import Protocol

from turnlog.domain.errors import TurnlogError


class SpeechError(TurnlogError):
    """A clip could not be made or played. Failures of one `kind` are reported once."""

    code = "speech_error"

    def __init__(self, message: str, *, kind: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind or message


class SpeechTimeoutError(SpeechError):
    """The engine is stuck, so the clips queued after this one would time out too."""


class Synthesizer(Protocol):
    async def warm_up(self, voice: str | None) -> None:
        """Do the slow part of a first clip ahead of time."""

    async def synthesize(self, text: str, voice: str | None, speed: float) -> bytes:
        """Give a WAV file. No voice means the engine's usual one."""


class Player(Protocol):
    async def play(self, wav: bytes) -> None:
        """Return when the clip is over. Cancelling stops it."""
