"""What memory needs from an embedding model."""

from collections.abc import Sequence
from typing import Protocol


class VectorIndex(Protocol):
    """Vectors made ready to be compared with many queries."""

    def nearest(self, vector: bytes, count: int) -> tuple[list[tuple[int, float]], float]:
        """The places and cosines of the nearest vectors, best first, and the mean cosine of all."""


class Embedder(Protocol):
    """Every call blocks, and may be made from several threads. A vector is one signed byte for each dimension."""

    @property
    def name(self) -> str:
        """Vectors are compared only with those of the same name."""

    def load(self) -> None:
        """Make the model ready, downloading it if need be. Raises `ConfigurationError`."""

    def embed(self, text: str) -> bytes: ...

    def index(self, vectors: Sequence[bytes]) -> VectorIndex: ...
