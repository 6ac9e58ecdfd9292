"""Starting, following and steering turns."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from turnlog.commands import follow_turn as control
from turnlog.commands.attachments import Attachment
from turnlog.commands.follow_turn import TurnOutcome
from turnlog.commands.send_message import Started, Submission, submit
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import Logged, TimestampedEvent
from turnlog.domain.options import Mention, OnBusy, ReasoningEffort
from turnlog.domain.owner import check_name
from turnlog.domain.text import scrub
from turnlog.features.base import AppBase, ClientBase

_PAGE = 1_000


class TurnArguments(TypedDict, total=False):
    metadata: Mapping[str, Any] | None
    idempotency_key: str | None
    on_busy: OnBusy
    site_id: str | None
    domain: str | None
    mentions: Sequence[Mention | Mapping[str, Any]] | None
    attachments: Sequence[Attachment] | None
    provider_override: str | None
    model_override: str | None
    reasoning_effort: ReasoningEffort | None
    reasoning_budget: int | None
    temperature: float | None
    seed: int | None
    context_size: int | None
    response_tokens: int | None
    disabled_tools: Sequence[str] | None
    disable_rag: bool | None


_BESIDE_OPTIONS = ("metadata", "idempotency_key", "on_busy", "site_id", "domain", "mentions", "attachments")


def submission(message: str, stream_id: str | None, arguments: Mapping[str, Any], **internal: Any) -> Submission:
    options = {name: value for name, value in arguments.items() if name not in _BESIDE_OPTIONS}
    fields = {name: arguments[name] for name in _BESIDE_OPTIONS if arguments.get(name) is not None}
    return Submission(text=message, stream_id=stream_id, options=options, **fields, **internal)


class TurnsClient(ClientBase):
    async def start_chat_stream(
        self, message: str, stream_id: str | None = None, **arguments: Unpack[TurnArguments]
    ) -> Started:
        """Accept a message durably, and give `(operation_id, stream_id)`. The turn then runs by itself."""
        return await self._submit(submission(message, stream_id, arguments))

    def subscribe(self, operation_id: str, after: int = 0) -> AsyncGenerator[TimestampedEvent, None]:
        """The turn's events after the version `after`, live or long past, up to `message_end`."""
        return control.subscribe(self._open.services, self._owner, operation_id, after)

    async def ask(self, message: str, stream_id: str | None = None, **arguments: Unpack[TurnArguments]) -> TurnOutcome:
        """Start a turn and `wait` for it."""
        started = await self.start_chat_stream(message, stream_id, **arguments)
        return await self.wait(started.operation_id)

    async def wait(self, operation_id: str) -> TurnOutcome:
        """Give the outcome when the turn has ended, or is `waiting` for an approval."""
        return await control.wait(self._open.services, self._owner, operation_id)

    async def cancel_chat_operation(self, operation_id: str) -> bool:
        """Stop a turn, wherever it runs. False means that it was already over, or is unknown."""
        return await control.cancel(self._open.services, self._owner, operation_id)

    async def decide(
        self, operation_id: str, tool_call_id: str, approve: bool = True, *, reason: str | None = None
    ) -> bool:
        """Approve or deny a waiting call. False means that it was too late, and nothing changed."""
        return await control.decide(
            self._open.services, self._owner, operation_id, tool_call_id, approve, actor=self.user_id, reason=reason
        )

    async def rename(self, stream_id: str, title: str) -> None:
        conversations, stream_id = self._open.services.conversations, check_name("stream_id", stream_id)
        await conversations.update_stream(
            self._owner, stream_id, lambda conversation: conversation.rename(scrub(title))
        )

    async def _submit(self, submission: Submission) -> Started:
        runtime = self._open
        return await submit(runtime.services, runtime.worker, self._owner, submission)


class TurnsApp(AppBase):
    def subscribe(self, operation_id: str, after: int = 0) -> AsyncGenerator[TimestampedEvent, None]:
        """Follow anyone's turn, with its internal events."""
        return control.subscribe(self._open.services, None, operation_id, after, internal=True)

    async def cancel(self, operation_id: str) -> bool:
        """Stop anyone's turn. False means that it was already over, or is unknown."""
        return await control.cancel(self._open.services, None, operation_id)

    async def decide(
        self,
        operation_id: str,
        tool_call_id: str,
        approve: bool = True,
        *,
        actor: str = "operator",
        reason: str | None = None,
    ) -> bool:
        """Approve or deny any waiting call, also one that its user may not."""
        services, actor = self._open.services, check_name("actor", actor)
        return await control.decide(services, None, operation_id, tool_call_id, approve, actor=actor, reason=reason)

    async def events(self, after: int = 0) -> AsyncGenerator[Logged, None]:
        """The whole log in order, from the position `after` to where it ends now."""
        if not isinstance(after, int) or not 0 <= after < 2**62:
            raise InvalidInputError(f"after is the position of the last event seen, or 0, and not {after!r}.")
        log = self._open.services.log
        head = await log.call(log.store.head)
        while page := await log.call(log.store.page, after, head, limit=_PAGE):
            for logged in page:
                yield logged
            after = page[-1].position
