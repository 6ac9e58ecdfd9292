"""Fitting a conversation into a model's window. A tool call and its result always stay or go together."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, Self

from turnlog.domain.content import Message, Part, text_message
from turnlog.domain.text import canonical_json, clip, estimate_tokens

MOST_EXCHANGES = 2_000
_SMALLEST_RESULT = 48
_PER_PART = 8
_LONGEST_SUMMARY_PAUSE = 16
_FINISHED = frozenset({"end_turn", "stop_sequence", "stop", "eos_token"})
_SUMMARY_HEADING = "This is a summary of our conversation so far, not a new request:\n\n"


class Exchange(NamedTuple):
    """One entry of the history, with its size worked out once."""

    entry: str
    messages: Sequence[Message]
    fixed_tokens: int
    result_tokens: Sequence[int]
    """The size of each tool result. They are apart from `fixed_tokens` because only they are clipped."""
    model: str | None = None
    files_left_out: frozenset[str] = frozenset()
    """The ids of earlier exchanges' files that `model` refused in this one."""
    summarised: bool | None = None
    """Whether the last summary that `model` wrote in this one could be used. None if it wrote none."""

    @classmethod
    def of(cls, entry: str, messages: Sequence[Message]) -> Self:
        fixed, results = 0, []
        for message in messages:
            for part in message.parts:
                fixed += _tokens(part) + _PER_PART
                if part.type == "tool_result":
                    results.append(estimate_tokens(part.result))
        return cls(entry, messages, fixed, results)

    @classmethod
    def joined(cls, entry: str, parts: Sequence["Exchange"]) -> Self:
        messages: list[Message] = []
        results: list[int] = []
        fixed = 0
        for part in parts:
            messages += part.messages
            fixed += part.fixed_tokens
            results += part.result_tokens
        return cls(entry, messages, fixed, results)

    @property
    def whole_tokens(self) -> int:
        return self.fixed_tokens + sum(self.result_tokens)

    def tokens(self, result_limit: int) -> int:
        if not self.result_tokens or max(self.result_tokens) <= result_limit:
            return self.whole_tokens
        return self.fixed_tokens + sum(min(size, result_limit) for size in self.result_tokens)

    def clipped(self, result_limit: int) -> Sequence[Message]:
        if not self.result_tokens or max(self.result_tokens) <= result_limit:
            return self.messages
        return [
            _clip_results(message, result_limit) if message.role == "tool" else message for message in self.messages
        ]


_NO_SUMMARY = Exchange("", (), 0, ())


class Window(NamedTuple):
    """A budget of `room` tokens, for a summary, the history after it, and the current turn."""

    room: int
    summary: str | None
    history: Sequence[Exchange]
    current: Exchange

    @property
    def result_limit(self) -> int:
        return result_limit(self.room)

    @property
    def own_room(self) -> int:
        """What the current turn may take once all else has been summarised."""
        return self.room - self._summary().fixed_tokens

    @property
    def message_count(self) -> int:
        """How many messages `fit` gives if it leaves none out."""
        return bool(self.summary) + sum(len(exchange.messages) for exchange in (*self.history, self.current))

    def to_summarise(self) -> int:
        """How many of the oldest exchanges to summarise: none if all fits, else enough to free half of the room."""
        limit = self.result_limit
        sizes = [exchange.tokens(limit) for exchange in self.history]
        current = self.current.whole_tokens
        if sum(sizes) + current + self._summary().fixed_tokens <= self.room and len(sizes) <= MOST_EXCHANGES:
            return 0
        if Exchange.of("", self.current.messages[:1]).fixed_tokens > self.room:
            return 0  # The new message alone is too long, so summarising would lose history for nothing.
        return len(sizes) - min(_newest_within(sizes, self.room // 2 - current), MOST_EXCHANGES // 2)

    def fit(self) -> tuple[list[Message], int]:
        """The messages to send, and their tokens. The newest user message stays whole, even if it does not fit."""
        limit, summary, current = self.result_limit, self._summary(), self.current
        own_limit = max(current.result_tokens, default=0)  # The turn has made room already, so this is a last resort.
        while current.tokens(own_limit) + summary.fixed_tokens > self.room and own_limit > _SMALLEST_RESULT:
            own_limit = max(own_limit // 2, _SMALLEST_RESULT)
        while current.tokens(own_limit) > self.room and (shorter := _without_oldest_step(current)):
            current = shorter
        left = self.room - current.tokens(own_limit)
        head = [summary] if summary.fixed_tokens <= left else []
        left -= summary.fixed_tokens if head else 0
        sizes = [exchange.tokens(limit) for exchange in self.history]
        start = len(sizes) - _newest_within(sizes, left)
        messages = [message for exchange in (*head, *self.history[start:]) for message in exchange.clipped(limit)]
        return [*messages, *current.clipped(own_limit)], self.room - left + sum(sizes[start:])

    def _summary(self) -> Exchange:
        if not self.summary:
            return _NO_SUMMARY
        return Exchange.of("", [summary_message(clip(self.summary, max(self.room // 4, 1)))])


def result_limit(room: int) -> int:
    """The most tokens that a result of an earlier turn may take: a third of the room, rounded down to a power of two.

    Rounding keeps it the same from turn to turn, so earlier messages don't change and the prompt cache hits.
    """
    return max(1 << max(room // 3, 1).bit_length() - 1, _SMALLEST_RESULT)


def is_finished(stop_reason: str | None) -> bool:
    """Whether the model said all that it meant to. A reason that we don't know counts as no."""
    return (stop_reason or "end_turn").lower() in _FINISHED


def summary_in(parts: Sequence[Part], stop_reason: str | None) -> str | None:
    """A reply's text, if it can stand for the history. Half a summary would replace that for good."""
    text = Message(role="assistant", parts=tuple(parts)).text.strip()
    return text if text and is_finished(stop_reason) else None


def is_summary_due(history: Sequence[Exchange], model: str) -> bool:
    """Each try costs a whole window, so after failures in a row the next comes 1, 2, 4, 8 and then 16 turns later."""
    ages = failed_summaries(history, model)
    return not ages or ages[0] >= min(1 << len(ages) - 1, _LONGEST_SUMMARY_PAUSE)


def failed_summaries(history: Sequence[Exchange], model: str) -> list[int]:
    """How many turns ago each of this model's failures since the last usable summary was, the newest first."""
    since = takewhile(lambda exchange: not exchange.summarised, reversed(history))
    return [age for age, it in enumerate(since, 1) if it.summarised is False and it.model == model]


def summary_message(summary: str) -> Message:
    return text_message("user", _SUMMARY_HEADING + summary)


def is_summary(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(_SUMMARY_HEADING)


def as_text(summary: str | None, history: Sequence[Exchange], tokens: int) -> str:
    """The history as plain text of about `tokens`, for a model to summarise."""
    lines = [f"Summary of what came before: {clip(summary, tokens // 3)}"] if summary else []
    share = max(tokens // 8, _SMALLEST_RESULT)
    for message in (message for exchange in history for message in exchange.messages):
        if message.text.strip():
            lines.append(f"{message.role}: {clip(message.text, share if message.role == 'tool' else 4 * share)}")
        lines += [f"called {call.name}: {clip(canonical_json(call.arguments), share)}" for call in message.tool_calls]
    return clip("\n".join(lines), tokens)


def _newest_within(sizes: Sequence[int], tokens: int) -> int:
    for count, size in enumerate(reversed(sizes)):
        tokens -= size
        if tokens < 0:
            return count
    return len(sizes)


def _without_oldest_step(current: Exchange) -> Exchange | None:
    """Drop the turn's first reply with its results, unless that is its last."""
    user, *steps = current.messages
    later = [index for index, message in enumerate(steps) if index and message.role == "assistant"]
    return Exchange.of(current.entry, [user, *steps[later[0] :]]) if later else None


def _clip_results(message: Message, limit: int) -> Message:
    parts = (
        part.model_copy(update={"result": clip(part.result, limit)}) if part.type == "tool_result" else part
        for part in message.parts
    )
    return message.model_copy(update={"parts": tuple(parts)})


def _tokens(part: Part) -> int:
    if part.type == "text" or part.type == "thinking":
        return estimate_tokens(part.text)
    if part.type == "tool_call":
        return estimate_tokens(part.name + canonical_json(part.arguments)) + _PER_PART
    if part.type == "raw":
        return estimate_tokens(canonical_json(part.block))
    if part.type == "attachment":
        # Providers scale an image down to about this; a PDF costs by the page, which its size hints at.
        return 1_600 if part.media_type.startswith("image/") else 1_600 + part.size // 100
    return 0
