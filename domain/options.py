"""The options and mentions that may come with a message."""

from collections.abc import Sequence
from typing import Literal

from pydantic import AliasChoices, Field

from turnlog.domain.content import Value
from turnlog.domain.errors import LimitError

OnBusy = Literal["enqueue", "reject", "interrupt"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

DEFAULT_MODEL = "default"
"""As `model_override`, it takes a conversation back to the application's own model."""
LONGEST_MENTION_FIELD = 1_024
LONGEST_TOOL_NAME = 200
MOST_DISABLED_TOOLS = 1_000
"""These are checked when a message is accepted. As rules of the fields, they would refuse what is already stored."""
_MOST_TOKENS = 2**31 - 1


class TurnOptions(Value):
    """Choices for one turn. One that the model can't take is reported in a `notice` event."""

    provider_override: str | None = Field(None, min_length=1, max_length=200)
    model_override: str | None = Field(None, min_length=1, max_length=200)
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: int | None = Field(None, ge=0, le=_MOST_TOKENS)
    temperature: float | None = Field(None, ge=0, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    context_size: int | None = Field(None, gt=0, le=_MOST_TOKENS)
    response_tokens: int | None = Field(None, gt=0, le=_MOST_TOKENS)
    disabled_tools: tuple[str, ...] | None = None
    disable_rag: bool | None = None
    time_zone: str | None = None
    """The user's, as an IANA name. It is checked when a message is accepted, so a stored one always reads."""

    @property
    def model_id(self) -> str | None:
        """The model that the two overrides name together. A provider alone names none."""
        provider, name = self.provider_override, self.model_override
        if name is None or name == DEFAULT_MODEL:
            return None
        return f"{provider}/{name}" if provider and name != provider and not name.startswith(f"{provider}/") else name

    @property
    def names_model(self) -> bool:
        """Whether the turn asks for a model or a provider."""
        return bool(self.provider_override or self.model_id)


class ModelOrigin(Value):
    """How a conversation came by its model. None stands for what an earlier release did not log."""

    server: str | None = None
    """A digest of the address that the model's name was sent to. Empty for a mock or a script."""
    asked: bool | None = None
    """A turn asked for it, so it outranks a `model=` callback."""
    own_agent: bool = False
    """An agent of the user's own gave the name, which no provider may know."""


class Mention(Value):
    """An @-mention of a strategy, an experiment, or one of the host's entities."""

    type: str
    id: str
    display_name: str = Field("", validation_alias=AliasChoices("display_name", "displayName"))


def check_mentions(mentions: Sequence[Mention]) -> None:
    for mention in mentions:
        for name, value in mention:
            if len(value) > LONGEST_MENTION_FIELD:
                raise LimitError(f"A mention's {name} has at most {LONGEST_MENTION_FIELD:,} characters.")


def check_disabled_tools(names: Sequence[str]) -> None:
    if len(names) > MOST_DISABLED_TOOLS:
        raise LimitError(f"disabled_tools has at most {MOST_DISABLED_TOOLS:,} names.")
    if any(len(name) > LONGEST_TOOL_NAME for name in names):
        raise LimitError(f"A name in disabled_tools has at most {LONGEST_TOOL_NAME} characters.")
