"""The one object that every callback takes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnlog.domain.content import AttachmentPart, Message
from turnlog.domain.events.base import Event
from turnlog.domain.options import Mention, TurnOptions
from turnlog.domain.owner import Owner


async def _no_history() -> list[Message]:
    return []


async def _discard(event: Event) -> None:
    """With no turn behind the context, as in a tool's unit test, there is nowhere to log to."""


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    """Who is asking, and what. All of it comes from the log, so it is the same on any worker and after a restart."""

    tenant_id: str = ""
    user_id: str = ""
    stream_id: str = ""
    operation_id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    message: str = ""
    attachments: tuple[AttachmentPart, ...] = ()
    mentions: tuple[Mention, ...] = ()
    options: TurnOptions = field(default_factory=TurnOptions)
    site_id: str | None = None
    domain: str = "generic"
    detached: bool = False
    conversation_id: str = ""
    """The log's own key for the conversation, unique across owners."""
    last_model_id: str | None = None
    """The model of the conversation's previous turn."""
    model_id: str = ""
    """Empty until the model is chosen."""
    system_prompt: str = ""
    """Empty until it is put together, which is before the agent runs."""
    history: Callable[[], Awaitable[list[Message]]] = field(default=_no_history, repr=False)
    """`await ctx.history()` gives the conversation so far, ending with this turn's message."""

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant_id, self.user_id)


@dataclass(frozen=True, kw_only=True)
class ToolContext(TurnContext):
    """A tool's optional parameter, which the model never sees."""

    tool_call_id: str = ""
    tool_name: str = ""
    emit: Callable[[Event], Awaitable[None]] = field(default=_discard, repr=False)
    """`await ctx.emit(ExtensionEvent(...))` tells subscribers of progress."""

    @property
    def idempotency_key(self) -> str:
        """The same for each run of this call, and different for every other call."""
        return f"{self.operation_id}:{self.tool_call_id}"


def with_fields(context: TurnContext, **changes: Any) -> TurnContext:
    """`dataclasses.replace`, at a tenth of its cost."""
    changed = object.__new__(TurnContext)
    vars(changed).update(vars(context), **changes)
    return changed
