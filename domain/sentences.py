"""Cutting a stream into whole sentences for a guard. Where in doubt it cuts later, so that the guard sees more.

The cutter for speech won't do: it also cuts long sentences, and takes a step for each character.
"""

import re

from turnlog.domain.speech.abbreviations import Ending, full_stop_after

_SPACED = ".!?…।॥؟۔።։။។"
_WIDE = "。｡！？"
_CLOSERS = "\"'’”»)\\]」』）】》〉*_~`"
_END = re.compile(rf"[{_SPACED}][{_CLOSERS}]{{0,8}}\s|[{_WIDE}\n]")
_UNFINISHED_END = re.compile(rf"[{_SPACED}][{_CLOSERS}]{{0,8}}\Z")
_MAY_BEGIN_AN_END = re.compile(rf"[{_SPACED}{_WIDE}\n]")
_NEXT = re.compile(r"\S")
_IN_A_NUMBER = re.compile(r"\d[\W_]{0,8}\Z")
_NUMBER_GOES_ON = re.compile(r"[\W_]{0,8}\d")
_UNDECIDED = re.compile(r"[\W_]{0,8}\Z")
_LIST_ITEM = re.compile(r"\s*\d{1,2}[.)]\s")
_MAY_BE_A_LIST_ITEM = re.compile(r"\s*\d{1,2}[.)]?\Z")
_LOOK_BACK = 32
_LOOK_AHEAD = 16


class Sentences:
    """A line's end counts as a sentence's. Nothing is cut between two digits that up to eight marks or spaces part.

    The cuts don't depend on how the text comes in pieces, and the time is linear in its length.
    """

    def __init__(self) -> None:
        self._held: list[str] = []
        """The sentence so far, up to `_open`."""
        self._open = ""
        """The end of the text, in which a sentence may yet prove to end."""
        self._before = ""
        """The last characters before `_open`."""

    def feed(self, piece: str) -> list[str]:
        """The sentences that this piece completes. Joined with `flush`, they are the text."""
        if not self._open and not _MAY_BEGIN_AN_END.search(piece):
            self._hold(piece)
            return []
        text, base = self._before + self._open + piece, len(self._before)
        sentences, start, settled = [], base, None
        for end in _END.finditer(text, base):
            opening = (
                "".join(self._held[:_LOOK_AHEAD])[:_LOOK_AHEAD] + text[start : min(end.end(), start + _LOOK_AHEAD)]
            )
            if (is_cut := _is_cut(text, end, opening[:_LOOK_AHEAD])) is None:
                settled = end.start()
                break
            if is_cut:
                sentences.append("".join(self._held) + text[start : end.end()])
                self._held, start = [], end.end()
            base = end.end()
        if settled is None:
            unfinished = _UNFINISHED_END.search(text, max(base, len(text) - _LOOK_AHEAD))
            settled = unfinished.start() if unfinished else len(text)
        self._held += filter(None, [text[start:settled]])
        self._open, self._before = text[settled:], text[max(settled - _LOOK_BACK, 0) : settled]
        return sentences

    def flush(self) -> str:
        """What is left. The next piece begins a new text."""
        rest = "".join(self._held) + self._open
        self._held, self._open, self._before = [], "", ""
        return rest

    def _hold(self, piece: str) -> None:
        self._held += filter(None, [piece])
        self._before = (self._before + piece)[-_LOOK_BACK:]


def _is_cut(text: str, end: re.Match[str], opening: str) -> bool | None:
    """None until more of the text has come. `opening` is how the sentence began."""
    before, after = text[max(end.start() - _LOOK_BACK, 0) : end.start()], text[end.end() : end.end() + _LOOK_AHEAD]
    if end[0][0] == "." and end[0][-1] != "\n":
        ending = full_stop_after(before)
        if ending is Ending.NO:
            return False
        if ending is Ending.MAYBE:
            if not (following := _NEXT.search(after)):
                return None if len(after) < _LOOK_AHEAD else True
            if following[0].islower() or following[0].isdigit():
                return False
    if not _IN_A_NUMBER.search(before):
        return True
    # Or a numbered list of prices would be held to its end.
    if end[0][-1] == "\n" and _LIST_ITEM.match(opening) and _LIST_ITEM.match(after):
        return True
    if len(after) < _LOOK_AHEAD and (_UNDECIDED.match(after) or _MAY_BE_A_LIST_ITEM.match(after)):
        return None
    return not _NUMBER_GOES_ON.match(after)
