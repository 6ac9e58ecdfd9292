"""The settings that the write side goes by."""

from pydantic import BaseModel, Field

from turnlog.domain.host_events import LARGEST_EVENT


class Config(BaseModel):
    name: str = Field("default", min_length=1, max_length=200)
    """Only workers of this name run this application's turns."""
    lease_seconds: float = Field(15, gt=0, le=86_400)
    commit_window_ms: float = Field(50, ge=0, le=60_000)
    max_running_turns: int = Field(1_000, gt=0)
    drain_seconds: float = Field(5, ge=0, le=86_400)
    """How long closing waits for running turns before it hands them over."""
    pass_on_seconds: float = Field(600, ge=0, le=86_400)
    """How long a turn waits for a worker that has its domain and named model, before one that lacks them tries."""
    query_seconds: float = Field(10, gt=0, le=86_400)
    """How long one query of a tenant or user may run."""
    erasure_grace_seconds: float = Field(3_600, ge=0, le=30 * 86_400)
    """How long a read model that was built ahead of its deploy may keep erased text, which it shows to nobody."""

    model_retries: int = Field(3, ge=0, le=20)
    retry_seconds: float = Field(0.5, ge=0, le=60)
    """The first wait before a retry. Each further one is twice as long."""
    model_timeout_seconds: float = Field(7_200, gt=0)
    """For one model call, from its start to its end, however much its provider sends meanwhile."""
    tool_timeout_seconds: float = Field(600, gt=0)
    guard_timeout_seconds: float = Field(30, gt=0)
    """For one call of a guard."""
    approval_timeout_seconds: float = Field(86_400, gt=0, le=10 * 365 * 86_400)
    result_timeout_seconds: float = Field(86_400, gt=0, le=10 * 365 * 86_400)
    """For a deferred call or a client's tool that sets none."""
    output_retries: int = Field(2, ge=0, le=20)
    """How often an answer that does not fit its `output_type` is sent back."""

    max_message_chars: int = Field(200_000, gt=0)
    max_json_depth: int = Field(64, gt=0, le=150)
    max_metadata_bytes: int = Field(64 * 2**10, gt=0)
    max_mentions: int = Field(50, ge=0)
    max_mention_chars: int = Field(50_000, gt=0)
    """Of what a resolver gives for one mention."""
    max_event_bytes: int = Field(LARGEST_EVENT, gt=0)
    """One of the host's registered events, as JSON."""
    max_model_calls: int = Field(50, gt=0)
    max_child_depth: int = Field(3, ge=0, le=20)
    max_children: int = Field(50, ge=0, le=1_000)
    """Of one turn, with their own children."""
    max_reply_chars: int = Field(16_000_000, gt=0)
    """What one model call or one run of an own agent may give, and what one tool call may emit."""
    max_stream_bytes: int = Field(128 * 2**20, gt=0)
    """A provider's whole response, decompressed. Each token comes in some 300 bytes of framing."""
    max_tool_calls: int = Field(500, gt=0)
    """In one reply."""
    max_tool_result_bytes: int = Field(8 * 2**20, gt=0)
    max_attachments: int = Field(20, ge=0)
    max_attachment_bytes: int = Field(5 * 2**20, gt=0)
