"""What the queries of `streams` give."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from turnlog.domain.content import AttachmentPart, Outcome, Value
from turnlog.domain.events.record import Rating
from turnlog.domain.events.turn import Approver
from turnlog.domain.options import Mention
from turnlog.projections.columns import Tokens

OperationStatus = Literal["active", "waiting", "completed", "failed", "cancelled"]


class SearchMatch(Value):
    """Where a search found a conversation: its first turn, or added message, that has the most of the words."""

    operation_id: str | None = None
    message_id: str | None = None
    excerpt: str


class ConversationView(Value):
    stream_id: str
    title: str
    """The name that it was given, else the start of its first message."""
    title_source: str | None = None
    """The id of the turn or remembered message that gives the title, unless it was given a name."""
    site_id: str | None
    model: str | None
    created_at: datetime
    updated_at: datetime
    turns: int
    """The number of turns that it shows: with those that a fork inherits, and without replaced ones."""
    forked_from: str | None
    """The id of the turn at which it was forked from its parent."""
    tenant_id: str
    user_id: str
    conversation_id: str
    cursor: int
    """Pass it as `before` for the next page."""
    branch: str | None = None
    """The start of a fork's first own message, which tells it from its parent."""
    branch_source: str | None = None
    """The id of that turn or remembered message."""
    match: SearchMatch | None = None
    """From a search, unless only its name has the words."""


class NoticeView(Value):
    code: str
    message: str


class ToolCallView(Value):
    id: str
    name: str
    arguments: dict[str, Any]
    result: str | None
    outcome: Outcome | None
    approval: Literal["pending", "approved", "denied"] | None
    approver: Approver | None


class MessageView(Value):
    role: Literal["user", "assistant"]
    text: str
    status: OperationStatus
    """The status of its turn."""
    operation_id: str | None
    """None for a message that was added or imported."""
    created_at: datetime
    cursor: int
    """Pass the first message's as `before` for the page before."""
    mentions: list[Mention] = Field(default_factory=list)
    attachments: list[AttachmentPart] = Field(default_factory=list)
    model: str | None = None
    reasoning: str = ""
    tool_calls: list[ToolCallView] = Field(default_factory=list)
    citations: list[Any] = Field(default_factory=list)
    """The members of its turn's `citations` events."""
    planning_artifacts: list[dict[str, Any]] = Field(default_factory=list)
    """Those of its turn's `planning_artifact` events."""
    usage: Tokens | None = None
    stop_reason: str | None = None
    error_code: str | None = None
    error: str | None = None
    rating: Rating | None = None
    """The user's latest rating of an answer."""
    rating_comment: str | None = None
    message_id: str | None = None
    """The id of a message that has no turn."""
    author: str | None = None
    """Who wrote an added or imported message, if that was given."""
    triggered: bool = False
    """It answers the application, and so follows no message of the user's."""
    output: Any = None
    """The answer as JSON values, if its turn had an `output_type` and is completed."""
    notices: list[NoticeView] = Field(default_factory=list)
    """What was not done as asked, on an answer."""
    earlier_ids: list[str] = Field(default_factory=list)
    """On a turn's first message: the turns that edits and regenerates replaced by it, oldest first."""

    @property
    def content(self) -> str:
        return self.text


class OperationView(Value):
    """A turn. One that is queued behind another is `active`; `waiting` is for a decision or a result from outside."""

    operation_id: str
    stream_id: str
    tenant_id: str
    user_id: str
    conversation_id: str
    status: OperationStatus
    created_at: datetime
    ended_at: datetime | None
    model: str | None
    text: str
    answer: str
    """Empty until the turn ends."""
    reasoning: str
    tool_calls: list[ToolCallView]
    usage: Tokens
    stop_reason: str | None
    error_code: str | None
    error: str | None
    detached: bool
    site_id: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    mentions: list[Mention] = Field(default_factory=list)
    attachments: list[AttachmentPart] = Field(default_factory=list)
    cursor: int
    """Pass it as `before` for the next page."""
    rating: Rating | None = None
    """Its user's latest."""
    rating_comment: str | None = None
    trigger: str | None = None
    """The application's note, if no user began it. `text` is then empty."""
    parent_id: str | None = None
    """The turn that delegated to it. That one's `usage` includes this one's."""
    output: Any = None
    """The answer as JSON values, if the turn had an `output_type` and is completed."""
    excerpt: str | None = None
    """From a search: a line that has some of its words."""


class ApprovalView(Value):
    """A tool call that waits for a decision."""

    operation_id: str
    tool_call_id: str
    tool_name: str
    arguments: dict[str, Any]
    approver: Approver
    requested_at: datetime
    expires_at: datetime | None
    stream_id: str
    tenant_id: str
    user_id: str
    message: str = ""
    """The first 4,000 characters of the user's message that led to it."""
