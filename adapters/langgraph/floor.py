"""One speaker at a time, for models that stream at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import TextDeltaEvent


@dataclass
class _Speech:
    held: list[Event] = field(default_factory=list)
    ended: bool = False


class Floor:
    """The first speaker streams. The others' deltas are held until those before them have ended."""

    def __init__(self, gap: str) -> None:
        self._gap = gap
        self._queue: dict[str, _Speech] = {}
        self._shown: dict[str, list[str]] = {}
        """Each speaker's text since the last tool call, which is as far back as `attempt_superseded` reaches."""
        self._last: str | None = None

    @property
    def midway(self) -> str | None:
        """The speaker whose text has begun to show, and has not ended."""
        return next((speaker for speaker in self._queue if speaker in self._shown), None)

    def say(self, speaker: str, delta: Event) -> Iterator[Event]:
        self._queue.setdefault(speaker, _Speech()).held.append(delta)
        return self._release()

    def end(self, speaker: str) -> Iterator[Event]:
        if speaker in self._queue:
            self._queue[speaker].ended = True
        return self._release()

    def end_all(self) -> Iterator[Event]:
        for speech in self._queue.values():
            speech.ended = True
        return self._release()

    def drop(self, speaker: str) -> Iterator[Event]:
        """Forget a speaker that failed, so that `again` leaves its text out."""
        self._queue.pop(speaker, None)
        self._shown.pop(speaker, None)
        return self._release()

    def take_back(self, speaker: str) -> None:
        """Hold all of a speaker's text again. `attempt_superseded` must void what was shown of it."""
        self._queue[speaker].held.insert(0, TextDeltaEvent(text="".join(self._shown.pop(speaker))))

    def again(self) -> Iterator[Event]:
        """The text that still stands, for after an `attempt_superseded`."""
        self._last = next(reversed(self._shown), None)
        if self._shown:
            yield TextDeltaEvent(text="\n\n".join("".join(pieces) for pieces in self._shown.values()))

    def after_tool_call(self) -> Iterator[Event]:
        self._shown, self._last = {}, None
        return self._release()

    def _release(self) -> Iterator[Event]:
        while self._queue:
            speaker, speech = next(iter(self._queue.items()))
            held, speech.held = speech.held, []
            for delta in held:
                yield self._show(speaker, delta) if isinstance(delta, TextDeltaEvent) else delta
            if not speech.ended:
                return
            del self._queue[speaker]

    def _show(self, speaker: str, delta: TextDeltaEvent) -> Event:
        self._shown.setdefault(speaker, []).append(delta.text)
        follows_another, self._last = self._last not in (None, speaker), speaker
        return TextDeltaEvent(text=self._gap + delta.text) if follows_another else delta
