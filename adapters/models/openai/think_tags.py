"""Separates a local model's `<think>` block from its answer, wherever the chunks are cut."""

from collections.abc import Iterator
from typing import NamedTuple

_OPEN, _CLOSE = "<think>", "</think>"


class Piece(NamedTuple):
    text: str
    is_reasoning: bool


class ThinkTags:
    """Only a block that opens the reply is reasoning. Once the answer has begun, the tag is ordinary text."""

    def __init__(self) -> None:
        self._held = ""
        self._spaces: list[str] = []
        """Before the answer or a block. Kept apart, so that each chunk does not scan all of them again."""
        self._inside = False
        self._has_thought = False
        self._answering = False

    @property
    def passes_text_through(self) -> bool:
        """From here on, all text is the answer's as it stands."""
        return self._answering and not self._has_thought

    def feed(self, text: str) -> Iterator[Piece]:
        self._held += text
        while self._held:
            if self._answering:
                yield from self.flush()
            elif self._inside:
                reasoning, closed, self._held = self._held.partition(_CLOSE)
                if not closed:
                    reasoning, self._held = _split_before_partial_close(reasoning)
                if reasoning:
                    yield Piece(reasoning, True)
                if not closed:
                    return
                self._inside, self._has_thought = False, True
            else:
                start = self._held.lstrip()
                self._spaces.append(self._held.removesuffix(start))
                self._held = start
                if start.startswith(_OPEN):
                    self._held, self._spaces, self._inside = start.removeprefix(_OPEN), [], True
                elif _OPEN.startswith(start):
                    return
                else:
                    self._answering = True

    def flush(self) -> Iterator[Piece]:
        text, self._held, self._spaces = "".join(self._spaces) + self._held, "", []
        if self._has_thought and not self._inside:
            text, self._has_thought = text.lstrip("\r\n"), False
        if text:
            yield Piece(text, self._inside)


def _split_before_partial_close(text: str) -> tuple[str, str]:
    start = text.rfind("<", -len(_CLOSE))
    return (text[:start], text[start:]) if start >= 0 and _CLOSE.startswith(text[start:]) else (text, "")
