"""Makes an SDK's decoding of server-sent events quick for plain ones, and linear for all."""

import codecs
import functools
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from turnlog.domain.text import parse_json

_PLAIN = re.compile(rb"(?:(?:event: ([\w.]++)\n)?data: ([^\r\n]++)|:[ -~]*+)\n\n")
"""A name and one line of data, or a comment, with which providers keep a connection alive."""
_MOST_HELD_BYTES = 256 * 2**10
"""Of an event that is not whole yet. The SDK's decoder keeps fewer copies of a large one."""

_Decode = Callable[[AsyncIterator[bytes]], AsyncGenerator[Any, None]]


def speed_up_decoding(stream: Any) -> None:
    """Call this before the stream is read. The names are private, and a test fails if they move."""
    decoder = stream._decoder
    if hasattr(decoder, "_aiter_chunks"):
        # Anthropic's SDK copies an event at each of its lines, so a few megabytes with no blank line take minutes.
        decoder._aiter_chunks = _whole_lines
    module = sys.modules[type(decoder).__module__]
    if type(decoder) is getattr(module, "SSEDecoder", None) and hasattr(module, "ServerSentEvent"):  # Not Bedrock's.
        stream._decoder = _PlainFirst(_quick_event_class(module.ServerSentEvent), decoder.aiter_bytes)


class _PlainFirst:
    """From the first event that is not plain, the SDK's own decoder takes over.

    It drops a byte order mark and events with no data, as the standard says and the SDKs don't.
    """

    def __init__(self, event_class: Any, decode_any: _Decode) -> None:
        self._event_class, self._decode_any = event_class, decode_any

    async def aiter_bytes(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        rest, is_at_start = bytearray(), True
        async for chunk in chunks:
            rest += chunk
            if is_at_start and len(rest) >= len(codecs.BOM_UTF8):
                rest, is_at_start = rest.removeprefix(codecs.BOM_UTF8), False
            if b"\n" in chunk:  # Only then, so a long line in small pieces is not scanned again and again.
                end = 0
                while plain := _PLAIN.match(rest, end):
                    name, data, end = plain[1], plain[2], plain.end()
                    if data:
                        yield self._event_class(event=name and name.decode(), data=data.decode())
                del rest[:end]
                if rest and (b"\n\n" in rest or rest.count(b"\n") > 2):
                    break
            if len(rest) > _MOST_HELD_BYTES or b"\r" in chunk:
                break
        async with aclosing(_after(rest, chunks)) as remaining, aclosing(self._decode_any(remaining)) as events:
            async for event in events:
                if event.data or event.event == "error":
                    yield event
                del event  # It may be large, and the next may be long in coming.


@functools.cache
def _quick_event_class(base: Any) -> Any:
    class QuickEvent(base):  # type: ignore[misc]
        def json(self) -> Any:
            return parse_json(self.data)

    return QuickEvent


async def _after(held: bytearray, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    if held:
        yield bytes(held)
        held.clear()
    async for chunk in chunks:
        yield chunk


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held: list[bytes] = []
    async for chunk in chunks:
        # A CR at the very end may be half of a CRLF.
        if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1:
            yield b"".join([*held, chunk[:end]])
            held = []
        held.append(chunk[end:])
    yield b"".join(held)
