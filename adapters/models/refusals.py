"""What a provider has refused of a history or of the tools. Sent again, it would fail every later turn."""

import hashlib
import re
import threading
from collections.abc import Collection
from dataclasses import replace

from cachetools import LRUCache, TTLCache

from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.transcript import Json, Quirk, Recipient
from turnlog.commands.ports.model import ModelRequest, Prepared, ToolSpec
from turnlog.domain.errors import ContextOverflowError, ModelError, RequestAmendedError, RequestRejectedError
from turnlog.domain.schemas import with_plain_root
from turnlog.domain.text import canonical_json

_STALE_THINKING = re.compile(r"signature|different conversation|encrypted.content|`(redacted_)?thinking` block", re.I)
_ASKS_FOR = {
    Quirk.SHORT_CALL_IDS: re.compile(r"tool call id .{0,200}length of 9", re.I),
    Quirk.REASONING_WITH_CALLS: re.compile(
        r"reasoning_content.{0,60}(passed back|missing)|missing .?reasoning_c", re.I
    ),
    Quirk.CALLS_AS_TEXT: re.compile(r"roles must alternate|only user and assistant roles", re.I),
}
_TAKES_NO_SYSTEM = re.compile(r"system role (is )?not supported|developer instruction is not enabled", re.I)
_TOOL_BY_NAME = re.compile(r"schema for (?:function|tool) ['\"`]?([\w-]+)", re.I)
_TOOL_BY_PLACE = re.compile(
    r"(?:tools|function_declarations)(?:\.|\[)(\d{1,6})\]?\.(?:custom\.|function\.)?(?:input_schema|parameters)"
)
_MOST_REFUSALS = 10_000
_TOOL_LEFT_OUT_SECONDS = 600
_TOOLS_LEFT_OUT = "tools_left_out"
_PLAIN_SCHEMAS = "plain_schemas"


class Refusals:
    """Shared by a model and its siblings, but what one of them refused is held against that one alone."""

    def __init__(self) -> None:
        self._thinking: LRUCache[str, None] = LRUCache(_MOST_REFUSALS)
        """By binding, which covers the model's id."""
        self._tools: TTLCache[tuple[str, str], None] = TTLCache(_MOST_REFUSALS, _TOOL_LEFT_OUT_SECONDS)
        """By the model's name and the tool's digest, since another tenant may have a sound tool of the same name."""
        self._tools_lock = threading.Lock()
        """A large request is prepared in a thread, and even reading that cache makes entries expire."""

    def recipient(self, model_id: str, media_types: Collection[str]) -> Recipient:
        return Recipient(model_id, media_types, self._thinking)

    def adjustments(self, model_id: str, request: ModelRequest) -> Json:
        """Which tools are left out, and whether schemas are made plain, for the log."""
        model = model_id.partition("/")[2]
        with self._tools_lock:
            refused = [spec.name for spec in request.tools if self._tools and (model, _digest(spec)) in self._tools]
        found = {
            _TOOLS_LEFT_OUT: refused,
            _PLAIN_SCHEMAS: any(with_plain_root(spec.parameters) != spec.parameters for spec in request.tools),
        }
        return {name: value for name, value in found.items() if value}

    def tools(self, model_id: str, request: ModelRequest) -> tuple[list[ToolSpec], list[str]]:
        """The tools to send, with schemas that fit, and a notice for each one that the provider has refused."""
        adjustments = self.adjustments(model_id, request) if request.adjustments is None else request.adjustments
        refused = adjustments.get(_TOOLS_LEFT_OUT, ())
        usable = [spec for spec in request.tools if spec.name not in refused]
        if adjustments.get(_PLAIN_SCHEMAS):
            usable = [replace(spec, parameters=with_plain_root(spec.parameters)) for spec in usable]
        return (
            usable,
            [f"{model_id} refuses the schema of the tool {name}, so that tool was left out." for name in refused],
        )

    def learn(self, prepared: Prepared, fault: ProviderFault, error: ModelError) -> ModelError:
        """Give the error to raise: `RequestAmendedError` if the next request will lack what was refused."""
        if not isinstance(error, RequestRejectedError) or isinstance(error, ContextOverflowError):
            return error
        if tools := _blamed_tools(prepared, fault.wording):
            with self._tools_lock:
                self._tools.update({(prepared.body["model"], _digest(spec)): None for spec in tools})
        elif bindings := _blamed_thinking(prepared.request, fault) - self._thinking.keys():
            self._thinking.update(dict.fromkeys(bindings))
        else:
            return error
        return RequestAmendedError(str(error))


def quirks_asked_for(prepared: Prepared, fault: ProviderFault) -> list[Quirk]:
    """Those that the request was written without. The status is no guide: a template's exception may be a 500."""
    has_calls = any(message.tool_calls for message in prepared.request.messages)
    asked = [quirk for quirk, words in _ASKS_FOR.items() if has_calls and words.search(fault.wording)]
    if _TAKES_NO_SYSTEM.search(fault.wording) and any(
        it["role"] == "system" for it in prepared.body.get("messages", ())
    ):
        asked.append(Quirk.SYSTEM_AS_USER)
    return [quirk for quirk in asked if quirk not in prepared.adjustments]


def _blamed_tools(prepared: Prepared, detail: str) -> list[ToolSpec]:
    sent = [tool.get("function", tool).get("name") for tool in prepared.body.get("tools", ())]
    places = map(int, _TOOL_BY_PLACE.findall(detail))
    names = {*_TOOL_BY_NAME.findall(detail), *(sent[place] for place in places if place < len(sent))}
    return [spec for spec in prepared.request.tools if spec.name in names and spec.name in sent]


def _blamed_thinking(request: ModelRequest, fault: ProviderFault) -> set[str]:
    messages = request.messages if _STALE_THINKING.search(fault.wording) else ()
    return {message.binding for message in messages if message.binding}


def _digest(spec: ToolSpec) -> str:
    return hashlib.sha256(canonical_json([spec.name, spec.parameters]).encode()).hexdigest()
