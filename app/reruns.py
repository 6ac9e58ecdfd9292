"""Wiring for a rerun: a scratch copy of the application, in which the recorded turn runs again."""

from contextlib import aclosing
from typing import Any

from turnlog.adapters.models import bodies
from turnlog.adapters.models.catalog import PROVIDERS, build_unsent_model
from turnlog.adapters.models.mock import MockModel
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.models import Models
from turnlog.commands.debugging.recording import ModelCall, Recording
from turnlog.commands.debugging.report import Rerun
from turnlog.commands.debugging.rerun import rerun, use_recorded_setup
from turnlog.commands.ports.model import Model, ModelRequest, Prepared
from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import ModelError, OutputError
from turnlog.domain.memory.events import ConsolidationScheduledEvent
from turnlog.internals import Internals

_LIFTED = {
    **dict.fromkeys(("max_reply_chars", "max_tool_calls", "max_tool_result_bytes"), 2**40),
    "max_json_depth": 150,
}
"""The absent application's limits are not in the log, and what was recorded has passed them."""


async def rerun_turn(
    app: Internals, source: EventStore, operation_id: str, model: str | Model | None, *, as_recorded: bool = False
) -> Rerun:
    """`as_recorded` takes the prompt, tools and model from the turn's own request, where its application is absent."""
    recording = await Recording.read(source, operation_id)
    recording.check()
    changes: dict[str, Any] = (
        {"enable_hms": recording.has(ConsolidationScheduledEvent.type), **_LIFTED} if as_recorded else {}
    )
    if as_recorded:  # A live model gets as many calls as the turn had, and no fewer than any turn.
        changes["max_model_calls"] = max(len(recording.turn.replies), app.settings.max_model_calls)
        changes["output_retries"] = max(len(recording.turn.rejections), app.settings.output_retries)
        if recording.turn.error and recording.turn.error.code == OutputError.code:
            changes["output_retries"] = max(len(recording.turn.rejections) - 1, 0)
    scratch_app = app.derive(
        dsn=":memory:",
        redis_url="",
        worker=False,
        create=True,
        projectors=(),
        consumers={},
        drain_seconds=0,
        pass_on_seconds=0,
        otel=False,
        own_turns_only=False,
        **changes,
    )
    async with scratch_app as scratch, aclosing(Models(build_unsent_model, PROVIDERS, app.arguments.models)) as unsent:
        if as_recorded:
            body = await recording.body(recording.first_answer_call)
            use_recorded_setup(scratch, recording, bodies.system_prompt_of(body), bodies.tools_of(body))
            if model is None:
                models = [await _unsent_model(recording, call) for call in recording.first_calls]
                scratch.setup.model, scratch.setup.resolve_model_id = Fallback(*models), lambda _: models[0].id
        return await rerun(recording, scratch, unsent if model is None else scratch.models, model)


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
