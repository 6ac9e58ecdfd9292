"""What a turn is answered with: its model, added context, system prompt and tools."""

from turnlog.commands.agent.tools import Tool, as_tools
from turnlog.commands.attachments import with_data
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.claim import Running, diagnostic
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.concurrency import call
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.content import Message
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import (
    MessageStartEvent,
    ModelSelectedEvent,
    NoticeEvent,
)
from turnlog.domain.text import scrub


async def history_of(running: Running) -> list[Message]:
    conversation, services = running.conversation, running.services
    earlier = await services.history.messages(conversation.summary, conversation.entries_before(running.turn.id))
    return await with_data(services.log, [*earlier, running.turn.messages()[0]], running.attachments)


async def wanted_model(running: Running) -> str | None:
    if running.turn.model:
        return running.turn.model
    if resolve := running.services.setup.resolve_model_id:
        chosen = await call(resolve, running.context)
        if chosen is not None and not isinstance(chosen, str):
            raise ConfigurationError(f"resolve_model_id_fn must give a model's id, not {type(chosen).__name__}.")
        if chosen:
            return chosen
    return running.services.models.wanted(running.context)


async def choose_model(running: Running) -> tuple[Model, NoticeEvent | None]:
    models, given = running.services.models, running.given
    default = await models.default(running.services.setup, running.context)
    if given and given.model:
        return (models.resolve(given.model, default) if isinstance(given.model, str) else given.model), None
    wanted, last = await wanted_model(running), running.conversation.model
    if wanted or given or not last:
        return models.resolve(wanted, default), None
    try:
        return models.resolve(last, default), None
    except ConfigurationError:
        model = models.resolve(None, default)
        message = f"The conversation's last model, {last}, is not available here, so {model.id} answers."
        return model, NoticeEvent(code="model_changed", message=message)


async def open_message(running: Running, model_id: str, notice: NoticeEvent | None = None) -> None:
    """Emit the opening events, with what the features add, and put the system prompt together."""
    running.context = running.context._with(model_id=model_id)
    if not running.turn.started:
        added = await added_context(running)
        await running.buffer.commit([*opening_events(model_id), *([notice] if notice else []), *added])
    await set_prompt(running, [addition for addition in running.turn.additions if addition.system])


def opening_events(model_id: str) -> list[Event]:
    return [ModelSelectedEvent(model=model_id), MessageStartEvent(message_id=new_id("msg"), model=model_id)]


async def added_context(running: Running) -> list[Event]:
    events: list[Event] = []
    for add in () if running.given else running.services.hooks.context:
        try:
            events += await add(running.context)
        except Exception as error:
            # Added context comes from read models, and a turn never depends on one being well.
            get_logger().warning("context_failed", error=describe(error))
            message = "Some context could not be looked up, and the turn went on without it."
            events += [NoticeEvent(code="context_unavailable", message=message), diagnostic("context", error)]
    return events


async def set_prompt(running: Running, additions: list[ContextAddedEvent]) -> None:
    setup, context = running.services.setup, running.context
    if running.given:
        pieces = [running.given.system]
    else:
        own = await call(setup.system_prompt, context) if callable(setup.system_prompt) else setup.system_prompt
        if own is not None and not isinstance(own, str):
            raise ConfigurationError(f"The system_prompt callback must give a string, not {type(own).__name__}.")
        pieces = [own or "", setup.named_domain(context.domain).prompt]
        pieces += [instruct(context) for instruct in running.services.hooks.instructions]
        pieces += [addition.system or "" for addition in additions]
    running.context = context._with(system_prompt=scrub("\n\n".join(piece for piece in pieces if piece.strip())))


async def offered_tools(running: Running) -> dict[str, Tool]:
    setup, context = running.services.setup, running.context
    if running.given and not running.given.use_tools:
        return {}
    own = as_tools(await call(setup.tools, context) or ()) if callable(setup.tools) else setup.tools
    offered = [*own, *as_tools(setup.named_domain(context.domain).tools)]
    for offer in running.services.hooks.tools:
        offered += await offer(context)
    tools: dict[str, Tool] = {}
    for tool in offered:
        if tools.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(f"Two tools are called {tool.name}. Rename one with @tool(name=...).")
    return {name: tool for name, tool in tools.items() if name not in (context.options.disabled_tools or ())}
