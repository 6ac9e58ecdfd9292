"""Reads a Messages stream."""

import json
from collections import defaultdict
from collections.abc import Iterator

from turnlog.adapters.models.anthropic.containers import with_container
from turnlog.adapters.models.anthropic.usage import read_usage
from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.transcript import Json, tool_call
from turnlog.commands.ports.model import ModelItem, ModelReply
from turnlog.domain.content import Part, RawPart, TextPart, ThinkingPart, ToolCallPart
from turnlog.domain.errors import ModelError
from turnlog.domain.events.turn import ExtensionEvent, NoticeEvent, ThinkingDeltaEvent, ToolCallDeltaEvent

_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
_CITATION_FIELDS = ("url", "title", "cited_text", "document_title", "source")


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.type: str = start["type"]
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)
        self.citations: list[Json] = list(start.get("citations") or ())
        self.closed = False
        self.call_id = start.get("id") if self.type != "text" else None

    def whole(self) -> Json:
        """The block as a reply without streaming would hold it, apart from a tool's input."""
        block = {key: value for key, value in self.start.items() if key != "citations"}
        for key, pieces in self.pieces.items():
            if key != "partial_json":
                block[key] = (block.get(key) or "") + "".join(pieces)
        if self.citations:
            block["citations"] = self.citations
        return block

    def arguments(self) -> str:
        given = self.start.get("input")
        return "".join(self.pieces["partial_json"]) or (json.dumps(given) if given else "")

    def part(self, cut: bool) -> Part | None:
        block = self.whole()
        if self.type == "text":
            return TextPart(text=block.get("text") or "", extra=_rest(block, "text"))
        if self.type == "thinking":
            signature, extra = block.get("signature") or None, _rest(block, "thinking", "signature")
            return ThinkingPart(text=block.get("thinking") or "", signature=signature, extra=extra)
        if self.type == "tool_use":
            extra = _rest(block, "id", "name", "input")
            return tool_call(block["id"], block["name"], self.arguments(), cut=cut or not self.closed, extra=extra)
        if "input" in block or self.pieces["partial_json"]:
            call = tool_call("", "", self.arguments(), cut=not self.closed)
            return None if call.error else RawPart(block=block | {"input": call.arguments})
        return RawPart(block=block)


class MessageFold:
    def __init__(self) -> None:
        self._container: Json = {}
        self._blocks: dict[_Block, None] = {}
        """In order."""
        self._at_index: dict[int, _Block] = {}
        self._unclosed: set[_Block] = set()
        self._usage: Json = {}
        self._stop_reason: str | None = None
        self._stop_details: Json = {}
        self._has_ended = False

    @property
    def complete(self) -> bool:
        return self._stop_reason is not None

    def has_ended(self) -> bool:
        return self._has_ended

    def feed(self, event: Json) -> Iterator[ModelItem]:
        match event.get("type"):
            case "content_block_delta":
                yield from self._extend(self._at_index[event["index"]], event["delta"])
            case "content_block_start":
                yield from self._open(event["index"], _Block(event["content_block"]))
            case "content_block_stop":
                if (block := self._at_index.get(event["index"])) and not block.closed:
                    yield from self._close(block)
            case "message_start":
                if self._blocks:
                    # A proxy that retries may splice a new reply onto half of an old one, whose calls must not run.
                    raise ModelError("The provider's stream began again in mid-answer.", retryable=True)
                message = event["message"]
                for index, given in enumerate(message.get("content") or ()):
                    yield from self._open(index, _Block(given))
                    yield from self._close(self._at_index[index])
                self._stop_reason, self._has_ended = message.get("stop_reason"), False
                self._container = message.get("container") or {}
                yield from self._count(message.get("usage"))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._stop_details = event["delta"].get("stop_details") or {}
                self._container = event["delta"].get("container") or self._container
                yield from self._count(event.get("usage"))
            case "message_stop":
                self._has_ended = self.complete  # With no stop reason, only a sound end of the body vouches for it.
                if self._blocks and not self._unclosed:
                    self._stop_reason = self._stop_reason or "end_turn"
            case "error":
                raise ProviderFault(event)
            case "ping":
                pass
            case unknown:
                yield ExtensionEvent(name=f"anthropic.{unknown}", payload=event)

    def finish(self) -> Iterator[ModelItem]:
        reason = self._stop_reason
        if reason == "schema_enforcement_failed":
            raise ModelError("The model's reply did not fit the required schema.", retryable=True)
        last = next(reversed(self._blocks), None)
        made = (block.part(cut=reason in _OUT_OF_ROOM and block is last) for block in self._blocks)
        parts = [part for part in made if part is not None]
        if reason == "refusal":
            yield NoticeEvent(
                code="refusal", message=self._stop_details.get("explanation") or "The model declined to answer."
            )
            parts = [part for part in parts if not isinstance(part, ToolCallPart)]
        yield ModelReply(with_container(parts, self._container), reason)

    def _open(self, index: int, block: _Block) -> Iterator[ModelItem]:
        # A new block at a used index follows the old one, but a call that is announced twice must not run twice.
        if (old := self._at_index.get(index)) and old.call_id and old.call_id == block.call_id:
            del self._blocks[old]
            self._unclosed.discard(old)
        self._blocks[block] = None
        self._unclosed.add(block)
        self._at_index[index] = block
        if block.type == "text" and isinstance(text := block.start.get("text"), str) and text:
            yield text
        elif block.type == "thinking" and block.start.get("thinking"):
            yield ThinkingDeltaEvent(text=block.start["thinking"])

    def _extend(self, block: _Block, delta: Json) -> Iterator[ModelItem]:
        # Every kind of delta, known or not, adds text to the block's fields of the same names.
        for key, piece in delta.items():
            if key == "citation":
                block.citations.append(piece)
            elif key != "type" and isinstance(piece, str) and piece:
                block.pieces[key].append(piece)
                if key == "text" and block.type == "text":
                    yield piece
                elif key == "thinking":
                    yield ThinkingDeltaEvent(text=piece)
                elif key == "partial_json" and block.type == "tool_use":
                    yield ToolCallDeltaEvent(
                        tool_call_id=block.start["id"], tool_name=block.start["name"], args_delta=piece
                    )

    def _close(self, block: _Block) -> Iterator[ModelItem]:
        block.closed = True
        self._unclosed.remove(block)
        if block.citations:
            sources = [{key: cited[key] for key in _CITATION_FIELDS if cited.get(key)} for cited in block.citations]
            yield ExtensionEvent(name="citations", payload={"text": block.whole().get("text"), "sources": sources})
        elif block.type == "server_tool_use" and isinstance(part := block.part(cut=False), RawPart):
            yield ExtensionEvent(
                name="server_tool_use", payload={key: part.block.get(key) for key in ("id", "name", "input")}
            )

    def _count(self, usage: Json | None) -> Iterator[ModelItem]:
        """The provider's counts are running totals. A count that an event omits keeps its earlier value."""
        if not usage:
            return
        self._usage |= {key: value for key, value in usage.items() if value is not None}
        yield read_usage(self._usage, final=self.complete, has_spoken=bool(self._blocks))


def _rest(block: Json, *known: str) -> Json | None:
    return {key: value for key, value in block.items() if key not in ("type", *known) and value is not None} or None
