"""Seeing what a model was sent, and running a turn again."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from turnlog.adapters.models.catalog import PROVIDERS, build_unsent_model
from turnlog.adapters.store.opening import open_store
from turnlog.commands.agent.models import Models
from turnlog.commands.agent.request_log import past_request
from turnlog.commands.follow_turn import opening_of
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.store import Store
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.features.base import AppBase

if TYPE_CHECKING:
    from turnlog.commands.debugging.report import Rerun

_PAGE = 1_000


class DebuggingApp(AppBase):
    async def request(self, operation_id: str, attempt: int | None = None) -> dict[str, Any]:
        """The JSON body of an attempt (from 1; the last by default), from the log and checked against its digest."""
        if attempt is not None and (type(attempt) is not int or attempt < 1):
            raise InvalidInputError(f"Attempts are numbered from 1, so {attempt!r} is not one.")
        services = self._open.services
        await opening_of(services, None, operation_id)
        return (await services.log.call(past_request, services.store, operation_id, attempt)).body

    async def rerun(self, operation_id: str, *, model: str | Model | None = None) -> "Rerun":
        """Run a turn again in a scratch store, with today's code and the recorded replies and tool results.

        With `model`, that model is asked in place of the recorded replies. No tool runs in either case.
        """
        services = self._open.services
        await opening_of(services, None, operation_id)
        return await rerun_turn(self, services.store, operation_id, model)


async def rerun_turn(
    app: AppBase, source: Store, operation_id: str, model: str | Model | None, *, as_recorded: bool = False
) -> "Rerun":
    """`as_recorded` takes the prompt, tools and model from the turn's own request, for want of its application."""
    from turnlog.adapters.models import bodies
    from turnlog.commands.debugging.recording import Recording
    from turnlog.commands.debugging.rerun import rerun, use_recorded_setup

    recording = await asyncio.to_thread(Recording.read, source, operation_id)
    recording.check()
    changes: dict[str, Any] = {"enable_hms": recording.used_memory} if as_recorded else {}
    scratch_app = app._derive(
        dsn=":memory:", redis_url="", worker=False, create=True, projectors=(), drain_seconds=0, otel=False, **changes
    )
    async with scratch_app:
        scratch = scratch_app._open
        setup, models = scratch.services.setup, scratch.services.models
        if as_recorded:
            first, turn = recording.first_answer_call, recording.turn
            body = await asyncio.to_thread(recording.body, first)
            use_recorded_setup(scratch.services, recording, bodies.system_prompt_of(body), bodies.tools_of(body))
            if model is None:
                setup.model = recorded_model = bodies.unsent_model_like(
                    str(turn.model), body, turn.opening.options, first.request.context_window or None
                )
                setup.resolve_model_id = lambda _: recorded_model.id
        async with AsyncExitStack() as stack:
            if model is None:
                models = Models(build_unsent_model, PROVIDERS, app._models)
                stack.push_async_callback(models.aclose)
            return await rerun(recording, scratch.services, scratch.worker, models, model)


@asynccontextmanager
async def opened_export(path: str | os.PathLike[str]) -> AsyncIterator[Store]:
    from turnlog.features.lifecycle import export_as_store

    async with export_as_store(path) as dsn:
        store = await asyncio.to_thread(open_store, dsn, create=False)
        try:
            yield store
        finally:
            await asyncio.to_thread(store.close)


async def last_asked_turn(store: Store) -> str:
    """An export of a turn holds its conversation up to that turn, so this is the one that was exported."""

    def find() -> str:
        found, after, head = None, 0, store.head()
        while page := store.page(after, head, types=("model_request",), limit=_PAGE):
            found, after = page[-1].originator_id, page[-1].position
        if found is None:
            raise NotFoundError("The export holds no turn with a model request.")
        return found

    return await asyncio.to_thread(find)
