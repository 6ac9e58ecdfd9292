"""What a worker must have been given to run a turn. In a rolling deploy, not every worker has."""

from typing import NamedTuple


class Needs(NamedTuple):
    domain: str
    model: str | None = None

    def __str__(self) -> str:
        """Operators read this, and workers find their turns by it, so it never changes."""
        return f"needs domain {self.domain!r}" + (f" and model {self.model!r}" if self.model else "")
