"""Counts the body of another server's response as it is read, since httpx has no limit of its own."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

_PIECE_BYTES = 64 * 2**10


def count_body(response: Any, count: Callable[[int], None]) -> None:
    """Call `count` with the size of each decompressed piece, however the body is read. It raises to stop the reading.

    Call this before the body is read, as in a response hook.
    """
    weak = weakref.ref(response)  # A cycle would keep each request's body until the garbage collector's slowest pass.
    response.aiter_bytes = lambda chunk_size=None: _counted(weak(), chunk_size, count)


def limit_body(response: Any, max_bytes: int, error: Callable[[], Exception]) -> None:
    """Make reading the body raise `error()` once it is past `max_bytes`."""
    left = max_bytes

    def count(size: int) -> None:
        nonlocal left
        if (left := left - size) < 0:
            raise error()

    count_body(response, count)


async def _counted(response: Any, chunk_size: int | None, count: Callable[[int], None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(type(response).aiter_bytes(response, chunk_size)) as chunks:
        async for chunk in chunks:
            for start in range(0, len(chunk), _PIECE_BYTES):
                if start:
                    await asyncio.sleep(0)  # One read of the socket may decompress to many megabytes.
                piece = chunk[start : start + _PIECE_BYTES]
                try:
                    count(len(piece))
                except Exception:
                    await response.aclose()
                    raise
                yield piece
