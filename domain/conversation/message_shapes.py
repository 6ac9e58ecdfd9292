"""Reading a history in the shapes of OpenAI's two endpoints and of Anthropic's. One list may mix them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from turnlog.domain.content import Outcome
from turnlog.domain.errors import InvalidInputError, LimitError, TurnlogError
from turnlog.domain.events.conversation import MessageRememberedEvent, PastToolCall
from turnlog.domain.owner import check_name
from turnlog.domain.right_of_way import give_way
from turnlog.domain.text import nests_deeper_than

LONGEST_AUTHOR = 512
_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_FILES = ("image", "image_url", "input_image", "file", "input_file", "document", "input_audio", "audio")
_FILES_BESIDE = ("audio", "images", "attachments")
_REASONING_BESIDE = ("reasoning", "reasoning_content", "thinking")
_OF_A_PROVIDERS_TOOL = ("_tool_use", "_tool_result", "_search_call", "_interpreter_call")
_STEP_BYTES = 500
"""What reading one message costs, counted as bytes for `give_way`."""


class LeftOut(NamedTuple):
    """A part of an import that no other model could be sent, or that the application gives afresh."""

    at_index: int
    """Its message's place in the list, from 0."""
    what: str
    """Its role or its type, such as `system` or `thinking`."""


class ReadMessage(NamedTuple):
    at_index: int
    event: MessageRememberedEvent


@dataclass
class _Draft:
    index: int
    role: Literal["user", "assistant"]
    text: str
    author: str | None
    at: datetime | None
    calls: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    results: dict[str, tuple[str, Outcome]] = field(default_factory=dict)

    @property
    def unanswered(self) -> list[str]:
        return [call_id for call_id in self.calls if call_id not in self.results]


def read_messages(items: Iterable[object], latest: datetime, max_depth: int) -> tuple[list[ReadMessage], list[LeftOut]]:
    """Each result joins the message that called for it. Raises `InvalidInputError`, which names the index at fault."""
    reader = _Reader(latest, max_depth)
    for reader.index, item in enumerate(items):
        try:
            reader.take(_fields(item, "A message"))
        except InvalidInputError as error:
            raise at_index(reader.index, error) from None
        give_way(_STEP_BYTES)
    # A message with no time would count as written today, and so make an old conversation look active.
    at = next((draft.at for draft in reader.drafts if draft.at), None)
    for draft in reader.drafts:
        at = draft.at = draft.at or at
        if waiting := draft.unanswered:
            fault = f"The tool call {waiting[0][:200]!r} has no result before the next message."
            raise at_index(draft.index, InvalidInputError(fault))
    return [ReadMessage(draft.index, _event(draft)) for draft in reader.drafts], reader.left_out


def at_index(index: int, error: TurnlogError) -> TurnlogError:
    return type(error)(f"messages[{index}]: {error} Nothing was imported.")


def read_time(value: object, latest: datetime) -> datetime | None:
    """In UTC, as which a naive time counts."""
    if value is None:
        return None
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            value = datetime.fromtimestamp(value, UTC)
        if not isinstance(value, datetime):
            raise ValueError
        moment = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError):
        wanted = "a datetime, an ISO 8601 time such as 2025-03-01T09:00:00Z, or seconds since 1970 (not milliseconds)"
        raise InvalidInputError(f"at is {wanted}, not {value!r:.40}.") from None
    if moment > latest:
        raise InvalidInputError(f"at is in the future: {moment.isoformat()}.")
    return moment


def read_author(value: object) -> str | None:
    return None if value is None else check_name("author", value, LONGEST_AUTHOR)


class _Reader:
    def __init__(self, latest: datetime, max_depth: int) -> None:
        self.index = 0
        self.drafts: list[_Draft] = []
        self.left_out: list[LeftOut] = []
        self._latest, self._max_depth = latest, max_depth

    def take(self, item: Mapping[str, Any]) -> None:
        role, kind = item.get("role"), item.get("type")
        if role in ("user", "assistant"):
            self._message(role, item)
        elif role == "tool":
            self._result(item.get("tool_call_id"), item.get("content"))
        elif role == "function":  # OpenAI's first shape, in which a call has no id.
            self._result(next(iter(self._waiting), item.get("name")), item.get("content"))
        elif role in ("system", "developer"):
            self.left_out.append(LeftOut(self.index, role))
        elif role is not None:
            raise InvalidInputError(f"The role is user, assistant, tool or system, not {role!r:.40}.")
        elif kind == "function_call":
            # This endpoint lists a reply's text and each of its calls as items of their own.
            joins = self.drafts and self.drafts[-1].role == "assistant" and not self.drafts[-1].results
            draft = self.drafts[-1] if joins else self._begin("assistant", "", item, item.get("author"))
            self._call(draft, item.get("call_id"), item.get("name"), item.get("arguments"))
        elif kind == "function_call_output":
            self._result(item.get("call_id"), item.get("output"))
        elif not self._leaves_out(kind):
            raise InvalidInputError("It has no role." if kind is None else f"The type {kind!r:.40} is unknown.")

    @property
    def _waiting(self) -> list[str]:
        return self.drafts[-1].unanswered if self.drafts else []

    def _message(self, role: Literal["user", "assistant"], item: Mapping[str, Any]) -> None:
        texts: list[str] = []
        calls, has_more = list(_listed_calls(item, self.index)), False
        if beside := next(filter(item.get, _FILES_BESIDE), None):
            raise InvalidInputError(f"An import holds no files. Put a text in place of the message's {beside}.")
        self.left_out += [LeftOut(self.index, name) for name in _REASONING_BESIDE if item.get(name)]
        follows_text = False
        for block in _blocks(item.get("content")):
            kind, goes_on, follows_text = block.get("type"), follows_text, False
            if kind == "tool_use":
                calls.append((block.get("id"), block.get("name"), block.get("input")))
            elif kind == "tool_result" and role == "user":
                self._result(block.get("tool_use_id"), block.get("content"), failed=block.get("is_error") is True)
                has_more = True
            elif self._leaves_out(kind):
                has_more = True
            else:
                # A provider cuts an answer into blocks in mid-sentence, around each citation.
                joint = "" if not texts or (goes_on and role == "assistant") else "\n\n"
                texts.append(joint + _text(block))
                follows_text = True
        if calls and role == "user":
            raise InvalidInputError("Only the assistant calls tools.")
        text = "".join(texts)
        if not text.strip() and isinstance(item.get("refusal"), str):
            text = item["refusal"]
        if role == "assistant" and item.get("type") == "message" and self._waiting and not calls:
            # One reply of the Responses endpoint, whose text came after a call.
            self.drafts[-1].text = "\n\n".join(filter(str.strip, (self.drafts[-1].text, text)))
        elif text.strip() or calls:
            draft = self._begin(role, text, item, item.get("author") or item.get("name") or None)
            for call in calls:
                self._call(draft, *call)
        elif not has_more:
            raise InvalidInputError("The message is blank.")

    def _begin(self, role: Literal["user", "assistant"], text: str, item: Mapping[str, Any], author: object) -> _Draft:
        self.drafts.append(_Draft(self.index, role, text, read_author(author), read_time(item.get("at"), self._latest)))
        return self.drafts[-1]

    def _call(self, draft: _Draft, call_id: object, name: object, arguments: object) -> None:
        call_id = check_name("A tool call's id", call_id)
        if call_id in draft.calls:
            raise InvalidInputError(f"Two tool calls have the id {call_id[:200]!r}.")
        draft.calls[call_id] = check_name("A tool call's name", name), _arguments(call_id, arguments, self._max_depth)

    def _result(self, call_id: object, content: object, *, failed: bool = False) -> None:
        call_id = check_name("The id of a result's tool call", call_id)
        if call_id not in self._waiting:
            raise InvalidInputError(f"No tool call {call_id[:200]!r} of the message before waits for this result.")
        self.drafts[-1].results[call_id] = "\n".join(map(_text, _blocks(content))), "error" if failed else "ok"

    def _leaves_out(self, kind: object) -> bool:
        if isinstance(kind, str) and (kind in _REASONING or kind.endswith(_OF_A_PROVIDERS_TOOL)):
            self.left_out.append(LeftOut(self.index, kind[:200]))
            return True
        return False


def _fields(item: object, what: str) -> Mapping[str, Any]:
    """The SDKs' own objects are pydantic models."""
    if isinstance(item, BaseModel):
        return item.model_dump(warnings=False)
    if not isinstance(item, Mapping):
        raise InvalidInputError(f"{what} is an object, not {type(item).__name__}.")
    return item


def _blocks(content: object) -> list[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list | tuple | None):
        raise InvalidInputError(f"content is a string or a list of parts, not {type(content).__name__}.")
    return [_fields(block, "A part of content") for block in content or ()]


def _text(block: Mapping[str, Any]) -> str:
    kind = block.get("type")
    if kind in _FILES:
        raise InvalidInputError(f"An import holds no files. Put a text in place of the {kind} part.")
    if not isinstance(kind, str) or kind not in _TEXTS:
        raise InvalidInputError(f"A part of the type {kind!r:.40} can't stand here.")
    if not isinstance(text := block.get(_TEXTS[kind]), str):
        raise InvalidInputError(f"The {_TEXTS[kind]} of a part is a string, not {type(text).__name__}.")
    return text


def _listed_calls(item: Mapping[str, Any], index: int) -> Iterator[tuple[object, object, object]]:
    """The id, the name and the arguments of each call that Chat Completions gives beside the content."""
    if not isinstance(calls := item.get("tool_calls") or (), list | tuple):
        raise InvalidInputError(f"tool_calls is a list, not {type(calls).__name__}.")
    for call in (_fields(call, "A tool call") for call in calls):
        if (kind := call.get("type") or "function") != "function" and not call.get("function"):
            raise InvalidInputError(f"A tool call of the type {kind!r:.40} can't be imported. Give it as a function's.")
        function = _fields(call.get("function"), "A tool call's function")
        yield call.get("id"), function.get("name"), function.get("arguments")
    if item.get("function_call") is not None:
        function = _fields(item["function_call"], "function_call")
        yield f"call_{index}", function.get("name"), function.get("arguments")


def _arguments(call_id: str, given: object, max_depth: int) -> dict[str, Any]:
    subject = f"The arguments of the tool call {call_id[:200]!r}"
    too_deep = LimitError(f"{subject} nest more than {max_depth} deep (max_json_depth).")
    try:
        value = json.loads(given.strip() or "{}") if isinstance(given, str) else given
        if nests_deeper_than(value, max_depth):
            raise RecursionError
        copy = json.loads(json.dumps({} if value is None else value, allow_nan=False))
    except RecursionError:
        raise too_deep from None
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{subject} are not JSON: {error}.") from None
    if not isinstance(copy, dict):
        raise InvalidInputError(f"{subject} are not a JSON object.")
    return copy


def _event(draft: _Draft) -> MessageRememberedEvent:
    calls = tuple(
        PastToolCall(id=key, name=name, arguments=arguments, result=result, outcome=outcome)
        for key, (name, arguments) in draft.calls.items()
        for result, outcome in [draft.results[key]]
    )
    return MessageRememberedEvent(
        role=draft.role, content=draft.text, author=draft.author, sent_at=draft.at, tool_calls=calls
    )
