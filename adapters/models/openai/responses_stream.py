"""Reads a Responses stream."""

from collections import defaultdict
from collections.abc import Iterator

from turnlog.adapters.models.errors import ProviderFault, one_line
from turnlog.adapters.models.openai.usage import read_usage
from turnlog.adapters.models.prices import tier_of
from turnlog.adapters.models.stop_reasons import stop_reason
from turnlog.adapters.models.transcript import Json, tool_call
from turnlog.commands.ports.model import ModelItem, ModelReply
from turnlog.domain.content import Part, RawPart, TextPart, ThinkingPart, ToolCallPart
from turnlog.domain.errors import ModelError
from turnlog.domain.events.turn import ExtensionEvent, NoticeEvent, ThinkingDeltaEvent, ToolCallDeltaEvent

_Key = tuple[int, str]
"""An item's index and type. The index alone is 0 for all the items of a server that gives none."""


class ResponseFold:
    def __init__(self) -> None:
        self._items: dict[_Key, Json] = {}
        self._streamed: defaultdict[_Key, list[str]] = defaultdict(list)
        self._speaking: int | None = None
        self._stop_reason: str | None = None
        self._blocked = ""

    @property
    def complete(self) -> bool:
        return self._stop_reason is not None

    def has_ended(self) -> bool:
        return self.complete

    def feed(self, event: Json) -> Iterator[ModelItem]:
        index = event.get("output_index", 0)
        match event.get("type"):
            case "response.output_text.delta":
                yield from self._say(index, "message", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield from self._say(index, "reasoning", event["delta"])
            case "response.reasoning_summary_part.added" if self._streamed[index, "reasoning"]:
                yield from self._say(index, "reasoning", "\n\n")
            case "response.function_call_arguments.delta":
                yield from self._say(index, "function_call", event["delta"])
            case "response.created" if self._items:
                # A proxy that retries may splice a new reply onto half of an old one, whose calls must not run.
                raise ModelError("The provider's stream began again in mid-answer.", retryable=True)
            case "response.created" if tier := tier_of(event.get("response") or {}):
                yield read_usage({}, tier)  # A stream that is cut short never gives its usage.
            case "response.output_item.added":
                self._items[index, event["item"]["type"]] = event["item"]
            case "response.output_item.done":
                yield from self._close(index, event["item"])
            case "response.output_text.annotation.added":
                yield ExtensionEvent(name="annotations", payload=[event.get("annotation")])
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._end(event["response"], event["type"])
            case "error":
                self._fail(ProviderFault(event))
            case other if not str(other).startswith(("response.", "keepalive")):
                yield ExtensionEvent(name=f"openai.{other}", payload=event)

    def finish(self) -> Iterator[ModelItem]:
        reason = self._stop_reason
        parts = [self._part(key, self._items[key]) for key in sorted(self._items, key=lambda key: key[0])]
        refusal = "".join(_texts(item.get("content"), "refusal") for item in self._items.values())
        if refusal or reason == "refusal":
            reason, parts = "refusal", [part for part in parts if not isinstance(part, ToolCallPart)]
            said = refusal or self._blocked or "The provider's content filter stopped the answer."
            yield NoticeEvent(code="refusal", message=said)
        elif reason == "end_turn" and any(isinstance(part, ToolCallPart) for part in parts):
            reason = "tool_use"
        yield ModelReply(parts, reason)

    def _say(self, index: int, kind: str, text: str) -> Iterator[ModelItem]:
        if not text:
            return
        if not isinstance(text, str):
            raise TypeError("A delta is not text.")
        item = self._items.setdefault((index, kind), {"type": kind})
        if kind == "message":
            if self._speaking not in (None, index):  # Commentary and the final answer are messages of their own.
                text = f"\n\n{text}"
            self._speaking = index
        self._streamed[index, kind].append(text)
        if kind == "message":
            yield text
        elif kind == "reasoning":
            yield ThinkingDeltaEvent(text=text)
        elif kind == "function_call":
            yield ToolCallDeltaEvent(tool_call_id=item["call_id"], tool_name=item["name"], args_delta=text)

    def _close(self, index: int, item: Json) -> Iterator[ModelItem]:
        self._items[index, item["type"]] = item
        if not self._streamed[index, item["type"]]:
            whole = item.get("arguments") or _texts(item.get("summary"), "text") or _texts(item.get("content"), "text")
            yield from self._say(index, item["type"], whole)

    def _end(self, response: Json, kind: str) -> Iterator[ModelItem]:
        if response.get("usage"):
            yield read_usage(
                response["usage"], tier_of(response), has_spoken=bool(self._items or response.get("output"))
            )
        if kind == "response.failed" or response.get("error"):
            self._fail(ProviderFault(response.get("error")))
            return
        if not self._items:
            for index, item in enumerate(response.get("output") or ()):
                yield from self._close(index, item)
        reason = (response.get("incomplete_details") or {}).get("reason")
        self._stop_reason = stop_reason(reason or ("end_turn" if kind == "response.completed" else "incomplete"))

    def _fail(self, fault: ProviderFault) -> None:
        """A policy's block is a refusal. Any other failure is raised."""
        if not fault.is_policy_block:
            raise fault
        self._stop_reason, self._blocked = "refusal", one_line(fault.detail)

    def _part(self, key: _Key, item: Json) -> Part:
        text = "".join(self._streamed[key])
        match item["type"]:
            case "message":
                return TextPart(text=text, extra={"phase": item["phase"]} if item.get("phase") else None)
            case "reasoning":
                extra = {"id": item.get("id"), "summary": item.get("summary") or []}
                return ThinkingPart(text=text, signature=item.get("encrypted_content"), extra=extra)
            case "function_call":
                cut = self._stop_reason != "end_turn" and item.get("status") != "completed"
                return tool_call(item["call_id"], item["name"], item.get("arguments") or text, cut=cut)
        return RawPart(block=item)


def _texts(blocks: object, key: str) -> str:
    return "".join(block.get(key) or "" for block in blocks) if isinstance(blocks, list) else ""
