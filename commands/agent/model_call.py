"""Getting the model's next reply, through retries and through refusals of a prompt's length or files."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from turnlog.commands.agent.attempt import Attempts
from turnlog.commands.agent.compaction import ContextWindow, RetriedCall
from turnlog.commands.agent.result_reader import SPEC
from turnlog.commands.ports.model import ModelReply, ModelRequest
from turnlog.commands.runtime.config import Config
from turnlog.domain.content import Message
from turnlog.domain.errors import (
    ContextOverflowError,
    FilesRefusedError,
    FilesSuspectedError,
    ModelError,
    RequestAmendedError,
    RequestTooLargeError,
)
from turnlog.domain.files import files_in
from turnlog.domain.turn.aggregate import Turn

_MOST_SHRINKS = 8
_MOST_AMENDMENTS = 20
_LONGEST_WAIT_SECONDS = 60
_LONGEST_WAIT_BESIDE_A_BACKUP = 5


@dataclass(slots=True)
class ModelCaller:
    request: ModelRequest
    """All of it but the messages."""
    window: ContextWindow
    call_model: RetriedCall
    with_attachments: Callable[[list[Message]], Awaitable[list[Message]]]

    async def call(self) -> None:
        refused: ContextOverflowError | None = None
        refused_tokens, shrinks, is_limit = 0, 0, False
        while shrinks < _MOST_SHRINKS:
            messages, tokens = await self.window.fit()
            if refused and tokens >= refused_tokens:
                break
            request = replace(self.request, messages=await self.with_attachments(messages), options=self.window.options)
            if self.window.has_clipped and all(spec.name != SPEC.name for spec in request.tools):
                request = replace(request, tools=[*request.tools, SPEC])
            try:
                await self.call_model(request, tokens)
            except FilesRefusedError as error:
                if not self.window.old_files.give_way(messages, error.kind):
                    raise
            except FilesSuspectedError as error:
                must_wait = (error.retry_after or 0) > _LONGEST_WAIT_SECONDS
                if must_wait or not self.window.old_files.give_way(messages, error.kind, for_good=False):
                    raise
            except ContextOverflowError as error:
                if isinstance(error, RequestTooLargeError):
                    if self.window.old_files.give_way(messages, "file"):
                        continue
                    if _is_mostly_files(messages):
                        raise
                if error.counts_output and self.window.lower_output_limit(tokens):
                    continue
                # What a file costs is only a guess, so a refused request that held one does not show the window's size.
                refused, refused_tokens, shrinks, is_limit = error, tokens, shrinks + 1, not files_in(messages)
                self.window.shrink(tokens)
            else:
                await self.window.request_accepted()
                if refused and is_limit:
                    self.window.remember_limit(tokens, counts_output=refused.counts_output)
                return
        raise refused or AssertionError


def _is_mostly_files(messages: list[Message]) -> bool:
    """Then shortening the text would lose history for little."""
    return sum(file.size for file in files_in(messages)) > sum(len(message.text) for message in messages)


async def with_retries(
    attempts: Attempts, config: Config, has_backup: bool, request: ModelRequest, tokens: int
) -> ModelReply:
    buffer, retries, amendments = attempts.claim.buffer, 0, 0
    patience = _LONGEST_WAIT_BESIDE_A_BACKUP if has_backup else _LONGEST_WAIT_SECONDS
    # Only an overflow leaves an attempt open and then asks again.
    buffer.execute(lambda turn: turn.supersede_attempt(ContextOverflowError.code))
    while True:
        try:
            return await attempts.make(request, tokens)
        except ModelError as error:
            if isinstance(error, RequestAmendedError) and amendments < _MOST_AMENDMENTS:
                wait, amendments, gives_up = 0.0, amendments + 1, False
            else:
                wait = _wait(error, config, retries)
                gives_up = not error.retryable or retries >= config.model_retries or wait > patience
                retries += 1
            if error is attempts.claim.model_failure:
                note = partial(Turn.note_failure, error=error, wait=None if gives_up else wait)
                buffer.execute(note, more_to_come=True)
            if gives_up:
                raise
            # To a rerun, the code of an overflow would mean that a shorter request follows.
            reason = ModelError.code if isinstance(error, ContextOverflowError) else error.code
            buffer.execute(partial(Turn.supersede_attempt, reason=reason))
        await asyncio.sleep(wait)


def _wait(error: ModelError, config: Config, retries: int) -> float:
    backoff: float = config.retry_seconds * 2**retries * random.uniform(0.75, 1)
    if not error.retry_after:
        return backoff
    # "Try again in 20ms" would spend every attempt in a moment, so a delay that has failed once is only the least.
    return max(error.retry_after, min(backoff, _LONGEST_WAIT_SECONDS)) if retries else error.retry_after
