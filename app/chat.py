"""One chat turn: what `turnlog chat` does, with no command line in it."""

import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal

from turnlog.adapters.models.catalog import build_model
from turnlog.adapters.models.mock import MockModel
from turnlog.adapters.store.dsn import is_blank
from turnlog.application import Turnlog, internals
from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.models import Setup
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.callbacks import awaited, check_callback
from turnlog.commands.runtime.observers import observed
from turnlog.commands.send_message import Submission, check_length
from turnlog.domain.content import unshared
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent
from turnlog.domain.options import DEFAULT_MODEL
from turnlog.domain.owner import check_name, check_owner
from turnlog.host.following import TERMINAL_APP, FollowedTurn
from turnlog.internals import Internals
from turnlog.wiring import BUILT_IN_DOMAINS

__all__ = ["GENERIC_DOMAIN", "ChatError", "ChatOutcome", "ChatRequest", "build_provider", "run_chat", "select_runtime"]

GENERIC_DOMAIN = "generic"
"""The domain that answers unless a request names another."""

Runtime = Literal["facade", "platform"]


@dataclass(frozen=True)
class ChatRequest:
    """A message for `run_chat`, and where to run it."""

    query: str
    """What the user wrote."""
    tenant_id: str
    dsn: str | None = field(default=None, repr=False)
    """The database. An empty string is the same as None. `select_runtime` says when one is used without it."""
    model: str = "mock"
    """The name to give `build_provider`."""
    enable_hms: bool = False
    """Whether to recall and keep long-term memories."""
    domain: str = GENERIC_DOMAIN
    """The name of the prompt and tools that answer."""
    _: KW_ONLY
    user_id: str = "local"
    stream_id: str | None = None
    """The conversation to start or continue. None starts one with a random id."""


@dataclass(frozen=True)
class ChatOutcome:
    """How a turn of `run_chat` ended."""

    text: str
    """The answer, or the part that was written before the turn stopped."""
    runtime: Runtime
    """`facade` if the log was in memory, `platform` if it was in a database."""
    system_prompt_tokens: int
    """An estimate of the system prompt's size."""
    memory_entries_used: int
    """How many memories were recalled."""
    duration_ms: float
    """The time that the call took, with opening and closing the application."""
    _: KW_ONLY
    user_id: str = "local"
    stream_id: str | None = None
    """Pass it in the next request to continue the conversation."""
    operation_id: str | None = None
    status: Literal["completed", "failed", "cancelled", "waiting"] = "completed"
    """`waiting` means that a tool call needs a result from outside, or an approval and no `approve` was given."""


class ChatError(TurnlogError, RuntimeError):
    """The chat was refused or failed. If its turn had started, `outcome` says how far it got."""

    code = "chat_failed"

    def __init__(self, message: str = "", outcome: ChatOutcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome


def build_provider(model: str, query: str) -> Model:
    """Make a model from its name, with its key from the environment.

    Args:
        model: `mock`, `anthropic`, or `PROVIDER/MODEL`, such as `openai/gpt-4.1`.
        query: The text that `mock` repeats in its answer. Other models ignore it.

    Returns:
        The model, to pass to `run_chat`.

    Raises:
        ChatError: The name is unknown, or the model can't be set up.
    """
    try:
        return MockModel(query) if model == "mock" else build_model(model)
    except TurnlogError as error:
        raise ChatError(str(error)) from error


def select_runtime(request: ChatRequest) -> Runtime:
    """Decide whether a request needs a database.

    Args:
        request: The request.

    Returns:
        `platform`, which uses a database, if `TURNLOG_DSN` is set or the request has a `dsn`, a `stream_id`, memory or
        a domain other than `generic`. Otherwise `facade`, which keeps the log in memory.
    """
    has_dsn = request.dsn or not is_blank(os.environ.get("TURNLOG_DSN", ""))
    lasting = has_dsn or request.enable_hms or request.domain != GENERIC_DOMAIN or request.stream_id is not None
    return "platform" if lasting else "facade"


async def run_chat(
    request: ChatRequest,
    provider: Model | None,
    *,
    app: Turnlog | None = None,
    on_event: Callable[[Event], object] | None = None,
    approve: Callable[[ApprovalRequestedEvent], Awaitable[bool] | bool] | None = None,
) -> ChatOutcome:
    """Run one turn. Cancelling this call cancels the turn.

    Args:
        request: The message, and where to run it.
        provider: The model, which is closed afterwards. With None, the request's `model` answers. If that is `mock`,
            the default, then the conversation's last model or the application's does. `default` goes back to the
            application's.
        app: An application whose tools, prompt, domains and settings apply wherever the request leaves them open.
        on_event: A function, sync or async, that is called with each event that a subscriber would get. It runs on
            the event loop, as `approve` does. A task that it returns is not waited for.
        approve: A function, sync or async, that is called for each tool call that needs approval, and gives True or
            False. Without it, such a turn is left `waiting`, as one that needs a deferred or a client's result is.

    Returns:
        The outcome of a turn that completed, was cancelled or is waiting.

    Raises:
        ChatError: The request or a callback was refused, or the turn failed.
    """
    if provider is None and request.model not in ("mock", DEFAULT_MODEL):
        provider = build_provider(request.model, request.query)
    began, counts = time.perf_counter(), Counter[str]()

    async def observe(event: Event) -> None:
        counts["memories"] += event.type == "activation"
        if isinstance(event, ModelRequestEvent) and event.purpose == "answer":
            counts["system_tokens"] = event.system_tokens
        if on_event is not None and not event.internal:
            await observed(on_event(unshared(event)))

    try:
        for name, callback, parameter in (("on_event", on_event, "event"), ("approve", approve, "request")):
            if callback is not None:
                check_callback(name, callback, parameter)
        owner = check_owner(request.tenant_id, request.user_id)
        runtime, derived = _application(request, provider, app)
        _check(request, derived)
        options = {"model_override": provider.id} if provider else {}
        if provider is None and request.model == DEFAULT_MODEL:
            options = {"model_override": DEFAULT_MODEL}
        async with derived as parts:
            submission = Submission(text=request.query, stream_id=request.stream_id, options=options)
            turn = await FollowedTurn(parts, owner, submission).run(
                observe, None if approve is None else partial(_ask, approve)
            )
    except TurnlogError as error:
        raise ChatError(str(error)) from error
    finally:
        if provider:
            await provider.aclose()
    outcome = ChatOutcome(
        turn.text,
        runtime,
        counts["system_tokens"],
        counts["memories"],
        round((time.perf_counter() - began) * 1000, 1),
        user_id=request.user_id,
        stream_id=turn.stream_id,
        operation_id=turn.operation_id,
        status=turn.status,
    )
    if turn.status == "failed":
        raise ChatError(turn.error.message if turn.error else "The turn failed.", outcome)
    return outcome


async def _ask(approve: Callable[..., object], request: ApprovalRequestedEvent) -> bool:
    decision: bool = await awaited(approve(unshared(request)))  # Deciding refuses anything but a bool.
    return decision


def _application(request: ChatRequest, provider: Model | None, app: Turnlog | None) -> tuple[Runtime, Internals]:
    base = internals(app or Turnlog(name=os.environ.get("TURNLOG_NAME") or TERMINAL_APP))
    request = replace(
        request,
        dsn=request.dsn or (None if base.arguments.dsn is None else base.settings.dsn),
        enable_hms=request.enable_hms or base.settings.enable_hms,
        domain=base.setup.domain if request.domain == GENERIC_DOMAIN else request.domain,
    )
    runtime = select_runtime(request)
    changes: dict[str, Any] = {"dsn": request.dsn} if runtime == "platform" else {"dsn": ":memory:", "redis_url": ""}
    if provider:
        changes["model"] = provider
    derived = base.derive(
        own_turns_only=True, worker=True, enable_hms=request.enable_hms, domain=request.domain, **changes
    )
    if provider:
        # The application's own callback for choosing a model would override `provider`.
        derived.setup.resolve_model_id = None
    return runtime, derived


def _check(request: ChatRequest, app: Internals) -> None:
    """Refuse a bad request early. The turn would refuse it too, but only after a database had been created."""
    if not isinstance(request.query, str) or not request.query.strip():
        raise InvalidInputError("The message is blank.")
    check_length(request.query, app.settings.max_message_chars)
    if request.stream_id is not None:
        check_name("stream_id", request.stream_id)
    domains = {name: Domain(name) for name in (*BUILT_IN_DOMAINS, *app.domains)}
    Setup(domains=domains).named_domain(app.setup.domain)
