"""The shapes of JSON that the routes share."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from fastapi import Header, Query
from pydantic import AfterValidator, AliasChoices, AliasGenerator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from turnlog.commands.attachments import Attachment
from turnlog.commands.runtime.large_work import compute
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.options import LONGEST_TOOL_NAME, MOST_DISABLED_TOOLS, ReasoningEffort
from turnlog.domain.right_of_way import in_slices

T = TypeVar("T")

MOST_ITEMS = 50_000
Items = Annotated[list[T], Field(max_length=MOST_ITEMS, fail_fast=True)]
"""A list in a request. Each item that is read, and each fault that is found, takes a hundred times its bytes."""
PageSize = Annotated[int, Query(ge=1, le=500, description="How many at most.")]
Before = Annotated[int | None, Query(ge=0, lt=2**53, description="The `nextCursor` of the page before.")]
WhoseId = Annotated[str | None, Query(alias="userId", description="For an operator: whose it is.")]
IdempotencyKey = Annotated[str | None, Header(description="A repeat gives the first turn.")]

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = str.maketrans("-_", "+/", " \r\n\t=")
_MOST_TOKENS = 2**31 - 1


class Wire(BaseModel):
    """camelCase on the wire. snake_case is accepted too, and unknown fields are ignored."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(to_camel(name), name), serialization_alias=to_camel
        ),
        serialize_by_alias=True,
        from_attributes=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )


class TurnChoices(Wire):
    """What a client may choose for one turn."""

    provider: str | None = Field(None, max_length=200)
    model: str | None = Field(None, max_length=200, description="One of those that `GET /api/v1/me` lists.")
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: int | None = Field(None, ge=0, le=_MOST_TOKENS)
    temperature: float | None = Field(None, ge=0, le=2)
    seed: int | None = None
    context_size: int | None = Field(None, ge=0, le=_MOST_TOKENS, description="0 leaves it to the server.")
    response_tokens: int | None = Field(None, ge=0, le=_MOST_TOKENS, description="0 leaves it to the server.")
    disabled_tools: list[Annotated[str, Field(max_length=LONGEST_TOOL_NAME)]] | None = Field(
        None, max_length=MOST_DISABLED_TOOLS
    )
    disable_rag: bool | None = None
    time_zone: str | None = Field(None, max_length=200, description="The user's, as an IANA name. For reminders.")

    def options(self) -> dict[str, Any]:
        """The choices under `start_chat_stream`'s argument names. They still have to pass `Gateway.allowed`."""
        options = {name: getattr(self, name) for name in TurnChoices.model_fields}
        for name in ("provider", "model"):
            options[f"{name}_override"] = options.pop(name) or None
        for name in ("context_size", "response_tokens", "disabled_tools"):
            options[name] = options[name] or None
        return {name: value for name, value in options.items() if value is not None}


def _without_patterns_for_keys(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The validator matches those with a regular expression that can't be stopped."""
    if '"patternProperties"' in json.dumps(schema):
        raise ValueError("patternProperties is not supported here. Use propertyNames")
    return schema


OutputSchema = Annotated[
    dict[str, Any] | None,
    AfterValidator(_without_patterns_for_keys),
    Field(description="A JSON Schema that the answer must fit. It comes as `output` in `assistant_message`."),
]


class AttachmentBody(Wire):
    data: str = Field(description="A PNG, JPEG, GIF, WebP or PDF file, as base64 or a `data:` URL.")
    name: str | None = None


async def attachments_from(files: Sequence[AttachmentBody]) -> list[Attachment]:
    """From base64 or `data:` URLs. No other URL is fetched: a client must not steer the server's requests."""
    if not files:
        return []
    return await compute(lambda: [Attachment(_decoded(file.data), name=file.name) for file in files], on=files)


def _decoded(data: str) -> bytes:
    prefix = _DATA_URL.match(data)
    pieces = in_slices(
        "".join(piece.translate(_URL_SAFE) for piece in in_slices(data[prefix.end() if prefix else 0 :]))
    )
    try:
        return b"".join(base64.b64decode(piece + "=" * (-len(piece) % 4), validate=True) for piece in pieces)
    except ValueError:
        raise InvalidInputError("An attachment must be base64 or a base64 data: URL. Links are not fetched.") from None


def event_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise InvalidInputError(f"The last event's id is a number from a frame's id line, not {text[:40]!r}.")
    return int(text)


def camel(value: Any) -> Any:
    """A view as JSON with camelCase keys and no null fields."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, dict):
        return {to_camel(key): camel(item) for key, item in value.items() if item is not None}
    return [camel(item) for item in value] if isinstance(value, list | tuple) else value
