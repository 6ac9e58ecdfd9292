"""Asking again from an earlier point: an edited message, or the same one for another answer."""

import base64
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from turnlog.commands.attachments import Attachment, load_attachment
from turnlog.commands.branching.fork import fork, is_live, position_of
from turnlog.commands.cancel_turn import stop_turns
from turnlog.commands.follow_turn import opening_of
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.send_message import Started, Submission, check_submission, submit
from turnlog.commands.services import Services
from turnlog.commands.strategy.feature import fork_strategy
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.branching import restore_strategy, take_back
from turnlog.domain.errors import ConflictError, NotFoundError
from turnlog.domain.events.conversation import ContextCompactedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of
from turnlog.domain.turn.aggregate import Turn
from turnlog.projections.ports import ReadModels
from turnlog.projections.streams.history import shown_entries
from turnlog.projections.streams.projector import StreamsProjector


async def arguments_of(services: Services, opening: UserMessageEvent) -> dict[str, Any]:
    """What the turn was started with, beside its text and its idempotency key."""
    attachments = []
    for part in opening.attachments:
        with contextlib.suppress(NotFoundError):
            stored = await load_attachment(services.log, None, part.attachment_id)
            attachments.append(Attachment(base64.b64decode(stored.data), name=part.name))
    beside = {name: getattr(opening, name) for name in ("metadata", "site_id", "domain", "mentions")}
    return {**opening.options.model_dump(exclude_none=True), **beside, "attachments": attachments}


@dataclass(frozen=True)
class Revision:
    services: Services
    worker: Worker
    read_models: ReadModels
    owner: Owner
    operation_id: str
    """The turn that the new one takes the place of."""

    async def in_a_fork(self, submission: Submission) -> Started:
        check_submission(self.services, submission)
        if earlier := await self._earlier(submission):
            return earlier
        stream_id = await fork(self.services, self.read_models, self.owner, self.operation_id, inclusive=False)
        return await submit(self.services, self.worker, self.owner, replace(submission, stream_id=stream_id))

    async def in_place(self, submission: Submission) -> Started:
        """The turn and all after it leave the history in the commit that accepts the new message."""
        services, stream_id = self.services, check_name("stream_id", submission.stream_id)
        check_submission(services, submission)
        if earlier := await self._earlier(submission):
            return earlier
        home = (await opening_of(services, self.owner, self.operation_id)).conversation_id
        current = await services.conversations.find(self.owner, stream_id)
        if current is None:
            raise NotFoundError(f"No conversation {stream_id!r}.")
        doomed = await self._from_the_turn_on(current, home)
        if submission.on_busy != "reject":  # Or one of their tools could still change the strategy afterwards.
            await stop_turns(services, [entry for entry in reversed(doomed) if entry in current.queue])

        async def prepare(conversation: Conversation) -> Sequence[Aggregate]:
            take_back(conversation, await self._from_the_turn_on(conversation, home))
            return await self._earlier_strategy(conversation, home)

        return await submit(services, self.worker, self.owner, replace(submission, prepare=prepare))

    async def _earlier(self, submission: Submission) -> Started | None:
        """A repeated call changes nothing, though by now the turn that it names has left the history."""
        services, key = self.services, submission.idempotency_key
        found = key and await services.log.call(services.store.find, Turn.kind, self.owner, key)
        return Started(found, (await opening_of(services, self.owner, found)).stream_id) if found else None

    async def _from_the_turn_on(self, conversation: Conversation, home: str) -> list[str]:
        shown = await self.read_models.query(StreamsProjector.name, lambda sql: shown_entries(sql, conversation.id))
        if self.operation_id not in shown:
            raise NotFoundError(f"Turn {self.operation_id} is not among the messages of {conversation.stream_id!r}.")
        place = shown.index(self.operation_id)
        if conversation.summary and set(conversation.entries).isdisjoint(shown[: place + 1]):
            log = self.services.log
            summary = await log.call(log.event_at, conversation.summary)
            through = summary.through if isinstance(summary, ContextCompactedEvent) else None
            # A summary that names no entry came with a fork, and stands for inherited ones.
            if through in shown[place:] if through else home != conversation.id:
                raise ConflictError(
                    f"Turn {self.operation_id} is now part of the conversation's summary. Ask again in a fork instead."
                )
        return shown[place:]

    async def _earlier_strategy(self, conversation: Conversation, home: str) -> list[Aggregate]:
        log = self.services.log
        strategy = await log.load(Strategy, strategy_id_of(conversation.id))
        if strategy is None or not await log.call(is_live, log.store, home):
            return []  # An erased conversation's earlier strategies went with it.
        position = await log.call(position_of, log.store, self.operation_id, after=False)
        copies = await fork_strategy(log, home, position, conversation)
        restore_strategy(strategy, next((copy.state for copy in copies if isinstance(copy, Strategy)), None))
        return [strategy]
