"""Puts together the fragments of tool calls, which every vendor numbers and repeats in its own way."""

import json
import uuid
from dataclasses import dataclass, field

from turnlog.adapters.models.transcript import Json, tool_call
from turnlog.domain.content import ToolCallPart
from turnlog.domain.events.turn import ToolCallDeltaEvent

_LONGEST_NAME = 1_000
"""Far above any tool's. Every delta repeats the name, so one that grew without end would fill the log."""


class _Brackets:
    """Follows a growing JSON text, and reads each piece only once."""

    def __init__(self) -> None:
        self._read = self._depth = 0
        self._has_opened = self._in_string = self._escaped = False

    def are_closed(self, pieces: list[str]) -> bool:
        for character in "".join(pieces[self._read :]):
            if self._in_string:
                self._in_string = self._escaped or character != '"'
                self._escaped = character == "\\" and not self._escaped
            else:
                self._in_string = character == '"'
                self._depth += (character == "{") - (character == "}")
                self._has_opened |= character == "{"
        self._read = len(pieces)
        return self._has_opened and not self._depth


@dataclass
class _Call:
    id: str
    given_id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    brackets: _Brackets = field(default_factory=_Brackets)


class CallFragments:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._at_index: dict[int | None, _Call] = {}
        self._first_with_id: dict[str, _Call] = {}

    def feed(self, fragment: Json) -> ToolCallDeltaEvent | None:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        call = self._call_of(fragment.get("index"), str(fragment.get("id") or ""), name)
        if name:
            # Some vendors repeat the name, and some send it in pieces.
            call.name = (name if name.startswith(call.name) else call.name + name)[:_LONGEST_NAME]
        if fragment.get("extra_content"):  # Gemini's signed thinking.
            call.extra["extra_content"] = fragment["extra_content"]
        if arguments is None or arguments == "":
            return None
        piece = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call.arguments.append(piece)
        return ToolCallDeltaEvent(tool_call_id=call.id, tool_name=call.name or None, args_delta=piece)

    def parts(self, *, cut: bool) -> list[ToolCallPart]:
        return [
            tool_call(call.id, call.name, "".join(call.arguments), cut=cut, extra=call.extra) for call in self._calls
        ]

    def _call_of(self, index: int | None, given_id: str, name: str) -> _Call:
        call = self._at_index.get(index)
        if given_id and (call is not None or index is None) and (call is None or call.given_id != given_id):
            # The index is missing, or the same for all calls, so the id decides. A new id with no name is ignored.
            call = self._first_with_id.get(given_id) or (None if name and call and call.name else call)
        elif call is not None and name and not given_id and _is_whole(call) and (index is None or name != call.name):
            call = None
        if call is None:
            unique = given_id and given_id not in self._first_with_id
            call = _Call(given_id if unique else f"call_{uuid.uuid4().hex[:16]}", given_id)
            self._calls.append(call)
            self._first_with_id.setdefault(given_id, call)
        self._at_index[index] = call
        return call


def _is_whole(call: _Call) -> bool:
    return bool(call.name) and call.brackets.are_closed(call.arguments)
