"""What a schema's patterns cost to compile. `regex` writes each repeat out, and no timeout covers that."""

import re
from collections.abc import Iterable

from turnlog.domain.errors import InvalidInputError

_LARGEST = 100_000
"""About 30 MB."""
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(\d+)(?:,\d*)?\}|.", re.DOTALL)
_BEYOND_JSON_SCHEMA = re.compile(r"\(\?(?:#|[a-zA-Z-]*x)|\[:\^?[^\]]+:\]")
"""Comments, free spacing and POSIX classes, under which a bracket or a count is not what it seems."""


def check_patterns(patterns: Iterable[str]) -> None:
    """Each must compile with `re`. Raises `InvalidInputError`."""
    total = 0
    for pattern in patterns:
        if _BEYOND_JSON_SCHEMA.search(pattern):
            raise InvalidInputError("A pattern of output_type may have no comment, x flag or POSIX class.")
        if (total := total + _written_out(pattern)) > _LARGEST:
            raise InvalidInputError(f"The patterns of output_type repeat too much: more than {_LARGEST:,} parts.")


def _written_out(pattern: str) -> int:
    sizes, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece[0] == "(":
            sizes.append(0)
        elif piece[1] or piece[0] == "+":
            sizes[-1] += last * int(piece[1] or 1)
        else:
            last = sizes.pop() + 1 if piece[0] == ")" and len(sizes) > 1 else 1 + len(piece[0]) // 8
            sizes[-1] += last
    return sum(sizes)
