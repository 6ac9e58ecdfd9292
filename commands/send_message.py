"""Accepting a message. It is checked, then committed with its place in the conversation, all or nothing."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from turnlog.commands.attachments import Attachment, check_attachments, stage_attachments
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import stamped
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.services import Services
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.options import Mention, OnBusy, TurnOptions
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.text import nests_deeper_than, scrub, scrub_deep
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
    given: DetachedContext | None = None
    """Makes the turn a detached one."""


async def submit(services: Services, worker: Worker, owner: Owner, submission: Submission) -> Started:
    fields = check_submission(services, submission)
    # Shielded: a caller that goes away in mid-commit must not leave a claimed turn with nobody running it.
    task = asyncio.create_task(_commit(services, worker, owner, submission, fields))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def _commit(
    services: Services, worker: Worker, owner: Owner, submission: Submission, fields: dict[str, Any]
) -> Started:
    log, subscriptions = services.log, services.subscriptions
    stream_id = submission.stream_id or str(uuid.uuid4())

    async def start(conversation: Conversation) -> Started:
        key = submission.idempotency_key
        if key and (earlier := await log.call(log.store.find, Turn.kind, owner, key)):
            opening = (await subscriptions.opening(earlier, owner)).event
            return Started(earlier, opening.stream_id if isinstance(opening, UserMessageEvent) else stream_id)
        files: list[Recorded] = []
        if submission.attachments:
            fields["attachments"], files = await log.call(stage_attachments, log, owner, submission.attachments)
        operation_id, before = new_id("op", 12), conversation.version
        others = await submission.prepare(conversation) if submission.prepare else ()
        conversation.enqueue(operation_id, submission.on_busy, detached=submission.given is not None)
        names = {**owner._asdict(), "stream_id": stream_id, "conversation_id": conversation.id}
        turn = Turn.begin(operation_id, UserMessageEvent(**fields, **names), now())
        mine = len(conversation.queue) == 1 and worker.promise()
        if mine:
            turn.record(worker.claim_event())
        if submission.given:
            worker.given[operation_id] = submission.given
        if worker.own is not None:
            worker.own.update(conversation.queue)  # With those ahead, in case their process has died.
        try:
            with subscriptions.holding(operation_id) as feed:
                feed.local = mine
                await log.writer.write([*files, *stamped([*others, conversation, turn])])
                if mine:
                    worker.launch(turn, conversation.copy())
        except BaseException:
            worker.given.pop(operation_id, None)
            raise
        finally:
            if mine:
                worker.unpromise()
        if not mine:
            worker.nudge()
        log.snapshot_if_due(conversation, before)
        return Started(operation_id, stream_id)

    return await services.conversations.change_stream(
        owner, stream_id, start, create=True, site_id=submission.site_id, surely_new=submission.stream_id is None
    )


def check_submission(services: Services, submission: Submission) -> dict[str, Any]:
    """The fields of its `user_message`. Raises `InvalidInputError`, or `ConfigurationError` for an unknown domain."""
    config, text = services.config, submission.text
    if not isinstance(text, str):
        raise InvalidInputError(f"A message is a string, not {type(text).__name__}.")
    if len(text) > config.max_message_chars:
        limit = f"the limit is {config.max_message_chars:,} (max_message_chars)"
        raise LimitError(f"The message has {len(text):,} characters, and {limit}.")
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
        mentions = tuple(Mention.model_validate(scrub_deep(mention)) for mention in submission.mentions)
    except ValidationError as error:
        raise InvalidInputError(f"A mention needs a type and an id: {_first_fault(error)}.") from None
    return {
        "text": scrub(text),
        "message_id": submission.message_id or new_id("msg"),
        "app": config.name,
        "domain": services.setup.named_domain(submission.domain or services.setup.domain).name,
        "site_id": submission.site_id,
        "idempotency_key": submission.idempotency_key,
        "mentions": mentions,
        "options": _options(submission.options),
        "metadata": _metadata(submission.metadata, config),
        "detached": submission.given is not None,
    }


def _options(options: TurnOptions | Mapping[str, Any]) -> TurnOptions:
    if isinstance(options, TurnOptions):
        return options
    if not options:
        return _NO_OPTIONS
    if unknown := sorted(options.keys() - TurnOptions.model_fields.keys()):
        raise InvalidInputError(f"Unknown option {unknown[0]!r}. Use {', '.join(TurnOptions.model_fields)}.")
    try:
        return TurnOptions.model_validate(scrub_deep(dict(options)))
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
