"""Replies of a given size in bytes, in every shape that a broken provider or proxy may give one."""

import json
import zlib
from itertools import chain, repeat

from tests.support.strict_provider import wires
from tests.support.strict_provider.steps import Call, Flood, Interleaved, Text, Thinking, Usage

_WIRES = {"anthropic": wires.MessagesWire, "chat": wires.ChatWire, "responses": wires.ResponsesWire}
_PIECE = "word " * 2_000
_EMPTY = {
    "anthropic": {"type": "content_block_stop", "index": 0},
    "chat": {"choices": [{"index": 0, "delta": {}}]},
    "responses": {"type": "response.in_progress", "response": {}},
}


def _filled(size, unit, opening=b""):
    block = unit * max(2**14 // len(unit), 1)
    return chain([opening], repeat(block, size // len(block) + 1))


def _deltas(wire, size, step):
    """The step's events up to its delta, and then that delta again and again."""
    writer = _WIRES[wire]({"model": "flood", "messages": []}, Usage())
    events = [event.encode() for event in (*writer.begin(), *writer.write(step))]
    at = max(at for at, event in enumerate(events) if _PIECE.encode() in event and b".done" not in event)
    return _filled(size, events[at], b"".join(events[:at]))


def _calls(wire, size):
    writer = _WIRES[wire]({"model": "flood"}, Usage())
    yield "".join(writer.begin()).encode()
    for _ in range(size // 400):
        yield "".join(writer.write(Interleaved(Call("note", ["{}"])))).encode()


def _empty_chunks(wire, size):
    name = "" if wire == "chat" else f"event: {_EMPTY[wire]['type']}\n"
    return _filled(size, f"{name}data: {json.dumps(_EMPTY[wire] | {'padding': ' ' * 200})}\n\n".encode())


def _one_line(size):
    return _filled(size, b"x", b'data: {"text": "')


def _gzipped(chunks, status=200):
    packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
    return Flood([b"".join(map(packer.compress, chunks)), packer.flush()], status, {"content-encoding": "gzip"})


SHAPES = {
    "text": lambda wire, size: Flood(_deltas(wire, size, Text(_PIECE))),
    "reasoning": lambda wire, size: Flood(_deltas(wire, size, Thinking(_PIECE, signed=False))),
    "arguments": lambda wire, size: Flood(_deltas(wire, size, Interleaved(Call("note", ['{"text": "', _PIECE])))),
    "calls": lambda wire, size: Flood(_calls(wire, size)),
    "one line": lambda wire, size: Flood(_one_line(size)),
    "short lines": lambda wire, size: Flood(_filled(size, b'{"message": {"content": "a word"}, "done": false}\n')),
    "pings": lambda wire, size: Flood(_filled(size, b": the server is still working on the answer\n\n")),
    "empty chunks": lambda wire, size: Flood(_empty_chunks(wire, size)),
    "an error's body": lambda wire, size: Flood(_filled(size, b"x"), 503),
    "a redirect's body": lambda wire, size: Flood(_filled(size, b"x"), 307, {"location": "/v1/elsewhere"}),
    "a compressed line": lambda wire, size: _gzipped(_one_line(size)),
    "a compressed error": lambda wire, size: _gzipped(_filled(size, b"x"), 500),
}
"""Each takes the wire format and the size."""


def limit_met_by(shape):
    """The setting that stops a large reply of this shape first."""
    said = shape in ("text", "reasoning", "arguments")
    return "max_reply_chars" if said else "max_tool_calls" if shape == "calls" else "max_stream_bytes"
