"""What a turn is answered with: its context, system prompt and tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from turnlog.commands.agent.context import TurnContext, handed_out, with_fields
from turnlog.commands.agent.hooks import Findings, Hooks
from turnlog.commands.agent.models import Setup
from turnlog.commands.agent.tool_offer import ToolOffer
from turnlog.commands.agent.tools import Tool, as_tools
from turnlog.commands.runtime.callbacks import call
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.domain.application_note import note_block, without_note_tags
from turnlog.domain.content import Message, unshared
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConfigurationError, Refused
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.text import scrub
from turnlog.domain.turn.agent_output import TextFilter
from turnlog.domain.turn.aggregate import Turn


def turn_context(
    turn: Turn, conversation: Conversation, history: Callable[[], Awaitable[list[Message]]] = TurnContext.history
) -> TurnContext:
    opening, note = turn.opening, turn.server_context.note
    return TurnContext(
        tenant_id=opening.tenant_id,
        user_id=opening.user_id,
        stream_id=opening.stream_id,
        operation_id=turn.id,
        metadata=unshared(opening.metadata),
        claims=unshared(turn.server_context.claims),
        message=without_note_tags(opening.text) if note is None else note_block(note),
        trigger=note,
        attachments=opening.attachments,
        mentions=opening.mentions,
        options=opening.options,
        site_id=opening.site_id or conversation.site_id,
        domain=opening.domain,
        detached=opening.detached,
        conversation_id=conversation.id,
        last_model_id=conversation.model,
        history=history,
        parent_id=opening.parent_id,
        output_schema=opening.output_schema,
        step=_no_step,
    )


def _no_step(*_: object, **__: object) -> NoReturn:
    raise ConfigurationError("Only an agent or a tool can take a step. Other callbacks run afresh on each worker.")


@dataclass(slots=True)
class Preparation:
    """Asks the application's callbacks and the features' hooks. It writes nothing."""

    setup: Setup
    hooks: Hooks

    async def before_model_call(self, context: TurnContext) -> None:
        """The application's guard. Giving False, or an error that it forgot to raise, refuses too."""
        if self.setup.before_model_call:
            verdict = await call(self.setup.before_model_call, handed_out(context))
            if verdict is False:
                raise Refused("The application did not allow this model call.")
            if isinstance(verdict, Exception):
                raise verdict

    async def added_context(self, context: TurnContext) -> list[Event]:
        events: list[Event] = []
        for add in () if context.detached else self.hooks.context:
            try:
                events += await add(context)
            except Exception as error:
                # Added context comes from read models, and a turn must run even while they don't.
                get_logger().warning("context_failed", error=describe(error))
                message = "Some context could not be looked up, and the turn went on without it."
                events += [NoticeEvent(code="context_unavailable", message=message), diagnostic("context", error)]
        return events

    async def with_prompt(
        self, context: TurnContext, added: Sequence[Event], detached: DetachedContext | None
    ) -> TurnContext:
        if detached:
            pieces = [detached.system]
        else:
            given = self.setup.system_prompt
            own = await call(given, handed_out(context)) if callable(given) else given
            if own is not None and not isinstance(own, str):
                raise ConfigurationError(f"The system_prompt callback must give a string, not {type(own).__name__}.")
            pieces = [own or "", self.setup.named_domain(context.domain).prompt]
            pieces += [instruct(context) for instruct in self.hooks.instructions]
            pieces += [event.system or "" for event in added if isinstance(event, ContextAddedEvent)]
        return with_fields(context, system_prompt=scrub("\n\n".join(piece for piece in pieces if piece.strip())))

    async def tools(self, context: TurnContext, missing: list[str] | None = None) -> dict[str, Tool]:
        """`missing` gets a sentence for each group of tools that a feature could not offer."""
        given = self.setup.tools
        own = as_tools(await call(given, handed_out(context)) or ()) if callable(given) else given
        offered = [*own, *as_tools(self.setup.named_domain(context.domain).tools)]
        for offer in self.hooks.tools:
            offered += (more := await offer(context))
            if isinstance(more, ToolOffer) and missing is not None:
                missing += more.missing
        tools: dict[str, Tool] = {}
        for tool in offered:
            if tools.setdefault(tool.name, tool) is not tool:
                raise ConfigurationError(f"Two tools are called {tool.name}. Rename one with @tool(name=...).")
        return {name: tool for name, tool in tools.items() if name not in (context.options.disabled_tools or ())}

    def text_filters(self, context: TurnContext) -> list[TextFilter]:
        return [found for make in self.hooks.filters if (found := make(context))]

    async def reviewed(self, context: TurnContext, found: Findings) -> Sequence[Event]:
        for review in self.hooks.reviews if found.events else ():
            found = found._replace(events=await review(context, found))
        return found.events
