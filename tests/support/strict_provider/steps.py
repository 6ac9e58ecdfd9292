"""What a scripted reply is made of. A reply is a string, one step, a list of them, an error or a whole body."""

import itertools
import json
import threading
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field


class Text:
    """One text block, with a delta for each chunk."""

    def __init__(self, *chunks):
        self.chunks = chunks


@dataclass
class Thinking:
    text: str
    signed: bool = True


class Redacted:
    """Thinking that only the provider can read."""


@dataclass
class Block:
    """A content block that is sent whole, such as a server tool's result. Messages only."""

    content: dict


@dataclass
class Call:
    """`arguments` is an object, the exact text to send, or a list of its fragments."""

    name: str
    arguments: dict | str | list = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")

    @property
    def fragments(self):
        if isinstance(self.arguments, list):
            return self.arguments
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return [text[: len(text) // 2], text[len(text) // 2 :]]


class Interleaved:
    """Parallel calls whose fragments alternate."""

    def __init__(self, *calls):
        self.calls = calls

    def fragments(self):
        """Pairs of a call's place and its next fragment."""
        for row in itertools.zip_longest(*(call.fragments for call in self.calls)):
            yield from ((place, fragment) for place, fragment in enumerate(row) if fragment is not None)


@dataclass
class Usage:
    """`input` leaves out the cached tokens, and each wire format reports them in its own way."""

    input: int = 10
    output: int = 5
    cache_read: int = 0
    cache_write: int = 0
    tier: str | None = None
    """The service tier that the reply names, or Anthropic's speed."""
    extra: dict = field(default_factory=dict)
    """A vendor's further fields of the usage object."""

    @property
    def all_input(self):
        return self.input + self.cache_read + self.cache_write


@dataclass
class Stop:
    """The stop reason, in Anthropic's words."""

    reason: str


@dataclass
class Container:
    """The container in which the reply's code ran. Messages only."""

    id: str
    expires_at: str = "2999-01-01T00:00:00Z"


@dataclass
class Stall:
    """Send nothing until `release` is set or the client hangs up, which sets `hung_up`."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)


@dataclass
class Fail:
    """An error inside the 200 stream."""

    type: str = "overloaded_error"
    message: str = "Overloaded"


class Cut:
    """End the stream cleanly, here."""


class Restart:
    """Begin another reply in the same stream, as a proxy that retries does."""


class Reset:
    """Drop the connection, here."""


@dataclass
class HttpError:
    status: int
    body: dict | str = "The provider failed."
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A body that is served as it is, `piece` bytes at a time."""

    content: bytes
    piece: int | None = None
    status: int = 200
    content_type: str = "text/event-stream"


@dataclass
class Framed:
    """A chunked body with its framing, sound or not. A piece is bytes, a `Stall`, or a function of the socket."""

    pieces: list
    headers: dict = field(default_factory=dict)
    hangs_up: bool = False


@dataclass
class Flood:
    """A body that is made as it is sent, until the client hangs up."""

    chunks: Iterable[bytes]
    status: int = 200
    headers: dict = field(default_factory=dict)
