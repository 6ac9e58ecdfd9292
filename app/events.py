"""The events: the same classes in the log, for subscribers, projectors and consumers, and in replay."""

from typing import TYPE_CHECKING

from turnlog.domain.events.base import Event as Event
from turnlog.domain.events.base import Logged as Logged
from turnlog.domain.events.base import UnknownEvent as UnknownEvent
from turnlog.domain.events.batch import BatchOpenedEvent as BatchOpenedEvent
from turnlog.domain.events.child import ChildEvent as ChildEvent
from turnlog.domain.events.conversation import ApprovalAnsweredEvent as ApprovalAnsweredEvent
from turnlog.domain.events.conversation import ApprovalOpenedEvent as ApprovalOpenedEvent
from turnlog.domain.events.conversation import CallOpenedEvent as CallOpenedEvent
from turnlog.domain.events.conversation import CallResolvedEvent as CallResolvedEvent
from turnlog.domain.events.conversation import CancelRequestedEvent as CancelRequestedEvent
from turnlog.domain.events.conversation import ContextCompactedEvent as ContextCompactedEvent
from turnlog.domain.events.conversation import ConversationOpenedEvent as ConversationOpenedEvent
from turnlog.domain.events.conversation import ConversationRenamedEvent as ConversationRenamedEvent
from turnlog.domain.events.conversation import EntryForgottenEvent as EntryForgottenEvent
from turnlog.domain.events.conversation import ForkPoint as ForkPoint
from turnlog.domain.events.conversation import HistoryClearedEvent as HistoryClearedEvent
from turnlog.domain.events.conversation import MessageRememberedEvent as MessageRememberedEvent
from turnlog.domain.events.conversation import MessagesAddedEvent as MessagesAddedEvent
from turnlog.domain.events.conversation import PastToolCall as PastToolCall
from turnlog.domain.events.conversation import Span as Span
from turnlog.domain.events.conversation import TurnFinishedEvent as TurnFinishedEvent
from turnlog.domain.events.conversation import TurnParkedEvent as TurnParkedEvent
from turnlog.domain.events.conversation import TurnQueuedEvent as TurnQueuedEvent
from turnlog.domain.events.deletion import ConversationDeletedEvent as ConversationDeletedEvent
from turnlog.domain.events.erasure import ErasedEvent as ErasedEvent
from turnlog.domain.events.erasure import TombstoneEvent as TombstoneEvent
from turnlog.domain.events.internal import ModelRequestEvent as ModelRequestEvent
from turnlog.domain.events.record import RecordOpenedEvent as RecordOpenedEvent
from turnlog.domain.events.record import TurnRatedEvent as TurnRatedEvent
from turnlog.domain.events.turn import ApprovalDecidedEvent as ApprovalDecidedEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent as ApprovalRequestedEvent
from turnlog.domain.events.turn import AttemptSupersededEvent as AttemptSupersededEvent
from turnlog.domain.events.turn import CallPendingEvent as CallPendingEvent
from turnlog.domain.events.turn import ErrorEvent as ErrorEvent
from turnlog.domain.events.turn import ExtensionEvent as ExtensionEvent
from turnlog.domain.events.turn import MessageEndEvent as MessageEndEvent
from turnlog.domain.events.turn import MessageStartEvent as MessageStartEvent
from turnlog.domain.events.turn import ModelSelectedEvent as ModelSelectedEvent
from turnlog.domain.events.turn import NoticeEvent as NoticeEvent
from turnlog.domain.events.turn import ResponseCompleteEvent as ResponseCompleteEvent
from turnlog.domain.events.turn import TextDeltaEvent as TextDeltaEvent
from turnlog.domain.events.turn import ThinkingDeltaEvent as ThinkingDeltaEvent
from turnlog.domain.events.turn import ToolCallDeltaEvent as ToolCallDeltaEvent
from turnlog.domain.events.turn import ToolCallStartEvent as ToolCallStartEvent
from turnlog.domain.events.turn import ToolResultEvent as ToolResultEvent
from turnlog.domain.events.turn import TurnWaitingEvent as TurnWaitingEvent
from turnlog.domain.events.turn import UsageEvent as UsageEvent
from turnlog.domain.events.turn import UserMessageEvent as UserMessageEvent
from turnlog.domain.memory.events import ActivationEvent as ActivationEvent
from turnlog.domain.memory.events import ConsolidationScheduledEvent as ConsolidationScheduledEvent
from turnlog.domain.memory.events import GraphEdgeCreatedEvent as GraphEdgeCreatedEvent
from turnlog.domain.memory.events import GraphNodeConfirmedEvent as GraphNodeConfirmedEvent
from turnlog.domain.memory.events import GraphNodeCreatedEvent as GraphNodeCreatedEvent
from turnlog.domain.memory.events import GraphNodeRetractedEvent as GraphNodeRetractedEvent
from turnlog.domain.memory.events import MemoryChangeOpenedEvent as MemoryChangeOpenedEvent
from turnlog.domain.memory.events import MemoryConsolidatedEvent as MemoryConsolidatedEvent
from turnlog.domain.memory.events import MemoryExtractedEvent as MemoryExtractedEvent
from turnlog.domain.memory.events import MemoryForgottenEvent as MemoryForgottenEvent
from turnlog.domain.strategy.events import ChangeUndoneEvent as ChangeUndoneEvent
from turnlog.domain.strategy.events import ExperimentRecordedEvent as ExperimentRecordedEvent
from turnlog.domain.strategy.events import GraphReplacedEvent as GraphReplacedEvent
from turnlog.domain.strategy.events import StepRenamedEvent as StepRenamedEvent
from turnlog.domain.strategy.events import StepsAddedEvent as StepsAddedEvent
from turnlog.domain.strategy.events import StepsCountedEvent as StepsCountedEvent
from turnlog.domain.strategy.events import StepsDeletedEvent as StepsDeletedEvent
from turnlog.domain.strategy.events import StepUpdatedEvent as StepUpdatedEvent
from turnlog.domain.strategy.events import StrategyClearedEvent as StrategyClearedEvent
from turnlog.domain.strategy.events import StrategyLinkedEvent as StrategyLinkedEvent
from turnlog.domain.strategy.events import StrategyMarkedEvent as StrategyMarkedEvent
from turnlog.domain.strategy.events import StrategyOpenedEvent as StrategyOpenedEvent
from turnlog.domain.strategy.events import StrategyRenamedEvent as StrategyRenamedEvent

_Opening = UserMessageEvent | ModelSelectedEvent | MessageStartEvent
_Model = ModelRequestEvent | TextDeltaEvent | ThinkingDeltaEvent | UsageEvent | AttemptSupersededEvent
_Tools = ToolCallDeltaEvent | ToolCallStartEvent | ToolResultEvent | CallPendingEvent | ChildEvent
_Approvals = ApprovalRequestedEvent | ApprovalDecidedEvent | TurnWaitingEvent
_Memory = ActivationEvent | MemoryExtractedEvent | ConsolidationScheduledEvent
_Graph = GraphNodeCreatedEvent | GraphEdgeCreatedEvent
_Closing = ResponseCompleteEvent | ErrorEvent | MessageEndEvent
StreamEvent = _Opening | _Model | _Tools | _Approvals | _Memory | _Graph | NoticeEvent | ExtensionEvent | _Closing

if not TYPE_CHECKING:
    __all__ = ["ForkPoint", "Logged", "PastToolCall", "Span", *(name for name in dir() if name.endswith("Event"))]
