"""Runs a recorded turn in a scratch application, with all that could cost or change anything taken out."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.guards import Guards
from turnlog.commands.agent.hooks import Domain, Hooks
from turnlog.commands.agent.model_choice import ModelChooser
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.agent.tools import Tool, as_tools
from turnlog.commands.agent.typed_answer import TypeCheck, judge
from turnlog.commands.answer_call import CallDecider
from turnlog.commands.debugging.compare import first_difference
from turnlog.commands.debugging.fakes import NO_REPLY, RecordedModel, RecordedTools
from turnlog.commands.debugging.recording import Recording
from turnlog.commands.debugging.report import Rerun, Side
from turnlog.commands.debugging.staging import Stager
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.ports.model import Model, ToolSpec
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.callbacks import call
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.worker import Worker
from turnlog.domain.content import Message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.owner import OPERATOR

Offer = Callable[[TurnContext], Awaitable[Sequence[Tool]]]

_FRAME = re.compile(r'^  File "(?P<file>.*)", line (?P<line>\d+).*\n(    .*\n)*', re.MULTILINE)


class Scratch(Protocol):
    """An application on an empty store, whose worker has not started. A rerun changes it for good."""

    config: Config
    setup: Setup
    hooks: Hooks
    store: EventStore
    repository: Repository
    worker: Worker
    turns: TurnReader
    decider: CallDecider


async def rerun(
    recording: Recording,
    stager: Stager,
    scratch: Scratch,
    models: Models,
    live_model: str | Model | None,
    *,
    todays_rules: bool,
) -> Rerun:
    """`todays_rules` is False where the tools were read from the log, and so lack their checks and approvers."""
    live, turn = live_model is not None, recording.turn
    _replace_hooks(scratch, recording)
    # What was recorded has passed the guards once. Only a live model says anything new.
    scratch.setup.guards = Guards(on_output=scratch.setup.guards.on_output if live else None)
    _replace_tools(scratch, RecordedTools(recording, live=live, todays_rules=todays_rules), turn.opening.domain)
    await stager.stage(turn, scratch.store, scratch.repository, scratch.config.name)
    # A model that proved to be gone is not tried again, since no provider is there to say so.
    conversation = (
        None if recording.changed_model else await scratch.repository.load(Conversation, turn.opening.conversation_id)
    )
    chooser = ModelChooser(replace(scratch.setup), models, scratch.store)
    choice = _ModelChoice(chooser, conversation, live_model, RecordedModel(recording), turn.fallbacks)
    scratch.setup.domains = {name: replace(domain, model=None) for name, domain in scratch.setup.domains.items()}
    if not live:
        scratch.setup.type_checks[turn.id] = _recorded_type_check(recording, scratch.config)
    scratch.setup.model, scratch.setup.resolve_model_id = choice.model, choice.model_id

    scratch.worker.start()
    while (outcome := await scratch.turns.wait(OPERATOR, turn.id)).status == "waiting":
        for call_id in (approval.tool_call_id for approval in outcome.approvals):
            decision = turn.decisions.get(call_id)
            approve, reason = (decision.approved, decision.reason) if decision else (True, None)
            await scratch.decider.decide(OPERATOR, turn.id, call_id, approve, actor="rerun", reason=reason)
    if choice.error:
        raise choice.error

    again = await Recording.read(scratch.store, turn.id)
    if again.turn.error and again.turn.error.code == "internal_error":
        again.turn.error = again.turn.error.model_copy(update={"message": await _raised(scratch.store, turn.id)})
    compared, side = scratch.hooks.rerun_compares, Side.of(again.turn)
    difference = None if live else await first_difference(recording, again, compared, todays_rules=todays_rules)
    if not live and _ends_with_the_recording(recording, again):
        side = side.model_copy(update={"status": "stopped", "error": None, "stop_reason": None, "answered": False})
    return Rerun(operation_id=turn.id, live=live, difference=difference, recorded=Side.of(turn), rerun=side)


def _ends_with_the_recording(recording: Recording, again: Recording) -> bool:
    """What cancelled or broke the recorded turn is not there in a rerun, so nobody knows how that would have ended."""
    if recording.turn.status == "completed":
        return False
    reply, error = recording.calls[-1].reply, again.turn.error
    broke_off = reply is not None and reply.stop_reason in ("failed", "cancelled")
    return error is None or NO_REPLY in error.message or (broke_off and len(again.calls) >= len(recording.calls))


async def _raised(store: EventStore, operation_id: str) -> str:
    """The turn's own message points to its log, which goes with the scratch store."""
    events = [item.event for item in await store.read(operation_id, types=[DiagnosticEvent.type])]
    detail = next((it.detail for it in events[::-1] if isinstance(it, DiagnosticEvent) and it.source == "turn"), "")
    frames = list(_FRAME.finditer(detail))
    if not frames:
        return f"The turn failed with an internal error. {detail}".strip()
    return f"The turn raised {detail[frames[-1].end() :].strip()} ({frames[-1]['file']}:{frames[-1]['line']})"


def use_recorded_setup(scratch: Scratch, recording: Recording, system: str, specs: Sequence[ToolSpec]) -> None:
    """Give the turn the system prompt and tools of its own request, and nothing of today's."""
    turn = recording.turn
    for addition in reversed(turn.additions):
        if addition.system:  # The turn appends these again.
            system = system.removesuffix(addition.system).removesuffix("\n\n")

    def was_asked(ctx: ToolContext) -> bool:
        return ctx.tool_call_id in turn.approvals

    async def never_run(context: ToolContext, arguments: dict[str, Any]) -> None:
        raise AssertionError("A rerun puts a stand-in in the place of each tool.")

    scratch.setup.system_prompt = system
    scratch.setup.tools = [Tool(spec=spec, run=never_run, needs_approval=was_asked) for spec in specs]
    scratch.setup.domains[turn.opening.domain] = Domain(turn.opening.domain)
    scratch.hooks.instructions.clear()
    scratch.hooks.tools.clear()


def _recorded_type_check(recording: Recording, config: Config) -> TypeCheck:
    """A type's own validators are not in the log, but what they said is."""
    schema = recording.turn.opening.output_schema or {}
    rejected = [(Message(role="assistant", parts=event.parts).text, event) for _, event in recording.turn.rejections]

    def check(value: object) -> list[str]:
        for place, (text, event) in enumerate(rejected):
            if judge(schema, text, config) == (value, []):
                del rejected[place]
                return list(event.errors)
        return []

    return check


def _replace_hooks(scratch: Scratch, recording: Recording) -> None:
    async def recorded_context(_: TurnContext) -> Sequence[Event]:
        return recording.turn.additions

    hooks = scratch.hooks
    hooks.context[:] = [recorded_context]
    hooks.on_result.clear()
    hooks.on_finish.clear()
    # A budget's callback may charge the tenant, and judges by today's usage.
    scratch.setup.before_model_call = None


def _replace_tools(scratch: Scratch, recorded: RecordedTools, domain: str) -> None:
    """Today's names, descriptions, argument checks and approval rules stay. Other domains' tools are never made."""

    def stand_ins(tools: Sequence[Tool | Callable[..., Any]]) -> list[Tool]:
        return [made.setdefault(id(item), (item, recorded.standing_for(*as_tools([item]))))[1] for item in tools]

    def offering(offer: Callable[[TurnContext], Any]) -> Offer:
        async def offer_stand_ins(context: TurnContext) -> Sequence[Tool]:
            return stand_ins([given] if isinstance(given := await call(offer, context), Tool) else given or ())

        return offer_stand_ins

    # A tool that two sources offer must stay one tool. Holding the original keeps its `id` from being used again.
    made: dict[int, tuple[object, Tool]] = {}
    setup = scratch.setup
    setup.tools = offering(setup.tools) if callable(setup.tools) else stand_ins(setup.tools)
    setup.domains = {
        name: replace(item, tools=stand_ins(item.tools) if name == domain else ())
        for name, item in setup.domains.items()
    }
    scratch.hooks.tools[:] = [offering(offer) for offer in scratch.hooks.tools]


class _ModelChoice:
    """Picks the model by the application's rules, and gives the turn only that object, so it reaches no other."""

    def __init__(
        self,
        chooser: ModelChooser,
        conversation: Conversation | None,
        live: str | Model | None,
        recorded: RecordedModel,
        fallbacks: int,
    ) -> None:
        self._fallbacks = fallbacks
        self.error: ConfigurationError | None = None
        self._chooser = chooser
        self._conversation = conversation
        self._live = live
        self._recorded = recorded
        self._chosen: Fallback | None = None

    async def model(self, context: TurnContext) -> Fallback:
        if self._chosen is None:
            try:
                self._chosen = Fallback(*await self._choose(context))
            except ConfigurationError as error:
                self.error = error
                raise
        return self._chosen

    async def model_id(self, context: TurnContext) -> str:
        return cast(Model, (await self.model(context)).models[0]).id

    async def _choose(self, context: TurnContext) -> list[Model]:
        if self._live is not None and not isinstance(self._live, str):
            return [self._live]
        chooser = self._chooser
        if self._live is not None:
            return [chooser.models.resolve(self._live, await chooser.models.default(chooser.setup, context))]
        choice = await chooser.choose(context, self._conversation, None)
        # No more backups than the turn used, or one that ran out of recorded replies would go on to the next.
        return [self._recorded.standing_for(model) for model in (choice.model, *choice.backups[: self._fallbacks])]
