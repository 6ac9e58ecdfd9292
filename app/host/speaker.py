"""Plays clips in order, and makes the next while one plays."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from turnlog.adapters.speech.port import Player, SpeechError, SpeechTimeoutError, Synthesizer
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.speech.markdown import SpokenText
from turnlog.domain.speech.segmenter import LONGEST_SEGMENT, SentenceSegmenter
from turnlog.domain.text import scrub

SLOWEST, FASTEST = 0.7, 2.0


def check_speed(speed: float) -> None:
    if not isinstance(speed, int | float) or not SLOWEST <= speed <= FASTEST:
        raise InvalidInputError(f"The speed must be from {SLOWEST} to {FASTEST}, not {speed!r}.")


@dataclass(eq=False)
class _Clip:
    text: str
    voice: str | None
    speed: float
    over: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once it was played, failed or was dropped."""


class Speaker:
    """Speaks in the background. The engine's errors are never raised: each kind goes to `report` once."""

    def __init__(self, synthesizer: Synthesizer, player: Player, report: Callable[[str], None]) -> None:
        self._synthesizer = synthesizer
        self._player = player
        self._report = report
        self._reported: set[str] = set()
        self._spoken = SpokenText()
        self._waiting: deque[_Clip] = deque()
        self._preparing: asyncio.Task[None] | None = None
        self._playing: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def warm_up(self, voice: str | None) -> None:
        self._keep(asyncio.create_task(self._warm_up(voice)))

    def speak(self, text: str, voice: str | None, speed: float) -> list[asyncio.Event]:
        """Queue a text. Returns an event for each clip, which is set when the clip is over."""
        check_speed(speed)
        clips = [_Clip(words, voice, speed) for piece in _pieces(scrub(text)) if (words := self._spoken.of(piece))]
        self._waiting.extend(clips)
        if clips and (self._preparing is None or self._preparing.done()):
            self._preparing = self._keep(asyncio.create_task(self._work()))
        return [clip.over for clip in clips]

    def start_text(self) -> None:
        """What comes next is a new text, even if the last one broke off inside a code block."""
        self._spoken = SpokenText()

    def cancel_queued(self) -> None:
        """Drop every clip that has not started, and release those who wait for it."""
        self.start_text()
        self._drop_waiting()
        if self._preparing:
            self._preparing.cancel()
            self._preparing = None

    def silence(self) -> None:
        """Drop the queued clips, and stop the one that is playing."""
        self.cancel_queued()
        if self._playing:
            self._playing.cancel()

    async def drain(self) -> None:
        while busy := [task for task in (self._preparing, self._playing) if task and not task.done()]:
            await asyncio.wait(busy)

    async def aclose(self) -> None:
        self.silence()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _work(self) -> None:
        while self._waiting:
            clip = self._waiting[0]
            try:
                wav = await self._synthesizer.synthesize(clip.text, clip.voice, clip.speed)
            except Exception as error:
                self._failed(error)
                self._waiting.popleft().over.set()
                if isinstance(error, SpeechTimeoutError):
                    self._drop_waiting()
                continue
            if self._playing:
                await asyncio.wait([self._playing])
            self._playing = self._keep(asyncio.create_task(self._play(clip, wav)))
            # Let `_play` start. It removes the clip from the queue only then, so that a cancel before that drops it.
            await asyncio.sleep(0)

    async def _play(self, clip: _Clip, wav: bytes) -> None:
        if clip.over.is_set():
            return
        self._waiting.popleft()
        try:
            await self._player.play(wav)
        except Exception as error:
            self._failed(error)
        finally:
            clip.over.set()

    async def _warm_up(self, voice: str | None) -> None:
        try:
            await self._synthesizer.warm_up(voice)
        except Exception as error:
            self._failed(error)

    def _drop_waiting(self) -> None:
        while self._waiting:
            self._waiting.popleft().over.set()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, SpeechError):
            error = SpeechError(f"{type(error).__name__}: {error}", kind=type(error).__name__)
        if error.kind not in self._reported:
            self._reported.add(error.kind)
            self._report(f"Speech failed: {error}")

    def _keep(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _pieces(text: str) -> list[str]:
    if len(text) <= LONGEST_SEGMENT:
        return [text]
    segmenter = SentenceSegmenter()
    return segmenter.feed(text) + segmenter.flush()
