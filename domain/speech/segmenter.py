"""Cuts a streamed text into sentences."""

import unicodedata

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.speech.abbreviations import Ending, full_stop_after
from turnlog.domain.text import utf8_size

LONGEST_SEGMENT = 300

_SPACED_STOPS = ".!?…‼⁇⁈⁉।॥؟۔።։။។"
_WIDE_STOPS = "。｡！？．"
_STOPS = _SPACED_STOPS + _WIDE_STOPS
_OPENERS = "「『（【《〈“("
_PAIRED_CLOSERS = "」』）】》〉”)"
_QUOTE_CLOSERS = _PAIRED_CLOSERS + "\"'’»]"
_CLOSERS = _QUOTE_CLOSERS + "*_~`"
_WIDE_PAUSES = "，、；："
_NO_BREAK_SPACES = "\u00a0\u202f"


class SentenceSegmenter:
    """Cuts a streamed text at the ends of sentences and lines, such as for speech.

    Joined together, the segments equal the text. They don't depend on how it is cut into chunks, because each decision
    looks only at one character and those before it.

    Args:
        min_bytes: A shorter sentence is joined to the next. It counts UTF-8 bytes, so that denser scripts need fewer
            characters.
        max_chars: A longer sentence is cut, at a pause or between words if possible.

    Raises:
        InvalidInputError: `max_chars` is below 1, or `min_bytes` is not from 0 to `max_chars`.
    """

    def __init__(self, *, min_bytes: int = 30, max_chars: int = LONGEST_SEGMENT) -> None:
        if not 0 <= min_bytes <= max_chars or max_chars < 1:
            raise InvalidInputError(f"min_bytes ({min_bytes}) must be from 0 to max_chars ({max_chars}, at least 1).")
        self._min_bytes = min_bytes
        self._max_chars = max_chars
        self._text = ""
        self._undecided = False
        """The text ends in what may be a sentence's end, and white space. The next word decides."""
        self._open_quotes = 0
        self._ready: list[str] = []

    def feed(self, text: str) -> list[str]:
        """Take the next chunk of the text.

        Args:
            text: The chunk.

        Returns:
            The segments that it completes, which may be none.
        """
        for char in text:
            self._take(char)
        ready, self._ready = self._ready, []
        return ready

    def flush(self) -> list[str]:
        """End the text, and get ready for a new one.

        Returns:
            What is left as one segment, or an empty list.
        """
        rest, self._text = self._text, ""
        self._undecided, self._open_quotes = False, 0
        return [rest] if rest else []

    def _take(self, char: str) -> None:
        if self._starts_sentence(char):
            self._cut_if_enough()
        if len(self._text) >= self._max_chars:
            self._cut(self._best_break(char))
        before, self._text = self._text, self._text + char
        if char in _OPENERS:
            self._open_quotes += 1
        elif char in _PAIRED_CLOSERS:
            self._open_quotes = max(self._open_quotes - 1, 0)
        elif char == "\n":
            self._open_quotes = 0
            if _ending(before.removesuffix("\r"), unpunctuated=Ending.YES) is not Ending.NO:
                self._cut_if_enough()
        elif char == "。" and not self._open_quotes:
            self._cut_if_enough()
        elif _is_gap(char) and char != "\r" and not self._undecided:
            ending = _ending(before, unpunctuated=Ending.NO)
            self._undecided = ending is Ending.MAYBE
            if ending is Ending.YES:
                self._cut_if_enough()

    def _starts_sentence(self, char: str) -> bool:
        if char.isspace():
            return False
        if self._undecided:
            self._undecided = False
            return not (char.islower() or char.isdigit() or char in "($€£&.")
        if char in _STOPS or char in _CLOSERS or char in _WIDE_PAUSES:
            return False
        # Chinese and Japanese put no space between sentences.
        body = self._text.rstrip(_CLOSERS)
        if body.endswith("．"):
            return not (char.isdigit() and body[-2:-1].isdigit())
        if body.endswith(("!", "?")):
            return _is_wide(char) and _is_wide(body.rstrip("!?")[-1:] or " ") and "://" not in body
        return body.endswith(tuple(_WIDE_STOPS))

    def _best_break(self, following: str) -> int:
        """Where to cut a text that has reached the limit: at a pause, else between words, else between characters."""
        text = self._text
        gaps = [
            end
            for end in range(len(text), 0, -1)
            if text[end - 1] in _WIDE_PAUSES or (_is_gap(text[end - 1]) and not _ends_in_abbreviation(text[: end - 1]))
        ]
        for end in gaps:
            if end > len(text) // 2 and text[:end].rstrip().endswith(tuple(",;:—" + _WIDE_PAUSES)):
                return end
        if gaps and text[: gaps[0]].strip():
            return gaps[0]
        whole = text + following
        return next((end for end in range(len(text), 0, -1) if not _is_joined(whole[end - 1], whole[end])), len(text))

    def _cut_if_enough(self) -> None:
        if self._text.strip() and utf8_size(self._text.strip()) >= self._min_bytes:
            self._cut(len(self._text))

    def _cut(self, end: int) -> None:
        self._ready.append(self._text[:end])
        self._text = self._text[end:]
        self._undecided = False


def _ending(text: str, *, unpunctuated: Ending) -> Ending:
    """Whether a sentence ends with this text, given that white space follows."""
    punctuated = text.rstrip(_CLOSERS)
    body = punctuated.rstrip(_STOPS)
    stops = punctuated[len(body) :]
    if not stops:
        return unpunctuated
    if stops == "." and (ending := full_stop_after(body)) is not Ending.YES:
        return ending
    quoted = any(char in _QUOTE_CLOSERS for char in text[len(punctuated) :])
    trails_off = stops.endswith(("..", "…")) or (stops == "." and body.endswith(" "))
    return Ending.MAYBE if trails_off or (quoted and stops != ".") else Ending.YES


def _ends_in_abbreviation(text: str) -> bool:
    """If so, the text should not be cut before the next word."""
    return text.endswith(".") and full_stop_after(text[:-1]) is not Ending.YES


def _is_gap(char: str) -> bool:
    return char.isspace() and char not in _NO_BREAK_SPACES


def _is_wide(char: str) -> bool:
    return unicodedata.east_asian_width(char) == "W"


def _is_joined(left: str, right: str) -> bool:
    return "\u200d" in (left, right) or unicodedata.category(right) in ("Mn", "Mc", "Me", "Sk")
