"""Wiring for a rerun: a scratch copy of the application, in which the recorded turn runs again."""

from contextlib import aclosing

from turnlog.adapters.models import bodies
from turnlog.adapters.models.catalog import PROVIDERS, build_unsent_model
from turnlog.commands.agent.models import Models
from turnlog.commands.debugging.recording import Recording
from turnlog.commands.debugging.report import Rerun
from turnlog.commands.debugging.rerun import rerun, use_recorded_setup
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.store import EventStore
from turnlog.domain.memory.events import ConsolidationScheduledEvent
from turnlog.internals import Internals


async def rerun_turn(
    app: Internals, source: EventStore, operation_id: str, model: str | Model | None, *, as_recorded: bool = False
) -> Rerun:
    """`as_recorded` takes the prompt, tools and model from the turn's own request, where its application is absent."""
    recording = await Recording.read(source, operation_id)
    recording.check()
    changes = {"enable_hms": recording.has(ConsolidationScheduledEvent.type)} if as_recorded else {}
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
            first, turn = recording.first_answer_call, recording.turn
            body = await recording.body(first)
            use_recorded_setup(scratch, recording, bodies.system_prompt_of(body), bodies.tools_of(body))
            if model is None:
                scratch.setup.model = recorded_model = bodies.unsent_model_like(
                    str(turn.model),
                    body,
                    turn.opening.options,
                    first.request.context_window or None,
                    first.request.adjustments,
                )
                scratch.setup.resolve_model_id = lambda _: recorded_model.id
        return await rerun(recording, scratch, unsent if model is None else scratch.models, model)
