"""Fitting a turn's context into its model's window, and summarising the history that does not fit."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from turnlog.commands.agent.history import History
from turnlog.commands.agent.old_files import OldFiles
from turnlog.commands.agent.own_past import OwnPast
from turnlog.commands.agent.summary_request import SummaryRequest
from turnlog.commands.ports.model import Model, ModelReply, ModelRequest
from turnlog.commands.runtime.claim import Claim
from turnlog.domain.content import Message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConflictError, ContextOverflowError, ModelError
from turnlog.domain.text import canonical_json, clip, estimate_tokens, scrub
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.long_turn import tells_of_the_reader
from turnlog.domain.window import Exchange, Window, failed_summaries, is_summary_due, result_limit, summary_in

RetriedCall = Callable[[ModelRequest, int], Awaitable[ModelReply]]
"""Makes a model call of about so many tokens, with retries."""

OUTPUT_LIMIT_REFUSED = "output_limit_refused"
"""The reason with which an attempt is superseded. A rerun repeats the refusal from it."""
_RESPONSE_RESERVE = 16_384
_LOWEST_OUTPUT_LIMIT = 256
_SHRINK = 0.6
_TOO_LONG = "A tool's result did not fit the window, and was clipped. The model can read it in parts."
_CLIPPED = "Older results of this turn were clipped to make room. The model can read them again."
_SUMMARISED = "The earliest steps of this turn were summarised to make room."
_NOT_SUMMARISED = "The earliest steps of this turn could not be summarised, and were left out."
_GAP = "\n(Some of your steps are left out here.)"


class _Compaction(NamedTuple):
    summary: str
    folded: Sequence[Exchange]


class ContextWindow:
    def __init__(
        self,
        claim: Claim,
        history: History,
        model: Model,
        request: ModelRequest,
        tool_tokens: int,
        call_model: RetriedCall,
    ) -> None:
        """`request` has what is the same in each of the turn's calls: the system prompt, the tools and the options."""
        self._claim = claim
        self._history = history
        self._model_id = model.id
        self._call_model = call_model
        self._fixed = estimate_tokens(request.system) + tool_tokens
        self._fixed += estimate_tokens(canonical_json(request.output_schema)) if request.output_schema else 0
        options, conversation = request.options, claim.conversation
        size = min(options.context_size or model.context_window, model.context_window)
        self._budget = size - min(options.response_tokens or _RESPONSE_RESERVE, size // 4)
        if conversation.context_limit and conversation.model == model.id:
            # The limit leaves a quarter of the server's window for the reply. A longer one takes up to half.
            known_size = conversation.context_limit * 4 // 3
            reserve = min(options.response_tokens or 0, known_size // 2)
            self._budget = min(self._budget, conversation.context_limit, known_size - reserve)
        self.options = self._asked = options
        """The turn's, with the output limit as it stands."""
        self._was_refused = False
        self._on_trial: _Compaction | None = None
        """Made after a refusal, for which the history may not be at fault. It is kept once a request passes."""
        self._may_summarise = True
        self.old_files = OldFiles(claim.buffer, model.id)
        self._own = OwnPast(claim.buffer, claim.detached.messages[-1] if claim.detached else None)
        self.has_clipped = False
        """Whether the last request that was fitted lacks part of a result that the model can read again."""

    async def fit(self) -> tuple[list[Message], int]:
        """The messages to send, and the tokens of the whole request."""
        room, summary = self._budget - self._fixed, self._claim.conversation.summary
        own = self._own.current(room)
        if detached := self._claim.detached:
            exchanges = self.old_files.shown([Exchange.of("", [message]) for message in detached.messages[:-1]])
            window = Window(room, None, exchanges, own)
        else:
            window = await self._compacted(room, own)
        # A new summary of the history changes the request's start anyway, so the turn makes its own room with it.
        if own.whole_tokens > window.own_room // (1 if summary == self._claim.conversation.summary else 2):
            await self._make_room(window.own_room)
            window = window._replace(current=self._own.current(room))
        if self._own.has_cut_result:
            self._notify("results_clipped", _TOO_LONG)
        messages, tokens = window.fit()
        self.has_clipped = self._claim.buffer.turn.room_made.clipped > 0 or tells_of_the_reader(messages)
        if len(messages) < window.message_count and self._may_summarise:  # A failed summary has its own notice.
            self._left_out("The oldest messages did not fit the window, and were left out.")
        return messages, tokens + self._fixed

    @property
    def part_tokens(self) -> int:
        """How much of a clipped result the model may read at a time."""
        return result_limit(self._budget - self._fixed)

    def shrink(self, refused_tokens: int) -> None:
        """Our count is only an estimate, and a server's real window may be smaller than its model's."""
        self._budget, self._was_refused = int(min(self._budget, refused_tokens) * _SHRINK), True

    def lower_output_limit(self, refused_tokens: int) -> bool:
        """Halve the output limit if it is larger than the prompt that it was refused with, and say whether it was."""
        limit = self.options.response_tokens or 0
        if limit <= refused_tokens or limit // 2 < _LOWEST_OUTPUT_LIMIT:
            return False
        self.options = self.options.model_copy(update={"response_tokens": limit // 2})
        self._claim.buffer.execute(partial(Turn.supersede_attempt, reason=OUTPUT_LIMIT_REFUSED))
        return True

    async def request_accepted(self) -> None:
        """Log what it took to get the request through."""
        self.old_files.request_accepted()
        if (used := self.options.response_tokens) != (asked := self._asked.response_tokens):
            message = f"{self._model_id} has no room for response_tokens {asked}, so {used} was used."
            self._claim.buffer.execute(partial(Turn.notify, code="option_ignored", message=message))
        if self._on_trial:
            await self._claim.commit_both(partial(_compact, self._on_trial))
        self._on_trial, self._was_refused = None, False

    def remember_limit(self, accepted_tokens: int, *, counts_output: bool) -> None:
        """The limit is for a turn with a usual reply, so it gets back the room that this one's output limit took."""
        prompt = max(self._budget, accepted_tokens)
        output = (self.options.response_tokens or 0) if counts_output else 0
        self._claim.context_limit = max(prompt, (prompt + output) * 3 // 4)

    async def _compacted(self, room: int, own: Exchange) -> Window:
        conversation, turn_id = self._claim.conversation, self._claim.buffer.turn.id
        entries = conversation.entries_before(turn_id)
        summary = None if self._claim.buffer.turn.opening.parent_id else conversation.summary
        if not (entries or summary or self._on_trial):
            return Window(room, None, (), own)
        history = await self._history.exchanges(entries)
        earlier, folded = self._on_trial or (await self._history.summary(summary), ())
        gone = {exchange.entry for exchange in folded}
        rest = [exchange for exchange in history if exchange.entry not in gone]
        window = Window(room, earlier, self.old_files.shown(rest), own)
        if self._may_summarise and (count := window.to_summarise()):
            longest = max(min(room // 4, 4_000), 32)
            failures = len(failed_summaries(history, self._model_id))
            if is_summary_due(history, self._model_id) and (
                summary := await self._summarise(window.summary, window.history[:count], longest, failures)
            ):
                compaction = _Compaction(summary, [*folded, *window.history[:count]])
                if self._was_refused:
                    self._on_trial = compaction
                else:
                    await self._claim.commit_both(partial(_compact, compaction))
                return Window(room, summary, window.history[count:], window.current)
            self._may_summarise = False
            self._left_out("The oldest messages could not be summarised, and were left out.")
        return window

    async def _make_room(self, room: int) -> None:
        made = self._claim.buffer.turn.room_made
        if (plan := self._own.plan(room)) is None:
            return
        summary = made.summary
        if plan.summarised > made.summarised:
            steps, longest = self._own.to_summarise(plan.summarised), max(min(room // 10, 4_000), 32)
            if new := await self._summarise(made.summary, steps, longest, 0):
                self._notify("steps_summarised", _SUMMARISED)
            else:
                self._notify("steps_left_out", _NOT_SUMMARISED)
            summary = new or f"{(summary or '').removesuffix(_GAP)}{_GAP}"
        if self._own.clips_a_result(plan):
            self._notify("results_clipped", _CLIPPED)
        self._claim.buffer.execute(lambda turn: turn.make_room(plan.clipped, plan.summarised, summary))

    async def _summarise(
        self, earlier: str | None, history: Sequence[Exchange], longest: int, failures: int
    ) -> str | None:
        wanted = SummaryRequest.within(self._budget, longest, failures)
        reply = await self._ask(wanted, earlier, history)
        if reply and reply.stop_reason == "max_tokens" and not failures:
            reply = await self._ask(wanted.after_cut(reply), earlier, history)
        summary = summary_in(reply.parts, reply.stop_reason) if reply else None
        return clip(scrub(summary), longest) if summary else None

    async def _ask(self, wanted: SummaryRequest, earlier: str | None, history: Sequence[Exchange]) -> ModelReply | None:
        for _ in range(3):
            request = wanted.of(earlier, history)
            text = request.messages[0].text
            try:
                return await self._call_model(request, estimate_tokens(request.system + text))
            except ModelError as error:
                self._claim.buffer.execute(partial(Turn.supersede_attempt, reason=error.code))
                if not isinstance(error, ContextOverflowError):
                    break
                wanted = replace(wanted, tokens=min(wanted.tokens, estimate_tokens(text)) // 2)
        return None

    def _left_out(self, message: str) -> None:
        self._notify("history_left_out", message)

    def _notify(self, code: str, message: str) -> None:
        self._claim.buffer.execute(lambda turn: turn.notify(code, message))


def _compact(compaction: _Compaction, turn: Turn, conversation: Conversation) -> None:
    # If the user cleared or rewound the history meanwhile, the summary serves only this call.
    with suppress(ConflictError):
        conversation.compact(compaction.summary, compaction.folded[-1].entry)
        turn.note_compaction(len(compaction.folded))
