"""What the turn loop needs from a model provider."""

import sys
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable

from turnlog.domain.content import Message, Part
from turnlog.domain.errors import LimitError, ModelError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import Match, Purpose
from turnlog.domain.options import TurnOptions
from turnlog.domain.turn.usage import TokenCounts

_POLICY_BLOCK = "_policy_block"


class ReplyLimitError(ModelError):
    """A reply is past a limit, which the message names. It is not retried."""

    code = LimitError.code


def as_policy_block(error: ModelError) -> ModelError:
    """Mark an error for `is_policy_block`. A mark, unlike a subclass, leaves the error's class and code as they are."""
    vars(error)[_POLICY_BLOCK] = True
    return error


def is_policy_block(error: ModelError) -> bool:
    """Whether a provider's content policy or filter stopped the request, so that no other model should be tried."""
    return _POLICY_BLOCK in vars(error)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema of an object."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One model call, in no provider's format. Each tool call in `messages` has its result in the next message."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    options: TurnOptions = field(default_factory=TurnOptions)
    purpose: Purpose = "answer"
    adjustments: Mapping[str, Any] | None = None
    """Only in a rerun: those of the recorded request, to be made in place of the ones that the model would choose."""
    max_stream_bytes: int = sys.maxsize
    """The most that a model should read of its provider's response."""
    output_schema: Mapping[str, Any] | None = None
    """A JSON Schema that the final answer's text is to match. The model only asks for that: the caller checks it."""


@dataclass(frozen=True, slots=True)
class Prepared:
    """A request in its provider's format, ready to be logged and then sent."""

    request: ModelRequest
    body: dict[str, Any]
    """The JSON body exactly as it will leave the SDK."""
    notices: Sequence[str] = ()
    """A sentence for each option that this model can't take."""
    binding: str | None = None
    """Kept with the reply, and given back as its `Message.binding`."""
    adjustments: Mapping[str, Any] = field(default_factory=dict)
    """How the request was fitted to its server, such as by leaving out a refused field. Plain JSON, which is logged."""


@dataclass(frozen=True, slots=True)
class RequestSent:
    """The request left the SDK. `body` is what it really held, if that could be seen."""

    match: Match
    body: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ModelReply:
    """The last item of a stream that ended properly."""

    parts: Sequence[Part]
    stop_reason: str | None = "end_turn"
    """`end_turn`, `tool_use`, `max_tokens`, `refusal`, `pause_turn` (call again as it is), or the provider's word."""


ModelItem = str | Event | TokenCounts | RequestSent | ModelReply
"""A `str` is a piece of the answer's text. Events are thinking and tool call deltas, notices and extensions."""


@runtime_checkable
class Model(Protocol):
    @property
    def id(self) -> str:
        """`provider/name`, or one word such as `mock`."""

    @property
    def context_window(self) -> int: ...

    def sibling(self, name: str) -> "Model":
        """Another model of the same provider, reached with the same client and key."""

    async def load(self) -> None:
        """Do any slow imports off the event loop. Awaited once a turn, before the rest is used."""

    def prepare(self, request: ModelRequest) -> Prepared:
        """Do no I/O. For a long request, or one with files, it is called in a thread."""

    def stream(self, prepared: Prepared) -> AsyncGenerator[ModelItem, None]:
        """Make one attempt, with no retries. Closing the generator closes the provider's connection."""

    def price(self, counts: TokenCounts) -> Decimal | None: ...

    async def aclose(self) -> None:
        """Close a client that this model made itself."""
