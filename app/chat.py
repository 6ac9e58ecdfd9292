"""One chat turn: what `turnlog chat` does, with no command line in it."""

import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from turnlog.adapters.models.catalog import build_model
from turnlog.adapters.models.mock import MockModel
from turnlog.application import Turnlog, internals
from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.models import Setup
from turnlog.commands.ports.model import Model
from turnlog.commands.send_message import Submission, check_length
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent
from turnlog.domain.owner import check_name, check_owner
from turnlog.host.following import TERMINAL_APP, FollowedTurn
from turnlog.internals import Internals
from turnlog.wiring import BUILT_IN_DOMAINS

__all__ = ["ChatError", "ChatOutcome", "ChatRequest", "build_provider", "run_chat", "select_runtime"]

Runtime = Literal["facade", "platform"]


@dataclass(frozen=True)
class ChatRequest:
    query: str
    tenant_id: str
    dsn: str | None = None
    model: str = "mock"
    """The name to give `build_provider`."""
    enable_hms: bool = False
    domain: str = "generic"
    _: KW_ONLY
    user_id: str = "local"
    stream_id: str | None = None


@dataclass(frozen=True)
class ChatOutcome:
    text: str
    runtime: Runtime
    system_prompt_tokens: int
    """An estimate."""
    memory_entries_used: int
    duration_ms: float
    _: KW_ONLY
    user_id: str = "local"
    stream_id: str | None = None
    operation_id: str | None = None
    status: Literal["completed", "failed", "cancelled", "waiting"] = "completed"


class ChatError(TurnlogError, RuntimeError):
    """The chat was refused or failed. If its turn had started, `outcome` says how far it got."""

    code = "chat_failed"

    def __init__(self, message: str = "", outcome: ChatOutcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome


def build_provider(model: str, query: str) -> Model:
    """The model of this name, with its key from the environment. Only `mock` uses the query, which it repeats."""
    try:
        return MockModel(query) if model == "mock" else build_model(model)
    except TurnlogError as error:
        raise ChatError(str(error)) from error


def select_runtime(request: ChatRequest) -> Runtime:
    """`facade` keeps its log in memory. `platform` is for whatever needs a log that lasts."""
    has_dsn = request.dsn is not None or os.environ.get("TURNLOG_DSN")
    lasting = has_dsn or request.enable_hms or request.domain != "generic" or request.stream_id is not None
    return "platform" if lasting else "facade"


async def run_chat(
    request: ChatRequest,
    provider: Model | None,
    *,
    app: Turnlog | None = None,
    on_event: Callable[[Event], object] | None = None,
    approve: Callable[[ApprovalRequestedEvent], Awaitable[bool]] | None = None,
) -> ChatOutcome:
    """Run one turn, and raise `ChatError` if it is refused or fails. Cancelling this cancels the turn.

    `app` lends its tools, prompt, domains and settings to whatever the request leaves open. With no `provider`, the
    model is the request's, and if that is the default, the conversation's last or the application's. `on_event` gets
    the events that a subscriber would.
    """
    if provider is None and request.model != "mock":
        provider = build_provider(request.model, request.query)
    began, counts = time.perf_counter(), Counter[str]()

    async def observe(event: Event) -> None:
        counts["memories"] += event.type == "activation"
        if isinstance(event, ModelRequestEvent) and event.purpose == "answer":
            counts["system_tokens"] = event.system_tokens
        if on_event and not event.internal:
            on_event(event)

    try:
        owner = check_owner(request.tenant_id, request.user_id)
        runtime, derived = _application(request, provider, app)
        _check(request, derived)
        options = {"model_override": provider.id} if provider else {}
        async with derived as parts:
            submission = Submission(text=request.query, stream_id=request.stream_id, options=options)
            turn = await FollowedTurn(parts, owner, submission).run(observe, approve)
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


def _application(request: ChatRequest, provider: Model | None, app: Turnlog | None) -> tuple[Runtime, Internals]:
    base = internals(app or Turnlog(name=os.environ.get("TURNLOG_NAME") or TERMINAL_APP))
    request = replace(
        request,
        dsn=base.settings.dsn if request.dsn is None and base.arguments.dsn is not None else request.dsn,
        enable_hms=request.enable_hms or base.settings.enable_hms,
        domain=base.setup.domain if request.domain == "generic" else request.domain,
    )
    runtime = select_runtime(request)
    changes: dict[str, Any] = {"dsn": request.dsn} if runtime == "platform" else {"dsn": ":memory:", "redis_url": ""}
    if provider:
        changes["model"] = provider
    derived = base.derive(
        own_turns_only=True, worker=True, enable_hms=request.enable_hms, domain=request.domain, **changes
    )
    if provider:
        # The application's own rule would overrule the model that was asked for.
        derived.setup.resolve_model_id = None
    return runtime, derived


def _check(request: ChatRequest, app: Internals) -> None:
    """The turn would refuse these too, but only after a database had been made for it."""
    if not isinstance(request.query, str) or not request.query.strip():
        raise InvalidInputError("The message is blank.")
    check_length(request.query, app.settings.max_message_chars)
    if request.stream_id is not None:
        check_name("stream_id", request.stream_id)
    domains = {name: Domain(name) for name in (*BUILT_IN_DOMAINS, *app.domains)}
    Setup(domains=domains).named_domain(app.setup.domain)
