"""An event-sourced backend for LLM chat. Names load on first use, so importing this costs nothing."""

from typing import TYPE_CHECKING

from turnlog.lazy import lazy_names

if TYPE_CHECKING:
    from turnlog.adapters.http.caller import Caller as Caller
    from turnlog.adapters.langgraph import LangGraphAgent as LangGraphAgent
    from turnlog.adapters.models.anthropic import AnthropicModel as AnthropicModel
    from turnlog.adapters.models.openai import OpenAIModel as OpenAIModel
    from turnlog.application import Turnlog as Turnlog
    from turnlog.blocking.application import BlockingTurnlog as BlockingTurnlog
    from turnlog.blocking.client import BlockingClient as BlockingClient
    from turnlog.blocking.client import BlockingExperiments as BlockingExperiments
    from turnlog.blocking.client import BlockingMemory as BlockingMemory
    from turnlog.blocking.client import BlockingStrategies as BlockingStrategies
    from turnlog.client import Client as Client
    from turnlog.commands.add_messages import Added as Added
    from turnlog.commands.agent.context import ToolContext as ToolContext
    from turnlog.commands.agent.context import TurnContext as TurnContext
    from turnlog.commands.agent.fallback import Fallback as Fallback
    from turnlog.commands.agent.hooks import Domain as Domain
    from turnlog.commands.agent.later_results import Deferred as Deferred
    from turnlog.commands.agent.later_results import Delegate as Delegate
    from turnlog.commands.agent.tools import Tool as Tool
    from turnlog.commands.agent.tools import tool as tool
    from turnlog.commands.attachments import Attachment as Attachment
    from turnlog.commands.erasure.receipt import Receipt as Receipt
    from turnlog.commands.follow_conversation import Change as Change
    from turnlog.commands.follow_turn import TurnOutcome as TurnOutcome
    from turnlog.commands.transfer.importing import Imported as Imported
    from turnlog.domain.errors import *  # noqa: F403
    from turnlog.projections.ports import Projector as Projector
    from turnlog.projections.ports import Sql as Sql
    from turnlog.projections.ports import Table as Table

_HOMES = {
    "adapters.http.caller": "Caller",
    "adapters.langgraph": "LangGraphAgent",
    "adapters.models.anthropic": "AnthropicModel",
    "adapters.models.openai": "OpenAIModel",
    "application": "Turnlog",
    "blocking.application": "BlockingTurnlog",
    "blocking.client": "BlockingClient BlockingExperiments BlockingMemory BlockingStrategies",
    "client": "Client",
    "commands.add_messages": "Added",
    "commands.follow_conversation": "Change",
    "commands.agent.fallback": "Fallback",
    "commands.agent.later_results": "Deferred Delegate",
    "commands.attachments": "Attachment",
    "commands.agent.context": "ToolContext TurnContext",
    "commands.follow_turn": "TurnOutcome",
    "commands.agent.hooks": "Domain",
    "commands.erasure.receipt": "Receipt",
    "commands.transfer.importing": "Imported",
    "commands.agent.tools": "Tool tool",
    "domain.errors": (
        "ConfigurationError ConflictError ConversationBusyError ForbiddenError InvalidInputError LimitError "
        "MissingExtraError NotFoundError ProjectionLagError Refused StoreError StoreFullError StoreUnavailableError "
        "GuardError InvalidExportError OutputError StepChangedError StepError StepInterruptedError ToolError "
        "TurnlogError UnavailableError UnseenMessagesError"
    ),
    "projections.ports": "Projector Sql Table",
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
