"""Takes the framing off a run of HTTP/1.1 chunks."""

import re

_BETWEEN = re.compile(rb"\r\n([1-9a-fA-F][0-9a-fA-F]{0,6})\r\n")
"""A chunk's end, and the plain size of one that is not the last."""
_LONGEST_BETWEEN = 11


class ChunkRun:
    """It begins just after a chunk's content, and stops at the same place of the last plain chunk.

    What follows, such as the body's end, an extension or a fault, is left in `rest` for a whole parser to judge.
    """

    __slots__ = ("_left", "rest")

    def __init__(self) -> None:
        self.rest = b""
        self._left = 0

    @property
    def is_over(self) -> bool:
        rest = self.rest
        return len(rest) >= _LONGEST_BETWEEN or b"\n" in rest[2:] or not b"\r\n".startswith(rest[:2])

    def content(self, data: bytes) -> bytes:
        """Of the next bytes from the wire. A chunk need not be whole, so that none is ever held back."""
        data, end = self.rest + data, self._left
        pieces = [data[:end]]
        while between := _BETWEEN.match(data, end):
            start = between.end()
            end = start + int(between[1], 16)
            pieces.append(data[start:end])
        self.rest, self._left = data[end:], max(end - len(data), 0)
        return b"".join(pieces)
