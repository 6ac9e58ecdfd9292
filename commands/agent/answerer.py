"""Answering a claimed turn."""

from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from turnlog.commands.agent.attempt import Attempts
from turnlog.commands.agent.children import Children
from turnlog.commands.agent.compaction import ContextWindow
from turnlog.commands.agent.context import TurnContext, with_fields
from turnlog.commands.agent.fallback import another_model_may_avoid
from turnlog.commands.agent.guarded_output import GuardedText
from turnlog.commands.agent.history import History
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.loop import agent_loop
from turnlog.commands.agent.model_call import ModelCaller, with_retries
from turnlog.commands.agent.model_choice import ModelChoice, ModelChooser
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.agent.own_agent import run_own_agent
from turnlog.commands.agent.pending_calls import PendingCalls
from turnlog.commands.agent.prepare import Preparation, turn_context
from turnlog.commands.agent.request_log import RequestLog
from turnlog.commands.agent.result_reader import result_reader
from turnlog.commands.agent.tool_offer import TOOLS_UNAVAILABLE
from turnlog.commands.agent.tool_runner import ToolRunner
from turnlog.commands.agent.tools import Tool, tokens_of
from turnlog.commands.agent.typed_answer import judge_guarded
from turnlog.commands.attachments import Attachments
from turnlog.commands.ports.model import ModelRequest
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.turn_runner import Effects
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Message, unshared
from turnlog.domain.errors import TurnlogError, UnknownModelError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import MODEL_CHANGED, Status
from turnlog.domain.needs import Needs
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.steps import End, Wait
from turnlog.domain.turn.usage import TokenCounts


@dataclass(frozen=True)
class TurnAnswerer:
    """Puts together what one turn needs, and runs the loop or the user's own agent."""

    config: Config
    setup: Setup
    hooks: Hooks
    models: Models
    chooser: ModelChooser
    repository: Repository
    history: History
    requests: RequestLog
    attachments: Attachments
    store: EventStore
    children: Children

    async def answer(self, claim: Claim) -> Wait | End:
        if claim.buffer.turn.opening.parent_id is None:
            return await self._answer(claim)
        async with self.children.reporting(claim):
            return await self._answer(claim)

    async def catch_up(self, claim: Claim) -> None:
        await self.children.catch_up(claim)

    async def _answer(self, claim: Claim) -> Wait | End:
        buffer, detached = claim.buffer, claim.detached
        create_agent = None if buffer.turn.opening.detached else self.setup.create_agent
        if end := buffer.turn.reason_not_to_run(own_agent=bool(create_agent), has_context=bool(detached)):
            return end
        files: dict[str, str] = {}
        context = turn_context(buffer.turn, claim.conversation, partial(self._history, claim, files))
        if create_agent:
            prepare = Preparation(self.setup, self.hooks)
            return await run_own_agent(claim, context, prepare, self.chooser, self.repository, self.config)
        choice = await self._choose(claim, context)
        while True:
            try:
                return await self._answer_with(choice, claim, context, files)
            except Exception as error:
                if (successor := self._successor(choice, claim, error)) is None:
                    raise
                choice, claim.context_limit = successor, None

    def _successor(self, failed: ModelChoice, claim: Claim, error: Exception) -> ModelChoice | None:
        """The model that takes over after this error, if any. The window is fitted afresh, since its own may differ."""
        if failed.backups and another_model_may_avoid(error, came_from_the_model=error is claim.model_failure):
            backup, *rest = failed.backups
            if not isinstance(error, TurnlogError):
                claim.buffer.add(diagnostic("model", error))
            cause = error.code if isinstance(error, TurnlogError) else "internal_error"
            get_logger().warning("model_fell_back", failed=failed.model.id, model=backup.id, code=cause)
            claim.buffer.execute(lambda turn: turn.fall_back(failed.model.id, backup.id, cause))
            return ModelChoice(backup, backups=rest)
        if isinstance(error, UnknownModelError) and (default := self.chooser.after_retirement(failed)):
            claim.buffer.execute(partial(Turn.supersede_attempt, reason=error.code))
            return default
        return None

    async def _choose(self, claim: Claim, context: TurnContext) -> ModelChoice:
        if (detached := claim.detached) is None:
            return await self.chooser.choose(context, claim.conversation, claim.buffer.turn)
        if not detached.model:
            return await self.chooser.choose(context, None, claim.buffer.turn)
        default = await self.models.default(self.setup, context)
        return ModelChoice(
            self.models.resolve(detached.model, default) if isinstance(detached.model, str) else detached.model
        )

    async def _answer_with(
        self, choice: ModelChoice, claim: Claim, context: TurnContext, files: dict[str, str]
    ) -> Wait | End:
        buffer, model, prepare = claim.buffer, choice.model, Preparation(self.setup, self.hooks)
        await model.load()
        context = with_fields(context, model_id=model.id)
        if not buffer.turn.started:
            added = await prepare.added_context(context)
            await buffer.commit(lambda turn: turn.start_message(model.id, new_id("msg"), added))
        if choice.notice:
            buffer.execute(partial(Turn.notify, code=MODEL_CHANGED, message=choice.notice))
        context = await prepare.with_prompt(context, buffer.turn.additions, claim.detached)
        missing: list[str] = []
        tools = await prepare.tools(context, missing)
        for message in missing:
            buffer.execute(partial(Turn.notify, code=TOOLS_UNAVAILABLE, message=message))

        before = partial(prepare.before_model_call, context) if self.setup.before_model_call else None
        filters, review = partial(prepare.text_filters, context), partial(prepare.reviewed, context)
        guards = self.setup.guards
        guard_text = partial(GuardedText, guards.on_output, context) if guards.on_output else None
        schema, type_check = context.output_schema, self.setup.type_checks.get(context.operation_id)
        verdict = None if schema is None else partial(judge_guarded, context, self.config, type_check, guards.on_output)
        attempts = Attempts(
            *(claim, model, choice.origin, self.requests, files, before, filters, review),
            *(self.config, self.setup.events, guard_text, verdict),
        )
        specs = [tool.spec for tool in tools.values()]
        most_bytes = self.config.max_stream_bytes
        request = ModelRequest(
            context.system_prompt, (), specs, context.options, max_stream_bytes=most_bytes, output_schema=schema
        )
        call_model = partial(with_retries, attempts, self.config, bool(choice.backups))
        window = ContextWindow(claim, self.history, model, request, tokens_of(tools.values()), call_model)
        caller = ModelCaller(request, window, call_model, partial(self.attachments.with_data, loaded=files))
        runner = ToolRunner(
            *(claim, context, tools, self.hooks.on_result, self.repository, self.config, self.setup.events, guards),
            PendingCalls(claim, self.config, self.store, self.children),
            partial(self._reader, claim, window),
        )
        return await agent_loop(claim, caller, runner, self.config)

    def _reader(self, claim: Claim, window: ContextWindow) -> Tool:
        return result_reader(claim.buffer, partial(self._earlier_result, claim), lambda: window.part_tokens)

    async def _earlier_result(self, claim: Claim, handle: str) -> str | None:
        has_history = not claim.buffer.turn.opening.detached
        return await self.history.result(claim.conversation, handle) if has_history else None

    def needs_met(self) -> list[Needs]:
        own = (model if isinstance(model, str) else model.id for model in self.setup.fixed_models)
        models = {None, *self.models.given_ids, *own}
        return [Needs(domain, model) for domain in self.setup.domains for model in models]

    def price(self, model_id: str, counts: TokenCounts) -> Decimal | None:
        return self.models.price(self.setup, model_id, counts)

    async def closing_effects(self, turn: Turn, status: Status) -> Effects:
        events: list[Event] = []
        aggregates: list[Aggregate] = []
        for react in self.hooks.on_finish:
            try:
                effects = await react(turn, status)
            except Exception as error:
                get_logger().warning("on_finish_failed", error=describe(error))
                effects = Effects([diagnostic("on_finish", error)])
            events += effects.events
            aggregates += effects.aggregates
        return Effects(events, aggregates)

    async def _history(self, claim: Claim, files: dict[str, str]) -> list[Message]:
        conversation = claim.conversation
        summary = None if claim.buffer.turn.opening.parent_id else conversation.summary
        earlier = await self.history.messages(summary, conversation.entries_before(claim.buffer.turn.id))
        return unshared(await self.attachments.with_data([*earlier, claim.buffer.turn.messages()[0]], files))
