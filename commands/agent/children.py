"""Starting a child turn, and copying its events to the turns above it.

Only a turn's worker may write to it. A parked turn has none, so there its children's workers do the copying.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from turnlog.commands.agent.context import TurnContext, with_fields
from turnlog.commands.agent.guards import NOTHING_LEFT
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.later_results import Delegate
from turnlog.commands.agent.models import Setup
from turnlog.commands.agent.typed_answer import schema_of
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.content import ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import (
    ConfigurationError,
    GuardError,
    InvalidInputError,
    LimitError,
    Refused,
    StoreError,
    TurnlogError,
)
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import ServerContextEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.jsonable import json_text
from turnlog.domain.options import TurnOptions
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import ToolOutput

_COPY_EVERY_SECONDS = 0.1
_PAGE = 500
_INHERITED = {"time_zone", "disabled_tools", "disable_rag"}
_NAMING_A_MODEL = {"provider_override", "model_override"}


class Children:
    def __init__(self, config: Config, setup: Setup, hooks: Hooks, store: EventStore, repository: Repository) -> None:
        self._config, self._setup, self._store, self._repository = config, setup, store, repository
        self._hooks = hooks
        self._copying: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def start(self, claim: Claim, call: ToolCallPart, context: TurnContext, asked: Delegate) -> ToolOutput | None:
        """Gives an error for the model if there can be no such child."""
        try:
            opening = await self._opening(claim.buffer.turn, call.id, context, asked)
            await claim.change_conversation(partial(self._commit, claim, call, opening, asked))
        except (InvalidInputError, ConfigurationError, Refused, GuardError) as error:
            return ToolOutput(f"Nothing was delegated. {error}", "error")
        return None

    async def answer_of(self, child_id: str) -> ToolOutput:
        """Of a child that has ended."""
        try:
            child = await self._store.load(Turn, child_id)
        except StoreError:
            child = None
        if child is None or child.status is None:
            return ToolOutput("The turn that was delegated to is damaged or missing.", "unknown")
        if child.status == "completed":
            return ToolOutput(child.text if child.opening.output_schema is None else json_text(child.output))
        why = f"failed: {child.error.message}" if child.error else "was cancelled."
        so_far = f"\n\nIt had said: {child.text}" if child.text else ""
        return ToolOutput(f"The turn that was delegated to {why}{so_far}", "error")

    async def catch_up(self, claim: Claim) -> None:
        """Copy what a running turn's children have logged."""
        for call_id in _answered_by_children(claim.buffer.turn):
            async for page in self._news(claim.buffer.turn, call_id):
                await claim.buffer.commit(partial(Turn.copy_child, call_id=call_id, events=page))
                if claim.buffer.crowded:
                    await claim.buffer.sync()

    def following(self, claim: Claim) -> AbstractAsyncContextManager[None]:
        """While a turn's own tools run, it keeps up with its children, or their approvals could expire unseen."""
        return _copying_meanwhile(partial(self.catch_up, claim))

    def reporting(self, claim: Claim) -> AbstractAsyncContextManager[None]:
        """While a child runs, its events reach the turns above it. What is missed here they copy when they wake."""
        reported = 0

        async def report() -> None:
            nonlocal reported
            if (durable := claim.buffer.durable.version) > reported and await self._report(claim.buffer.turn):
                reported = durable

        return _copying_meanwhile(report)

    async def _report(self, child: Turn) -> bool:
        """False if a turn above is running, and so must be tried again."""
        while parent_id := child.opening.parent_id:
            async with self._copying.setdefault(parent_id, asyncio.Lock()):  # Or siblings would conflict.
                parent = await self._store.load(Turn, parent_id)
                if parent is None or parent.status:
                    break
                if parent.worker:
                    return False
                for call_id in [key for key in _answered_by_children(parent) if parent.children[key] == child.id]:
                    async for page in self._news(parent, call_id):
                        parent.copy_child(call_id, page)
                        await self._repository.save(parent)
            child = parent
        return True

    async def _news(self, parent: Turn, call_id: str) -> AsyncIterator[Sequence[Recorded]]:
        """A child that is damaged has no more of them, and its parent goes on."""
        after, child_id = parent.copied_through.get(call_id, 0), parent.children[call_id]
        with suppress(StoreError):
            while page := await self._store.read(child_id, after=after, limit=_PAGE):
                after = page[-1].originator_version
                yield [item for item in page if not self._setup.events.is_internal(item.event)]

    async def _opening(self, parent: Turn, call_id: str, context: TurnContext, asked: Delegate) -> UserMessageEvent:
        config, own, domain = self._config, parent.opening, self._setup.named_domain(asked.domain)
        if not asked.message.strip():
            raise InvalidInputError("The message is blank.")
        of_child = with_fields(context, domain=domain.name, detached=True, parent_id=parent.id, trigger=None)
        text = await self._setup.guards.said(of_child, "user", asked.message)
        if not text.strip():
            raise Refused(NOTHING_LEFT)
        if len(text) > config.max_message_chars:
            raise LimitError(f"The message has more than {config.max_message_chars:,} characters (max_message_chars).")
        schema = None if asked.output_type is None else await asyncio.to_thread(schema_of, asked.output_type, config)
        inherited = _INHERITED if domain.model else _INHERITED | _NAMING_A_MODEL
        metadata = dict(own.metadata)
        for hook in self._hooks.child_metadata:
            metadata.update(await hook(parent.id, call_id))
        return UserMessageEvent(
            **{name: getattr(own, name) for name in ("tenant_id", "user_id", "stream_id", "conversation_id", "app")},
            text=text,
            message_id=new_id("msg"),
            domain=domain.name,
            site_id=own.site_id,
            metadata=metadata,
            options=TurnOptions(**own.options.model_dump(include=inherited)),
            given_model=None if domain.model else own.given_model,
            output_schema=schema,
            detached=True,
            parent_id=parent.id,
            root_id=own.root_id or parent.id,
        )

    async def _commit(
        self, claim: Claim, call: ToolCallPart, opening: UserMessageEvent, asked: Delegate, conversation: Conversation
    ) -> None:
        parent, config = claim.buffer.turn, self._config
        if parent.id in conversation.cancels:
            raise Refused("The turn was cancelled.")
        if conversation.key_of(parent.id, call.id) in conversation.resolutions:  # Its giver was told that it counts.
            conversation.open_call(parent.id, call.id, "deferred", None)
            return await claim.buffer.commit(lambda turn: turn.await_result(call, "deferred", None), [conversation])
        if conversation.depth_of(parent.id) >= config.max_child_depth:
            raise LimitError(f"Turns may delegate at most {config.max_child_depth} deep (max_child_depth).")
        if conversation.child_count >= config.max_children:
            raise LimitError(f"A turn has at most {config.max_children:,} children, at any depth (max_children).")
        child = Turn.begin(new_id("op", 12), opening, ServerContextEvent(claims=parent.server_context.claims))
        self._setup.keep_type(child.id, asked.output_type)
        conversation.start_child(parent.id, call.id, child.id)
        await claim.buffer.commit(lambda turn: turn.await_result(call, "child", None, child.id), [conversation, child])
        return None


@asynccontextmanager
async def _copying_meanwhile(copy: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            await asyncio.sleep(_COPY_EVERY_SECONDS)
            # Such as a conflict with the parent's next worker. Whatever stops the turn also reaches its own task.
            with suppress(TurnlogError):
                await copy()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await cancel_all([task])


def _answered_by_children(turn: Turn) -> list[str]:
    return [call_id for call_id, call in turn.pending.items() if call.kind == "child"]
