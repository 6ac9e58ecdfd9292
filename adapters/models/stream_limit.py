"""Limits the bytes of a provider's response, below the SDK, which would hold a whole line or error body in memory."""

from typing import Any

from turnlog.adapters.responses import count_body
from turnlog.commands.ports.model import ReplyLimitError


class StreamLimit:
    """One attempt's count. Bytes that give no output may be piling up in memory, so a run of them gets a quarter."""

    def __init__(self, max_bytes: int) -> None:
        self.since_output = 0
        """Whoever reads the stream sets this to 0 at each output."""
        self._refusal: str | None = None
        self._max_bytes = max_bytes
        self._total = 0

    def watch(self, response: Any) -> None:
        count_body(response, self.count)

    def count(self, size: int) -> None:
        self._total += size
        if self._total > self._max_bytes:
            self._refuse(f"{self._max_bytes:,} bytes (max_stream_bytes)")
        if self.since_output > self._max_bytes // 4:  # Without the new piece, which may hold output.
            self._refuse(f"{self._max_bytes // 4:,} bytes in a row with no output (a quarter of max_stream_bytes)")
        self.since_output += size

    def error(self) -> ReplyLimitError | None:
        """What `count` raised, if anything. An SDK may have wrapped that in an error of its own."""
        return ReplyLimitError(self._refusal) if self._refusal else None

    def _refuse(self, limit: str) -> None:
        self._refusal = f"The provider sent more than {limit}."
        raise ReplyLimitError(self._refusal)
