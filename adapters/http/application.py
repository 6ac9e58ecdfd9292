"""What the routes need from the application, which this layer can't import. mypy checks that `Turnlog` fits."""

from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import date, datetime
from typing import Any, Protocol

from turnlog.commands.add_messages import MessageAdder
from turnlog.commands.answer_call import CallDecider
from turnlog.commands.attachments import Attachments
from turnlog.commands.branching.edit import TurnEditor
from turnlog.commands.cancel_turn import TurnCanceller
from turnlog.commands.erasure.receipt import Receipt
from turnlog.commands.find_answer import AnswerFinder
from turnlog.commands.follow_conversation import ConversationFollower
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.memory.memory import Memory
from turnlog.commands.memory.service import MemoryService
from turnlog.commands.mentions import Mentions
from turnlog.commands.operating.status import Status
from turnlog.commands.record_event import Recorder
from turnlog.commands.resolve_call import CallResolver
from turnlog.commands.send_message import MessageSender, Started
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.strategies import Strategies
from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.streams.views import ApprovalView, ConversationView, MessageView, OperationView
from turnlog.projections.usage import UsageRow


class User(Protocol):
    """The part of `Client` that the routes use."""

    @property
    def memory(self) -> Memory: ...

    @property
    def strategies(self) -> Strategies: ...

    @property
    def experiments(self) -> Experiments: ...

    async def cancel_chat_operation(self, operation_id: str) -> bool: ...

    async def rename(self, stream_id: str, title: str) -> None: ...

    async def fork(self, operation_id: str, *, new_stream_id: str | None) -> str: ...

    async def edit(self, operation_id: str, message: str, *args: Any, **arguments: Any) -> Started: ...

    async def regenerate(self, operation_id: str, *args: Any, **arguments: Any) -> Started: ...

    async def delete(self, stream_id: str) -> Receipt: ...

    async def conversations(
        self, *, search: str | None, site_id: str | None, limit: int, before: int | None
    ) -> list[ConversationView]: ...

    async def conversation(self, stream_id: str) -> ConversationView: ...

    async def messages(
        self, stream_id: str, *, limit: int | None = None, before: int | None = None
    ) -> list[MessageView]: ...

    async def operation(self, operation_id: str) -> OperationView: ...

    async def active_operations(self, stream_id: str | None) -> list[OperationView]: ...


class Application(AbstractAsyncContextManager[object], Protocol):
    """The part of `Turnlog` that the routes use."""

    def as_user(self, tenant_id: str, user_id: str, *, claims: Mapping[str, Any] | None = None) -> User: ...

    def shared_memory(self, tenant_id: str) -> Memory: ...

    async def log(
        self,
        *,
        tenant_id: str,
        user_id: str | None,
        stream_id: str | None,
        since: datetime | None,
        until: datetime | None,
        status: str | None,
        model: str | None,
        tool: str | None,
        tool_failed: bool,
        metadata: Mapping[str, Any] | None,
        text: str | None,
        rating: str | None,
        limit: int,
        before: int | None,
    ) -> list[OperationView]: ...

    async def conversations(
        self, *, tenant_id: str, search: str | None, limit: int, before: int | None
    ) -> list[ConversationView]: ...

    async def approvals(self, *, tenant_id: str, user_id: str | None) -> list[ApprovalView]: ...

    async def usage(
        self, *, tenant_id: str, user_id: str | None, since: date, by: Collection[str]
    ) -> list[UsageRow]: ...

    async def status(self) -> Status: ...

    async def metrics(self) -> str: ...


class UseCases(Protocol):
    """For what the public API has no verb for, such as an operator who acts within one tenant."""

    sender: MessageSender
    adder: MessageAdder
    follower: ConversationFollower
    turns: TurnReader
    canceller: TurnCanceller
    decider: CallDecider
    resolver: CallResolver
    answers: AnswerFinder
    editor: TurnEditor
    mentions: Mentions
    recorder: Recorder
    attachments: Attachments
    strategies: StrategyRepository
    memory: MemoryService
    read_models: ProjectionEngine
