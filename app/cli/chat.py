"""`turnlog chat`."""

import os
import re
import shlex
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import (
    AppOption,
    DsnOption,
    EncodingOption,
    JsonOption,
    ModelOption,
    inside,
    load_app,
    on_termination,
    run,
)
from turnlog.cli.hints import without_hints
from turnlog.cli.terminal import note, print_json
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.chat import ChatOutcome, ChatRequest
    from turnlog.domain.events.base import Event
    from turnlog.domain.events.turn import ApprovalRequestedEvent


def chat(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="The message, or - to read it from stdin.")],
    tenant_id: Annotated[str, typer.Option(metavar="T", help="The tenant that the turn belongs to.")],
    user_id: Annotated[str, typer.Option(metavar="U", help="The user that the turn belongs to.")] = "local",
    stream_id: Annotated[
        str | None, typer.Option(metavar="S", help="The conversation to start or go on with, by any name.")
    ] = None,
    enable_hms: Annotated[bool, typer.Option("--enable-hms", help="Recall and keep long-term memories.")] = False,
    domain: Annotated[str, typer.Option(metavar="D", help="A named prompt with tools.")] = "generic",
    model: ModelOption = None,
    encoding: EncodingOption = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one turn, and stream its answer.

    A new conversation uses the mock model unless you name one. Nothing is stored unless you ask for a database, a
    stream id, memory or another domain.
    """
    from turnlog.chat import ChatRequest

    if dsn == "":  # Most likely an unset shell variable. To `ChatRequest` it means that nothing is to be stored.
        raise typer.BadParameter("The DSN is empty. Give a database, or leave the option out.", param_hint="--dsn")
    text = _message(query, encoding)
    request = ChatRequest(
        text, tenant_id, dsn, model or "mock", enable_hms, domain, user_id=user_id, stream_id=stream_id
    )
    # Cancel the turn on SIGTERM, as on Ctrl-C. No other process would finish it, so it would block its conversation.
    on_termination(lambda *_: signal.raise_signal(signal.SIGINT))
    run(_chat(request, model, None if app is None else load_app(app), as_json))


async def _chat(request: "ChatRequest", model: str | None, app: "Turnlog | None", as_json: bool) -> None:
    from turnlog.chat import ChatError, build_provider, run_chat
    from turnlog.cli.chat_output import TurnPrinter
    from turnlog.domain.events.turn import ApprovalDecidedEvent, ApprovalRequestedEvent
    from turnlog.domain.options import DEFAULT_MODEL

    own = next((item for item in inside(app).arguments.models if item.id == model), None) if app else None
    provider = None if model is None or model == DEFAULT_MODEL else own or build_provider(model, request.query)
    printer = TurnPrinter()
    approve = _ask if sys.stdin and sys.stdin.isatty() else None
    undecided: set[str] = set()

    def on_event(event: "Event") -> None:
        if isinstance(event, ApprovalRequestedEvent):
            undecided.add(event.tool_call_id)
        elif isinstance(event, ApprovalDecidedEvent):
            undecided.discard(event.tool_call_id)
        if not as_json:
            printer.show(event)

    try:
        outcome = await run_chat(request, provider, app=app, on_event=on_event, approve=approve)
    except ChatError as error:
        if as_json and error.outcome:
            print_json(error.outcome)
        if error.outcome and error.outcome.runtime == "facade" and (cause := without_hints(str(error))) != str(error):
            raise ChatError(f"{cause} Nothing was stored: add --dsn FILE to keep a turn that you can replay.") from None
        raise
    finally:
        printer.end_line()
    if as_json:
        print_json(outcome)
    if outcome.status == "waiting":
        raise ChatError(_why_it_waits(outcome, for_approval=bool(undecided)))
    if outcome.status == "cancelled":
        raise ChatError(f"Turn {outcome.operation_id} was cancelled.")
    if outcome.runtime == "platform" and not as_json and sys.stderr.isatty():
        note(f"Turn {outcome.operation_id}. Go on with: --stream-id {shlex.quote(str(outcome.stream_id))}")


def _why_it_waits(outcome: "ChatOutcome", *, for_approval: bool) -> str:
    turn = outcome.operation_id
    if for_approval:
        return f"Turn {turn} waits for an approval, and there is no terminal to ask on."
    cause = f"Turn {turn} waits for a result that the application or its client must give."
    if outcome.runtime == "facade":
        return f"{cause} Nothing was stored: add --dsn FILE to keep a turn that can be resolved."
    return f"{cause} A worker of the application then goes on. See its calls with: turnlog replay {turn}"


async def _ask(request: "ApprovalRequestedEvent") -> bool:
    from turnlog.cli.chat_output import approval_question, is_yes
    from turnlog.commands.runtime.concurrency import call_off_loop

    print(approval_question(request), end="", file=sys.stderr, flush=True)
    # Unbuffered, because a thread that still holds stdin's buffer makes Python abort as it exits.
    return is_yes((await call_off_loop(lambda: os.read(sys.stdin.fileno(), 1024))).decode(errors="replace"))


def _message(query: str, encoding: str | None) -> str:
    from turnlog.host.user_text import UserText

    text = UserText(encoding, note)
    try:
        if query == "-":
            return text.read(sys.stdin.buffer.read() if sys.stdin else b"", "The message on stdin").removesuffix("\n")
        # Python gives an argument's bytes that are not in the locale's encoding as these surrogates.
        return text.read(os.fsencode(query), "The message") if re.search("[\udc80-\udcff]", query) else query
    except UnicodeError as error:
        raise InvalidInputError(str(error)) from error
