"""What a message mentions, described for the model: the host's entities, and the features'."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from turnlog.commands.agent.context import TurnContext, handed_out
from turnlog.commands.agent.hooks import MentionHook
from turnlog.commands.runtime.callbacks import call, check_callback
from turnlog.commands.runtime.concurrency import stop_if_cancelled
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.domain.errors import (
    ConfigurationError,
    InvalidInputError,
    LimitError,
    ProjectionLagError,
    TurnlogError,
    faults,
    quoted,
)
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.mention_block import MENTION_TYPE, fenced_block
from turnlog.domain.options import Mention
from turnlog.domain.owner import Owner

Resolver = Callable[[TurnContext, str], str | Awaitable[str | None] | None]
"""Takes the turn's context and an id, and gives the text for the model, or None if there is none for this user."""

_AT_ONCE = 4
"""Resolvers of one message that run together. More could drain the host's own pool of connections."""


def check_resolvers(resolvers: Mapping[str, Resolver] | None) -> dict[str, Resolver]:
    if not isinstance(resolvers, Mapping | None):
        raise ConfigurationError('mentions maps each type to its resolver, such as mentions={"document": describe}.')
    for kind, resolver in (resolvers or {}).items():
        if not isinstance(kind, str) or not MENTION_TYPE.fullmatch(kind):
            raise ConfigurationError(f"A mention's type has up to 100 letters, digits, ., - and _, unlike {kind!r}.")
        check_callback(f"The resolver of {kind} mentions", resolver, "ctx", "id")
    return dict(resolvers or {})


@dataclass(frozen=True)
class Mentions:
    config: Config
    of_features: Mapping[str, MentionHook]
    of_host: Mapping[str, Resolver]
    """They come first, so a host may have an `experiment` of its own."""

    @property
    def types(self) -> list[str]:
        return list({**self.of_features, **self.of_host})

    async def build_context(
        self, owner: Owner, items: Iterable[Mention | Mapping[str, Any]] | None, claims: Mapping[str, Any]
    ) -> str:
        try:
            mentions = [Mention.model_validate(item) for item in items or ()]
        except ValidationError as error:
            raise InvalidInputError(f"A mention is an object with a type and an id: {faults(error)}.") from None
        if len(mentions) > self.config.max_mentions:
            raise LimitError(f"There may be at most {self.config.max_mentions} mentions (the setting max_mentions).")
        outcomes = await self._resolve(TurnContext(**owner._asdict(), mentions=tuple(mentions), claims=claims), [])
        if failure := next((outcome for _, outcome in outcomes if isinstance(outcome, Exception)), None):
            raise failure
        return "\n\n".join(outcome for _, outcome in outcomes if isinstance(outcome, str))

    async def turn_context(self, context: TurnContext) -> Sequence[Event]:
        """The blocks in the order of the mentions, and a notice for each mention that has none."""
        if not context.mentions:
            return ()
        blocks: list[str] = []
        notes: list[Event] = []
        for mention, outcome in await self._resolve(context, notes):
            if isinstance(outcome, str):
                blocks.append(outcome)
            else:
                notes += [note for note in _why_not(mention, outcome) if note not in notes]
        return [ContextAddedEvent(source="mentions", system="\n\n".join(blocks)), *notes] if blocks else notes

    async def _resolve(self, context: TurnContext, notes: list[Event]) -> list[tuple[Mention, str | Exception | None]]:
        wanted = list({(mention.type, mention.id): mention for mention in context.mentions}.values())
        places, seconds = asyncio.Semaphore(_AT_ONCE), self.config.query_seconds

        async def one(mention: Mention) -> str | Exception | None:
            try:
                async with asyncio.timeout(seconds) as deadline, places:
                    return await self._block(context, mention, notes)
            except Exception as error:
                late = f"The mentions were not looked up in {seconds:g} seconds (query_seconds)."
                return LimitError(late) if deadline.expired() else error
            except (SystemExit, asyncio.CancelledError) as error:
                stop_if_cancelled()
                failure = TurnlogError(f"The resolver of {mention.type} mentions raised {type(error).__name__}.")
                return failure.with_traceback(error.__traceback__)

        return list(zip(wanted, await asyncio.gather(*map(one, wanted)), strict=True))

    async def _block(self, context: TurnContext, mention: Mention, notes: list[Event]) -> str | None:
        if (resolver := self.of_host.get(mention.type)) is None:
            hook = self.of_features.get(mention.type)
            return await hook(context, mention.id) if hook else None
        text = await call(resolver, handed_out(context), mention.id)
        if not isinstance(text, str | None):
            gave = type(text).__name__
            raise ConfigurationError(f"The resolver of {mention.type} mentions must give a string or None, not {gave}.")
        if text is None:
            return None
        if len(text) > (most := self.config.max_mention_chars):
            seen = f"the first {most:,} of its {len(text):,} characters (max_mention_chars)"
            notes.append(
                NoticeEvent(code="mention_shortened", message=f"Of the {_named(mention)}, the model sees {seen}.")
            )
        return fenced_block(mention, text, most)


def _why_not(mention: Mention, error: Exception | None) -> list[Event]:
    if error is None:
        message = f"No {_named(mention)} was found, so the model does not see it."
        return [NoticeEvent(code="mention_unresolved", message=message)]
    if isinstance(error, ProjectionLagError | LimitError):
        message = f"The {_named(mention)} could not be looked up in time, so the model does not see it."
        return [NoticeEvent(code="mentions_unavailable", message=message)]
    get_logger().warning("mention_failed", type=mention.type, error=describe(error))
    message = f"The {_named(mention)} could not be looked up, so the model does not see it."
    return [NoticeEvent(code="mentions_unavailable", message=message), diagnostic("mention", error)]


def _named(mention: Mention) -> str:
    name = f" ({quoted(mention.display_name)})" if mention.display_name else ""
    return f"{mention.type[:30]} {quoted(mention.id)}{name}"
