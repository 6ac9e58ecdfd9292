"""Accepting a message. It is checked, then committed with its place in the conversation, all or nothing."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple, TypedDict, get_args

from pydantic import ValidationError

from turnlog.commands.agent.context import TurnContext, with_fields
from turnlog.commands.agent.guards import NOTHING_LEFT
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.agent.typed_answer import schema_of
from turnlog.commands.attachments import Attachment, Attachments, check_attachments
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.json_objects import json_object
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.concurrency import shielded
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.time_zones import check_zone
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import text_message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, LimitError, Refused
from turnlog.domain.events.internal import ServerContextEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.options import Mention, OnBusy, ReasoningEffort, TurnOptions, check_disabled_tools, check_mentions
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.text import scrub
from turnlog.domain.turn.aggregate import Turn

_NO_OPTIONS = TurnOptions.model_construct()
_TRIGGER_KEY = "turnlog-trigger:"


class Started(NamedTuple):
    operation_id: str
    stream_id: str


@dataclass(frozen=True, kw_only=True)
class Submission:
    text: str
    stream_id: str | None = None
    metadata: Mapping[str, Any] | None = None
    idempotency_key: str | None = None
    on_busy: OnBusy = "enqueue"
    site_id: str | None = None
    domain: str | None = None
    mentions: Sequence[Mention | Mapping[str, Any]] = ()
    attachments: Sequence[Attachment] = ()
    options: TurnOptions | Mapping[str, Any] = field(default_factory=dict)
    message_id: str | None = None
    """The client's own id for the message."""
    prepare: Callable[[Conversation], Awaitable[Sequence[Aggregate]]] | None = None
    """Changes the conversation first, and gives other aggregates for the same commit. It may run more than once."""
    detached: DetachedContext | None = None
    """Makes the turn a detached one."""
    inherited: Collection[str] = ()
    """The arguments that come from a stored turn, which an earlier release may have accepted past a limit."""
    output_type: object = None
    claims: Mapping[str, Any] | None = None
    triggered: bool = False
    """`text` is the application's note."""
    again: bool = False
    """It is an edit or a regenerate."""
    guarded: bool = False
    """It has been through the guards."""

    @property
    def is_new_trigger(self) -> bool:
        return self.triggered and not self.again


class TurnArguments(TypedDict, total=False):
    """What a message may come with. `docs/embedding.md` describes each."""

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
    time_zone: str | None
    output_type: object


_BESIDE_OPTIONS = (
    "metadata",
    "idempotency_key",
    "on_busy",
    "site_id",
    "domain",
    "mentions",
    "attachments",
    "output_type",
)


def as_submission(message: str, stream_id: str | None, arguments: Mapping[str, Any], **more: Any) -> Submission:
    """`arguments` are a caller's, and can't reach the fields of `more`."""
    options = {name: value for name, value in arguments.items() if name not in _BESIDE_OPTIONS}
    fields = {name: arguments[name] for name in _BESIDE_OPTIONS if arguments.get(name) is not None}
    return Submission(text=message, stream_id=stream_id, options=options, **fields, **more)


@dataclass(frozen=True)
class MessageSender:
    config: Config
    setup: Setup
    models: Models
    store: EventStore
    repository: Repository
    conversations: Conversations
    turns: TurnReader
    attachments: Attachments
    worker: Worker

    async def send(self, owner: Owner, submission: Submission) -> Started:
        fields = await self.check(submission)
        stream_id = submission.stream_id or str(uuid.uuid4())
        if self.setup.guards and not submission.guarded:
            # A repeat gives the first turn, whatever a guard would say by now.
            if earlier := await self.earlier(owner, submission):
                return earlier
            submission = await self.guarded(owner, submission, fields, stream_id)
            fields = await self.check(submission)
        change = self.conversations.change_stream(
            owner,
            stream_id,
            partial(self._start, submission, fields),
            create=True,
            site_id=submission.site_id,
            surely_new=submission.stream_id is None,
        )
        # A caller that goes away in mid-commit must not leave a claimed turn with nobody running it.
        return await shielded(change)

    async def guarded(self, owner: Owner, submission: Submission, fields: dict[str, Any], stream_id: str) -> Submission:
        """As the guards leave it. `fields` are what `check` gave. Raises `Refused` or `GuardError`."""
        guards, text, detached = self.setup.guards, submission.text, submission.detached
        context = self._context(owner, stream_id, fields, submission.claims)
        context = with_fields(context, trigger=text if submission.triggered else None)
        if detached:  # All of its context goes into the logged request.
            said = [
                text_message(it.role, await guards.said(context, it.role, it.text))
                for it in detached.messages
                if it.role != "tool"
            ]
            text, detached = said[-1].text, replace(detached, messages=said)
        else:
            text = await guards.said(context, "user", text)
        if not text.strip() and not submission.attachments:
            raise Refused(NOTHING_LEFT)
        return replace(submission, text=text, detached=detached, guarded=True)

    async def as_stored(self, like: UserMessageEvent, claims: Mapping[str, Any], text: str) -> str:
        """What would be stored of a text that came in that message's place."""
        check_length(text, self.config.max_message_chars)
        context = self._context(like.owner, like.stream_id, dict(like), claims)
        return await self.setup.guards.said(context, "user", text)

    def _context(
        self, owner: Owner, stream_id: str, fields: Mapping[str, Any], claims: Mapping[str, Any] | None
    ) -> TurnContext:
        """For a guard, before there is a turn."""
        known = {name: fields[name] for name in ("metadata", "mentions", "options", "site_id", "domain", "detached")}
        return TurnContext(
            **owner._asdict(), **known, stream_id=stream_id, claims=json_object("claims", claims, self.config)
        )

    async def earlier(self, owner: Owner, submission: Submission) -> Started | None:
        """The turn that its key has already started."""
        key = _stored_key(submission)
        found = key and await self.store.find(Turn.kind, owner, key)
        return Started(found, (await self.turns.opening(owner, found)).stream_id) if found else None

    async def check(self, submission: Submission) -> dict[str, Any]:
        """Give the fields of its `user_message`, or raise `InvalidInputError` or `ConfigurationError`."""
        config, setup, text, wanted = self.config, self.setup, submission.text, submission.output_type
        if not isinstance(text, str):
            raise InvalidInputError(f"A message is a string, not {type(text).__name__}.")
        check_length(text, config.max_message_chars)
        if not text.strip() and not submission.attachments:
            raise InvalidInputError("The message is blank.")
        if submission.on_busy not in get_args(OnBusy):
            raise InvalidInputError(f"on_busy is enqueue, reject or interrupt, not {submission.on_busy!r}.")
        if len(submission.mentions) > config.max_mentions:
            limit = f"the limit is {config.max_mentions} (max_mentions)"
            raise LimitError(f"The message has {len(submission.mentions)} mentions, and {limit}.")
        for name in ("stream_id", "idempotency_key", "site_id", "message_id"):
            if (value := getattr(submission, name)) is not None:
                check_name(name, value)
        if not submission.is_new_trigger and (submission.idempotency_key or "").startswith(_TRIGGER_KEY):
            raise InvalidInputError(f"Only a trigger's idempotency_key may begin with {_TRIGGER_KEY!r}.")
        if submission.triggered and submission.attachments:
            raise InvalidInputError("A trigger takes no attachments.")
        check_attachments(submission.attachments, config)
        try:
            mentions = tuple(Mention.model_validate(mention) for mention in submission.mentions)
        except ValidationError as error:
            raise InvalidInputError(f"A mention needs a type and an id: {_first_fault(error)}.") from None
        options = _options(submission.options)
        if "mentions" not in submission.inherited:
            check_mentions(mentions)
        if "disabled_tools" not in submission.inherited:
            check_disabled_tools(options.disabled_tools or ())
        if options.time_zone is not None:
            await asyncio.to_thread(check_zone, options.time_zone)
        return {
            "text": "" if submission.triggered else text,
            "triggered": submission.triggered,
            "message_id": submission.message_id or new_id("msg"),
            "app": config.name,
            "domain": setup.named_domain(submission.domain or setup.domain).name,
            "site_id": submission.site_id,
            "idempotency_key": _stored_key(submission),
            "mentions": mentions,
            "options": options,
            "given_model": options.model_id if options.model_id in self.models.given_ids else None,
            "metadata": json_object("metadata", submission.metadata, config),
            "output_schema": None if wanted is None else await asyncio.to_thread(schema_of, wanted, config),
            "detached": submission.detached is not None,
        }

    async def _start(self, submission: Submission, fields: dict[str, Any], conversation: Conversation) -> Started:
        owner, worker = conversation.owner, self.worker
        if earlier := await self.earlier(owner, submission):
            return earlier
        files: list[Aggregate] = []
        if submission.attachments:
            fields["attachments"], files = await self.attachments.stage(owner, submission.attachments)
        others = await submission.prepare(conversation) if submission.prepare else ()
        names = {**owner._asdict(), "stream_id": conversation.stream_id, "conversation_id": conversation.id}
        turn = Turn.begin(new_id("op", 12), UserMessageEvent(**fields, **names), self._server_context(submission))
        conversation.enqueue(
            turn.id, submission.on_busy, detached=turn.opening.detached, triggered=submission.triggered
        )
        self.setup.keep_type(turn.id, submission.output_type)
        with worker.admitting(turn, conversation, submission.detached):
            await self.repository.save(*files, *others, conversation, turn)
        return Started(turn.id, conversation.stream_id)

    def _server_context(self, submission: Submission) -> ServerContextEvent | None:
        if not (submission.claims or submission.triggered):
            return None
        claims = json_object("claims", submission.claims, self.config)
        return ServerContextEvent(claims=claims, note=submission.text if submission.triggered else None)


def _stored_key(submission: Submission) -> str | None:
    """A trigger's keys are apart from those of messages, or a client could use up one that the host will need."""
    key = submission.idempotency_key
    return _TRIGGER_KEY + sha256(key.encode()).hexdigest() if key and submission.is_new_trigger else key


def check_length(message: str, limit: int) -> None:
    if len(message) > limit:
        raise LimitError(
            f"The message has {len(message):,} characters, and the limit is {limit:,} (max_message_chars)."
        )


def _options(options: TurnOptions | Mapping[str, Any]) -> TurnOptions:
    if isinstance(options, TurnOptions):
        return options
    if not options:
        return _NO_OPTIONS
    if unknown := sorted(options.keys() - TurnOptions.model_fields.keys()):
        raise InvalidInputError(f"Unknown option {unknown[0]!r}. Use {', '.join(TurnOptions.model_fields)}.")
    try:
        return TurnOptions.model_validate(scrub(dict(options)))
    except ValidationError as error:
        raise InvalidInputError(f"Invalid option {_first_fault(error)}.") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}"
