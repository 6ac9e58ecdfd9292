"""Reads a Chat Completions stream of any vendor."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.openai.chat_calls import CallFragments
from turnlog.adapters.models.openai.think_tags import Piece, ThinkTags
from turnlog.adapters.models.openai.usage import read_usage
from turnlog.adapters.models.prices import tier_of
from turnlog.adapters.models.stop_reasons import stop_reason
from turnlog.adapters.models.transcript import Json
from turnlog.commands.ports.model import ModelItem, ModelReply
from turnlog.domain.content import Part, TextPart, ThinkingPart
from turnlog.domain.events.turn import ExtensionEvent, NoticeEvent, ThinkingDeltaEvent
from turnlog.domain.turn.usage import TokenCounts

_FAILURE = re.compile(r"^(error|abort|insufficient_system_resource|network_error)$|malformed_function_call", re.I)
_SENTENCE_END = re.compile(r"[.!?。！？।۔]\W*$")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_CHOICE_FIELDS_BESIDE_TEXT = ("index", "finish_reason", "usage", "error")
_CHUNK_FIELDS_BESIDE_TEXT = ("usage", "error", "x_groq")


class _Detail:
    """A reasoning block, which OpenRouter streams in pieces but wants back whole."""

    def __init__(self, first: Json) -> None:
        self.fields = dict(first)
        self._pieces: dict[str, list[str]] = {}

    def extend(self, more: Json) -> None:
        for key, value in more.items():
            if key in ("text", "summary"):
                self._pieces.setdefault(key, [self.fields.get(key) or ""]).append(value or "")
            elif value:
                self.fields[key] = value

    def whole(self) -> Json:
        return self.fields | {key: "".join(pieces) for key, pieces in self._pieces.items()}


class ChatFold:
    def __init__(self, *, must_be_whole: bool = False) -> None:
        """With `must_be_whole`, a reply that has no finish reason counts as finished only if its last sentence is."""
        self._must_be_whole = must_be_whole
        self._tags = ThinkTags()
        self._calls = CallFragments()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._details: list[_Detail] = []
        self._refusal: list[str] = []
        self._finish_reason: str | None = None
        self._has_spoken = False
        self._ended_in_usage = False
        self._usage: Json = {}
        self._service_tier: str | None = None

    @property
    def complete(self) -> bool:
        """Some vendors give no finish reason, and end with a chunk that only has the usage."""
        return self._finish_reason is not None or self._ended_in_usage

    def has_ended(self) -> bool:
        """The last event is `[DONE]`, at which the SDK ends the stream itself."""
        return False

    def feed(self, chunk: Json) -> Iterable[ModelItem]:
        if self._tags.passes_text_through and (text := self._text_alone(chunk)):
            self._text.append(text)
            self._has_spoken, self._ended_in_usage = True, False
            return (text,)
        return self._feed_any(chunk)

    def _text_alone(self, chunk: Json) -> str | None:
        """Nearly every chunk is a piece of text and nothing more."""
        match chunk.get("choices"):
            case [{"delta": {"content": str(text)} as delta} as choice] if len(delta) == 1:
                if any(map(choice.get, _CHOICE_FIELDS_BESIDE_TEXT)) or any(map(chunk.get, _CHUNK_FIELDS_BESIDE_TEXT)):
                    return None
                return text if chunk.get("service_tier", self._service_tier) == self._service_tier else None
        return None

    def _feed_any(self, chunk: Json) -> Iterator[ModelItem]:
        if chunk.get("error"):
            raise ProviderFault(chunk)
        choice: Json = next((choice for choice in chunk.get("choices") or () if not choice.get("index")), {})
        delta = choice.get("delta") or {}
        yield from self._read(delta)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        usage = chunk.get("usage") or choice.get("usage") or (chunk.get("x_groq") or {}).get("usage")
        if any(value for key, value in delta.items() if key != "role"):
            self._has_spoken, self._ended_in_usage = True, False
        elif usage:
            self._ended_in_usage = self._has_spoken
        # The tier is passed on as soon as it is named, since a stream that is cut short never gives its usage.
        tier = chunk.get("service_tier") or self._service_tier
        if usage or tier != self._service_tier:
            self._service_tier = tier
            yield self._count(usage)
        if choice.get("error") or (self._finish_reason and _FAILURE.search(self._finish_reason)):
            raise ProviderFault(choice.get("error") or f"finish_reason {self._finish_reason}")

    def finish(self) -> Iterator[ModelItem]:
        yield from self._say(self._tags.flush())
        reason = stop_reason(self._finish_reason or "stop")
        if self._must_be_whole and not self._finish_reason and not _SENTENCE_END.search("".join(self._text)[-40:]):
            reason = "incomplete"
        parts: list[Part] = []
        if self._reasoning or self._details or self._reasoning_field:
            extra = {"field": self._reasoning_field, "reasoning_details": [it.whole() for it in self._details]}
            kept = {key: value for key, value in extra.items() if value}
            parts.append(ThinkingPart(text="".join(self._reasoning), extra=kept or None))
        if self._text:
            parts.append(TextPart(text="".join(self._text)))
        if self._refusal or reason == "refusal":
            reason = "refusal"
            said = "".join(self._refusal) or "The provider's content filter stopped the answer."
            yield NoticeEvent(code="refusal", message=said)
        elif calls := self._calls.parts(cut=reason == "max_tokens"):
            parts += calls
            reason = "tool_use" if reason == "end_turn" else reason
        yield ModelReply(parts, reason)

    def _count(self, usage: Json | None) -> TokenCounts:
        """A report of nothing but zeros doesn't replace an earlier one."""
        if usage and not (self._usage and read_usage(usage).is_empty):
            self._usage = usage
        tier = tier_of(self._usage) | tier_of({"service_tier": self._service_tier})
        return read_usage(self._usage, tier, final=self.complete, has_spoken=self._has_spoken)

    def _read(self, delta: Json) -> Iterator[ModelItem]:
        for field in _REASONING_FIELDS:
            # Only the first, as some servers send the same reasoning under two names.
            if (reasoning := delta.get(field)) and isinstance(reasoning, str):
                self._reasoning_field = field
                yield from self._say([Piece(reasoning, True)])
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            if self._reasoning_field is None and (said := detail.get("text") or detail.get("summary")):
                yield from self._say([Piece(said, True)])
        yield from self._read_content(delta.get("content"))
        if delta.get("refusal"):
            self._refusal.append(delta["refusal"])
        for fragment in delta.get("tool_calls") or ():
            if event := self._calls.feed(fragment):
                yield event
        if delta.get("annotations"):
            yield ExtensionEvent(name="annotations", payload=delta["annotations"])

    def _read_content(self, content: Any) -> Iterator[ModelItem]:
        if isinstance(content, str):
            yield from self._say(self._tags.feed(content))
            return
        for block in content or ():
            if isinstance(block, str):
                yield from self._read_content(block)
            elif block.get("type") == "text":
                yield from self._read_content(block.get("text"))
            elif block.get("type") == "thinking":
                thought = block.get("thinking") or ""
                text = thought if isinstance(thought, str) else "".join(piece.get("text") or "" for piece in thought)
                yield from self._say([Piece(text, True)] if text else [])
            else:
                yield ExtensionEvent(name=f"openai.{block.get('type')}", payload=block)

    def _say(self, pieces: Iterable[Piece]) -> Iterator[ModelItem]:
        for text, is_reasoning in pieces:
            (self._reasoning if is_reasoning else self._text).append(text)
            yield ThinkingDeltaEvent(text=text) if is_reasoning else text

    def _add_detail(self, detail: Json) -> None:
        last = self._details[-1].fields if self._details else {}
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (last and same_block) or "data" in detail or (last.get("signature") and detail.get("text")):
            self._details.append(_Detail(detail))
        else:
            self._details[-1].extend(detail)
