"""What users, models and tools say, as typed parts that belong to no provider."""

import operator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_serializer, model_validator

T = TypeVar("T")
_FLAT = frozenset({str, int, float, bool, type(None)})

Outcome = Literal["ok", "error", "denied", "unknown"]


class Value(BaseModel):
    """An immutable value. It ignores fields that a later release added, and builds its schema on first use."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True, protected_namespaces=())


class TextPart(Value):
    type: Literal["text"] = "text"
    text: str
    extra: dict[str, Any] | None = None
    """The provider's further fields, such as citations."""


class ThinkingPart(Value):
    type: Literal["thinking"] = "thinking"
    text: str
    signature: str | None = None
    extra: dict[str, Any] | None = None


class ToolCallPart(Value):
    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    error: str | None = None
    """Why the arguments are unusable (cut off, or not a JSON object). Such a call is never run."""
    extra: dict[str, Any] | None = None


class ToolResultPart(Value):
    type: Literal["tool_result"] = "tool_result"
    tool_call_id: str
    result: str
    outcome: Outcome = "ok"


class RawPart(Value):
    """A block that only its provider understands. It goes back to that provider unchanged, and to no other."""

    type: Literal["raw"] = "raw"
    block: dict[str, Any]
    extra: dict[str, Any] | None = None
    """What the provider said beside the block, such as the container that ran it."""


class AttachmentPart(Value):
    type: Literal["attachment"] = "attachment"
    attachment_id: str
    media_type: str
    name: str | None = None
    size: int = 0
    data: str | None = None
    """Base64, filled in on the way to a model. Events hold only the reference."""


_KNOWN_TYPES = frozenset({"text", "thinking", "tool_call", "tool_result", "raw", "attachment"})


class UnknownPart(Value):
    """A part of a later release. It is stored again as it came, and no model is sent it."""

    type: Literal["unknown"] = "unknown"
    stored: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _wrap(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not isinstance(fields.get("type"), str):
            raise ValueError("a part is an object with a type")
        return {"stored": fields}

    @model_serializer
    def _unwrap(self) -> dict[str, Any]:
        return self.stored


def _part_type(part: Any) -> str:
    name = part.get("type") if isinstance(part, dict) else getattr(part, "type", None)
    return name if isinstance(name, str) and name in _KNOWN_TYPES else "unknown"


Part = Annotated[
    Annotated[TextPart, Tag("text")]
    | Annotated[ThinkingPart, Tag("thinking")]
    | Annotated[ToolCallPart, Tag("tool_call")]
    | Annotated[ToolResultPart, Tag("tool_result")]
    | Annotated[RawPart, Tag("raw")]
    | Annotated[AttachmentPart, Tag("attachment")]
    | Annotated[UnknownPart, Tag("unknown")],
    Discriminator(_part_type),
]


class Message(Value):
    """One message of a transcript. A `tool` message holds the results of all the calls in the message before it."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    model: str | None = None
    """The id of the model that wrote it."""
    binding: str | None = None
    """The provider adapter's digest of everything before this message. Signed thinking is valid only after that."""
    added: bool = False
    """It was added or imported, and is of no turn. Only `ctx.history()` tells."""

    @property
    def text(self) -> str:
        """The text parts, or the results of a `tool` message."""
        if self.role == "tool":
            return "\n".join(part.result for part in self.parts if part.type == "tool_result")
        separator = "\n\n" if self.role == "user" else ""
        return separator.join(part.text for part in self.parts if part.type == "text")

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        return [part for part in self.parts if part.type == "tool_call"]


def text_message(role: Literal["user", "assistant"], text: str) -> Message:
    return Message(role=role, parts=(TextPart(text=text),))


def unshared(value: T) -> T:
    """A value for code outside turnlog. A frozen model's dicts and lists can still be changed, so those are copied.

    What holds none is given as it is, which makes this many times quicker than `deepcopy`.
    """
    copy: T = value if type(value) in _FLAT else _unshared(value)
    return copy


def _unshared(item: Any) -> Any:
    kind = type(item)
    if kind is dict:
        if _FLAT.issuperset(map(type, item.values())):
            return item.copy()
        return {key: member if type(member) in _FLAT else _unshared(member) for key, member in item.items()}
    if kind is list or kind is tuple:
        if _FLAT.issuperset(map(type, item)):
            return item[:]
        members = [member if type(member) in _FLAT else _unshared(member) for member in item]
        return members if kind is list else item if all(map(operator.is_, members, item)) else tuple(members)
    # Not `isinstance`, which is slow for pydantic's classes.
    if not hasattr(kind, "__pydantic_fields__") or _FLAT.issuperset(map(type, item.__dict__.values())):
        return item
    copy = item
    for name, field in item.__dict__.items():
        if type(field) not in _FLAT and (member := _unshared(field)) is not field:
            copy = item.__copy__() if copy is item else copy
            copy.__dict__[name] = member
    return copy
