"""Getting the model's next reply, through retries and through refusals of a prompt that is too long."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from turnlog.commands.agent.attempt import Attempts
from turnlog.commands.agent.compaction import ContextWindow, RetriedCall
from turnlog.commands.ports.model import ModelReply, ModelRequest
from turnlog.commands.runtime.config import Config
from turnlog.domain.content import Message
from turnlog.domain.errors import ContextOverflowError, ModelError
from turnlog.domain.turn.aggregate import Turn

_MOST_SHRINKS = 8
_LONGEST_WAIT_SECONDS = 60


@dataclass(frozen=True)
class ModelCaller:
    request: ModelRequest
    """All of it but the messages."""
    window: ContextWindow
    call_model: RetriedCall
    with_attachments: Callable[[list[Message]], Awaitable[list[Message]]]

    async def call(self) -> None:
        refused: ContextOverflowError | None = None
        refused_tokens = 0
        for _ in range(_MOST_SHRINKS):
            messages, tokens = await self.window.fit()
            if refused and tokens >= refused_tokens:
                break
            try:
                await self.call_model(replace(self.request, messages=await self.with_attachments(messages)), tokens)
            except ContextOverflowError as error:
                refused, refused_tokens = error, tokens
                self.window.shrink(tokens)
            else:
                if refused:
                    self.window.remember_limit(tokens)
                return
        raise refused or AssertionError


async def with_retries(attempts: Attempts, config: Config, request: ModelRequest, tokens: int) -> ModelReply:
    buffer, retries = attempts.claim.buffer, 0
    # Only an overflow leaves an attempt open and then asks again.
    buffer.execute(lambda turn: turn.supersede_attempt(ContextOverflowError.code))
    while True:
        try:
            return await attempts.make(request, tokens)
        except ModelError as error:
            wait = error.retry_after or config.retry_seconds * 2**retries * random.uniform(0.75, 1)
            if not error.retryable or retries >= config.model_retries or wait > _LONGEST_WAIT_SECONDS:
                raise
            buffer.execute(partial(Turn.supersede_attempt, reason=error.code))
        retries += 1
        await asyncio.sleep(wait)
