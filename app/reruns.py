"""Wiring for reruns: a scratch copy of the application for each turn, in which that turn runs again."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Self

from turnlog.adapters.models import bodies
from turnlog.adapters.models.catalog import PROVIDERS, build_model, build_unsent_model
from turnlog.adapters.models.mock import MockModel
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.models import Models
from turnlog.commands.debugging.batch import Judging, judge, verdicts
from turnlog.commands.debugging.recording import ModelCall, Recording
from turnlog.commands.debugging.report import Rerun
from turnlog.commands.debugging.rerun import rerun, use_recorded_setup
from turnlog.commands.debugging.staging import Stager
from turnlog.commands.debugging.verdict import Verdict
from turnlog.commands.ports.model import Model, ModelRequest, Prepared
from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import ConfigurationError, ModelError, OutputError
from turnlog.domain.events.internal import AttemptFailedEvent
from turnlog.domain.memory.events import ConsolidationScheduledEvent
from turnlog.integrations import install_mcp
from turnlog.internals import Internals

_SCRATCH = {
    **dict.fromkeys(("redis_url", "embeddings", "mcp_servers", "metrics_port")),
    **dict.fromkeys(("otel", "metrics"), False),
    **dict.fromkeys(("drain_seconds", "pass_on_seconds"), 0),
    "dsn": ":memory:",
}
_LIFTED = {
    **dict.fromkeys(("max_reply_chars", "max_tool_calls", "max_tool_result_bytes"), 2**40),
    "max_json_depth": 150,
}
"""The absent application's limits are not in the log, and what was recorded has passed them."""


class Rerunner:
    """Runs turns again, also several at once. They share only the models' clients and the MCP servers.

    `as_recorded` takes the prompt, tools and model from each turn's own request, where its application is absent.
    """

    def __init__(self, app: Internals, model: str | Model | None = None, *, as_recorded: bool = False) -> None:
        self._app, self._live, self._as_recorded = app, model, as_recorded
        self._models = Models(build_unsent_model if model is None else build_model, PROVIDERS, app.arguments.models)
        self._mcp = Hooks()
        self._key_refusal: str | None = None
        # With the tools as they are already made, since a function's schema is slow to make.
        self._arguments = replace(
            app.arguments,
            tools=app.setup.tools,
            domains=tuple(app.domains.values()),
            projectors=(),
            consumers={},
            worker=False,
            create=True,
            own_turns_only=False,
            prepares=False,
        )

    async def __aenter__(self) -> Self:
        if not self._as_recorded:
            install_mcp(self._app.settings, self._mcp)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with AsyncExitStack() as stack:
            for close in (self._models.aclose, *self._mcp.on_close):
                stack.push_async_callback(close)

    def check_model(self) -> None:
        """Refuse a wrong name or a missing key once, and not for each turn. Where a callback chooses, it can't tell."""
        setup = replace(self._app.setup, domains=self._app.domains)
        if not isinstance(self._live, str) or setup.chooses_model:
            return
        errors = []
        for default in setup.fixed_models:
            try:
                self._models.resolve(self._live, default)
            except ConfigurationError as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    async def one(self, stager: Stager, operation_id: str) -> Rerun:
        recording = await Recording.read(stager.source, operation_id)
        recording.check()
        if self._key_refusal:
            raise ModelError(f"Not run, since the provider had refused the key: {self._key_refusal}")
        if self._app.setup.create_agent:
            raise ConfigurationError("A rerun needs the built-in agent, and this application has one of its own.")
        changes = _SCRATCH | (self._recorded_settings(recording) if self._as_recorded else {})
        scratch_app = Internals(self._arguments, self._app.settings.model_copy(update=changes))
        scratch_app.setup.resolve_model_id = self._app.setup.resolve_model_id
        async with scratch_app as scratch:
            scratch.hooks.tools += self._mcp.tools
            if self._as_recorded:
                body = await recording.body(recording.first_answer_call)
                use_recorded_setup(scratch, recording, bodies.system_prompt_of(body), bodies.tools_of(body))
                if self._live is None:
                    models = [await _unsent_model(recording, call) for call in recording.first_calls]
                    scratch.setup.model, scratch.setup.resolve_model_id = Fallback(*models), lambda _: models[0].id
            result = await rerun(
                recording, stager, scratch, self._models, self._live, todays_rules=not self._as_recorded
            )
            if result.live and result.rerun.error and await self._key_was_refused(scratch.store, operation_id):
                self._key_refusal = result.rerun.error
            return result

    async def _key_was_refused(self, scratch: EventStore, operation_id: str) -> bool:
        """For every turn, that is. Where a callback chooses the model, the next turn may have another key."""
        if isinstance(self._live, str) and replace(self._app.setup, domains=self._app.domains).chooses_model:
            return False
        failures = await scratch.read(operation_id, types=[AttemptFailedEvent.type])
        return any(isinstance(it.event, AttemptFailedEvent) and it.event.status == 401 for it in failures[-1:])

    async def judged(self, source: EventStore, operation_id: str, judging: Judging) -> Verdict:
        return await judge(partial(self.one, Stager(source)), operation_id, judging)

    def many(self, source: EventStore, operation_ids: Sequence[str], judging: Judging) -> AsyncGenerator[Verdict, None]:
        return verdicts(partial(self.one, Stager(source)), operation_ids, judging)

    def _recorded_settings(self, recording: Recording) -> dict[str, Any]:
        """A live model gets as many calls as the turn had, and no fewer than any turn."""
        turn, settings = recording.turn, self._app.settings
        ran_out = turn.error and turn.error.code == OutputError.code
        rejections = len(turn.rejections)
        return {
            **_LIFTED,
            "enable_hms": recording.has(ConsolidationScheduledEvent.type),
            "max_model_calls": max(len(turn.replies), settings.max_model_calls),
            "output_retries": max(rejections - 1, 0) if ran_out else max(rejections, settings.output_retries),
        }


async def rerun_turn(
    app: Internals, source: EventStore, operation_id: str, model: str | Model | None, *, as_recorded: bool = False
) -> Rerun:
    async with Rerunner(app, model, as_recorded=as_recorded) as rerunner:
        return await rerunner.one(Stager(source), operation_id)


async def rerun_turns(
    app: Internals, source: EventStore, operation_ids: Sequence[str], model: str | Model | None, judging: Judging
) -> AsyncGenerator[Verdict, None]:
    async with Rerunner(app, model) as rerunner:
        rerunner.check_model()
        async with aclosing(rerunner.many(source, operation_ids, judging)) as found:
            async for verdict in found:
                yield verdict


async def _unsent_model(recording: Recording, first: ModelCall | None) -> Model:
    """Like the one that made this call. One that failed before it made any stands for nothing, and fails again."""
    turn = recording.turn
    if first is None and turn.fallbacks:
        return _UnusableModel()
    call = first or recording.first_answer_call
    request, model_id = call.request, call.request.model if turn.fallbacks else str(turn.model)
    body = await recording.body(call)
    return bodies.unsent_model_like(
        model_id, body, turn.opening.options, request.context_window or None, request.adjustments
    )


class _UnusableModel(MockModel):
    def prepare(self, request: ModelRequest) -> Prepared:
        raise ModelError("The recorded model could not take the request.")
