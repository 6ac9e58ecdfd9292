"""Accepting a message. It is checked, then committed with its place in the conversation, all or nothing."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypedDict, get_args

from pydantic import ValidationError

from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.attachments import Attachment, Attachments, check_attachments
from turnlog.commands.follow_turn import TurnReader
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
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.options import Mention, OnBusy, ReasoningEffort, TurnOptions, check_disabled_tools, check_mentions
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.text import nests_deeper_than, scrub
from turnlog.domain.turn.aggregate import Turn

_NO_OPTIONS = TurnOptions.model_construct()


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


_BESIDE_OPTIONS = ("metadata", "idempotency_key", "on_busy", "site_id", "domain", "mentions", "attachments")


def as_submission(
    message: str, stream_id: str | None, arguments: Mapping[str, Any], message_id: str | None = None
) -> Submission:
    options = {name: value for name, value in arguments.items() if name not in _BESIDE_OPTIONS}
    fields = {name: arguments[name] for name in _BESIDE_OPTIONS if arguments.get(name) is not None}
    return Submission(text=message, stream_id=stream_id, options=options, message_id=message_id, **fields)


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

    async def earlier(self, owner: Owner, idempotency_key: str | None) -> Started | None:
        """The turn that this key has already started."""
        found = idempotency_key and await self.store.find(Turn.kind, owner, idempotency_key)
        return Started(found, (await self.turns.opening(owner, found)).stream_id) if found else None

    async def check(self, submission: Submission) -> dict[str, Any]:
        """Give the fields of its `user_message`, or raise `InvalidInputError` or `ConfigurationError`."""
        config, setup, text = self.config, self.setup, submission.text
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
            "text": text,
            "message_id": submission.message_id or new_id("msg"),
            "app": config.name,
            "domain": setup.named_domain(submission.domain or setup.domain).name,
            "site_id": submission.site_id,
            "idempotency_key": submission.idempotency_key,
            "mentions": mentions,
            "options": options,
            "given_model": options.model_id if options.model_id in self.models.given_ids else None,
            "metadata": _metadata(submission.metadata, config),
            "detached": submission.detached is not None,
        }

    async def _start(self, submission: Submission, fields: dict[str, Any], conversation: Conversation) -> Started:
        owner, worker = conversation.owner, self.worker
        if earlier := await self.earlier(owner, submission.idempotency_key):
            return earlier
        files: list[Aggregate] = []
        if submission.attachments:
            fields["attachments"], files = await self.attachments.stage(owner, submission.attachments)
        others = await submission.prepare(conversation) if submission.prepare else ()
        names = {**owner._asdict(), "stream_id": conversation.stream_id, "conversation_id": conversation.id}
        turn = Turn.begin(new_id("op", 12), UserMessageEvent(**fields, **names))
        conversation.enqueue(turn.id, submission.on_busy, detached=turn.opening.detached)
        with worker.admitting(turn, conversation, submission.detached):
            await self.repository.save(*files, *others, conversation, turn)
        return Started(turn.id, conversation.stream_id)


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


def _metadata(metadata: Mapping[str, Any] | None, config: Config) -> dict[str, Any]:
    """A copy as the log will give it back, so that callbacks see the same before and after a restart."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InvalidInputError(f"metadata is a mapping, not {type(metadata).__name__}.")
    if nests_deeper_than(dict(metadata), config.max_json_depth):
        raise LimitError(f"metadata nests more than {config.max_json_depth} deep (max_json_depth).")
    try:
        text = scrub(json.dumps(dict(metadata), allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"metadata must be JSON: {error}.") from None
    if len(text.encode()) > config.max_metadata_bytes:
        raise LimitError(f"metadata has more than {config.max_metadata_bytes:,} bytes (max_metadata_bytes).")
    copy: dict[str, Any] = json.loads(text)
    return copy


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}"
