"""The events of a turn: the same classes in the log, for subscribers and in replay."""

from turnlog.domain.events.base import Event, Logged
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import (
    ApprovalDecidedEvent,
    ApprovalRequestedEvent,
    AttemptSupersededEvent,
    ErrorEvent,
    ExtensionEvent,
    MessageEndEvent,
    MessageStartEvent,
    ModelSelectedEvent,
    NoticeEvent,
    ResponseCompleteEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolCallDeltaEvent,
    ToolCallStartEvent,
    ToolResultEvent,
    TurnWaitingEvent,
    UsageEvent,
    UserMessageEvent,
)
from turnlog.domain.memory.events import (
    ActivationEvent,
    ConsolidationScheduledEvent,
    GraphEdgeCreatedEvent,
    GraphNodeCreatedEvent,
    MemoryExtractedEvent,
)

StreamEvent = (
    ActivationEvent
    | ApprovalDecidedEvent
    | ApprovalRequestedEvent
    | AttemptSupersededEvent
    | ConsolidationScheduledEvent
    | ErrorEvent
    | ExtensionEvent
    | GraphEdgeCreatedEvent
    | GraphNodeCreatedEvent
    | MemoryExtractedEvent
    | MessageEndEvent
    | MessageStartEvent
    | ModelRequestEvent
    | ModelSelectedEvent
    | NoticeEvent
    | ResponseCompleteEvent
    | TextDeltaEvent
    | ThinkingDeltaEvent
    | ToolCallDeltaEvent
    | ToolCallStartEvent
    | ToolResultEvent
    | TurnWaitingEvent
    | UsageEvent
    | UserMessageEvent
)

__all__ = [
    "ActivationEvent",
    "ApprovalDecidedEvent",
    "ApprovalRequestedEvent",
    "AttemptSupersededEvent",
    "ConsolidationScheduledEvent",
    "ErasedEvent",
    "ErrorEvent",
    "Event",
    "ExtensionEvent",
    "GraphEdgeCreatedEvent",
    "GraphNodeCreatedEvent",
    "Logged",
    "MemoryExtractedEvent",
    "MessageEndEvent",
    "MessageStartEvent",
    "ModelRequestEvent",
    "ModelSelectedEvent",
    "NoticeEvent",
    "ResponseCompleteEvent",
    "StreamEvent",
    "TextDeltaEvent",
    "ThinkingDeltaEvent",
    "ToolCallDeltaEvent",
    "ToolCallStartEvent",
    "ToolResultEvent",
    "TurnWaitingEvent",
    "UsageEvent",
    "UserMessageEvent",
]
