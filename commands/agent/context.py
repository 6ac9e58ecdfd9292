"""The one object that every callback takes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from turnlog.commands.runtime.any_thread import FromAnyThread
from turnlog.commands.runtime.callbacks import call
from turnlog.domain.content import AttachmentPart, Message, unshared
from turnlog.domain.events.base import Event
from turnlog.domain.options import Mention, TurnOptions
from turnlog.domain.owner import Owner

C = TypeVar("C", bound="TurnContext")


async def _no_history() -> list[Message]:
    """The default `history`, for a context that has no turn behind it.

    Returns:
        An empty list. In a turn, `history` gives the conversation so far.
    """
    return []


async def _discard(event: Event) -> None:
    """The default `emit`, for a context that has no turn behind it, as in a tool's unit test.

    Args:
        event: Dropped here. In a turn, `emit` logs it for subscribers.
    """


def _unlogged(
    name: str, function: Callable[..., Any], /, *arguments: Any, idempotent: bool = False, **keywords: Any
) -> Any:
    """The default `step`, for a context that has no turn behind it. It only calls the function.

    Args:
        name: With its count among the steps of this name, this is how a turn knows the step after a crash.
        function: Sync or async. Its result must have a JSON form.
        *arguments: The function's. They must have a JSON form, and be the same after a crash.
        idempotent: Run it again if it was caught running. Otherwise that raises `StepInterruptedError`.
        **keywords: The function's too.

    Returns:
        Something to await for the result. Sync code gets the result itself.
    """
    work = call(function, *arguments, **keywords)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    return work


_DISCARD = FromAnyThread(_discard)


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    """What a callback knows of its turn. It comes from the log, so it is the same on any worker and after a restart."""

    tenant_id: str = ""
    user_id: str = ""
    stream_id: str = ""
    """The caller's id for the conversation."""
    operation_id: str = ""
    """The turn's id."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The caller's own data, as it was sent with the message."""
    claims: Mapping[str, Any] = field(default_factory=dict)
    """What the server knew of the sender when the message came. No client can set them."""
    message: str = ""
    """What the user wrote. In a triggered turn it is the note, in the block that marks it as the application's."""
    trigger: str | None = None
    """The application's note, if no user began the turn."""
    attachments: tuple[AttachmentPart, ...] = ()
    """References to the message's images and PDFs."""
    mentions: tuple[Mention, ...] = ()
    """What the message refers to, each by its `type` and `id`."""
    options: TurnOptions = field(default_factory=TurnOptions)
    """The choices for this turn, such as the model or temperature."""
    site_id: str | None = None
    """The site that strategy tools search."""
    domain: str = "generic"
    """The name of the prompt and tools that answer."""
    detached: bool = False
    """True if the turn is not part of the conversation's history."""
    conversation_id: str = ""
    """The log's own key for the conversation, unique across owners."""
    last_model_id: str | None = None
    """The model of the conversation's previous turn."""
    model_id: str = ""
    """The id of this turn's model. Empty until the model is chosen."""
    system_prompt: str = ""
    """The whole system prompt. Empty until it is assembled, which is before the agent runs."""
    history: Callable[[], Awaitable[list[Message]]] = field(default=_no_history, repr=False)
    """`await ctx.history()` gives the conversation so far, ending with this turn's message."""
    parent_id: str | None = None
    """The turn that delegated to this one, if any."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON Schema that the answer must fit, if any."""
    step: Callable[..., Any] = field(default=_unlogged, repr=False)
    """`await ctx.step(name, function, *arguments)` logs a call, and after a crash gives its result in place of a second
    run. It is for agents and tools, and a sync tool just calls it. Code that has taken a step runs again from its start
    after a crash, even a tool that is not `idempotent`, so put every effect in a step."""

    @property
    def owner(self) -> Owner:
        """The tenant and user who sent the message."""
        return Owner(self.tenant_id, self.user_id)


@dataclass(frozen=True, kw_only=True)
class ToolContext(TurnContext):
    """The turn's context, with the current call. A tool gets it in a parameter of this type, which no model sees."""

    tool_call_id: str = ""
    tool_name: str = ""
    emit: Callable[[Event], Awaitable[None]] = field(default=_discard, repr=False)
    """`await ctx.emit(event)` adds to the turn; a sync tool just calls it. It raises once the call has ended."""

    def __post_init__(self) -> None:
        if self.emit is _discard:  # So that a sync tool's unit test leaves no coroutine unawaited.
            object.__setattr__(self, "emit", _DISCARD)

    @property
    def idempotency_key(self) -> str:
        """The same for each run of this call, and different for every other call."""
        return f"{self.operation_id}:{self.tool_call_id}"


def handed_out(context: C) -> C:
    """The context for one callback, which can't change what the next one sees."""
    metadata, claims, schema = unshared(context.metadata), unshared(context.claims), unshared(context.output_schema)
    return with_fields(context, metadata=metadata, claims=claims, output_schema=schema)


def for_call(context: TurnContext, call_id: str, name: str, emit: Callable[[Event], Awaitable[None]]) -> ToolContext:
    """`handed_out`, for a tool. It spares a frozen class's slow `__init__`."""
    made = object.__new__(ToolContext)
    vars(made).update(vars(handed_out(context)), tool_call_id=call_id, tool_name=name, emit=emit)
    return made


def with_fields(context: C, **changes: Any) -> C:
    """`dataclasses.replace`, at a tenth of its cost."""
    changed = object.__new__(type(context))
    vars(changed).update(vars(context), **changes)
    return changed
