"""An event-sourced backend for LLM chat. Names load on first use, so importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog.adapters.http.caller import Caller as Caller
    from turnlog.adapters.langgraph import LangGraphAgent as LangGraphAgent
    from turnlog.adapters.models.anthropic import AnthropicModel as AnthropicModel
    from turnlog.adapters.models.openai import OpenAIModel as OpenAIModel
    from turnlog.application import Turnlog as Turnlog
    from turnlog.client import Client as Client
    from turnlog.commands.attachments import Attachment as Attachment
    from turnlog.commands.context import ToolContext as ToolContext
    from turnlog.commands.context import TurnContext as TurnContext
    from turnlog.commands.control import TurnOutcome as TurnOutcome
    from turnlog.commands.hooks import Domain as Domain
    from turnlog.commands.lifecycle.erase import Receipt as Receipt
    from turnlog.commands.lifecycle.errors import InvalidExportError as InvalidExportError
    from turnlog.commands.lifecycle.importing import Imported as Imported
    from turnlog.commands.tools import Tool as Tool
    from turnlog.commands.tools import tool as tool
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
    "client": "Client",
    "commands.attachments": "Attachment",
    "commands.context": "ToolContext TurnContext",
    "commands.control": "TurnOutcome",
    "commands.hooks": "Domain",
    "commands.lifecycle.erase": "Receipt",
    "commands.lifecycle.errors": "InvalidExportError",
    "commands.lifecycle.importing": "Imported",
    "commands.tools": "Tool tool",
    "domain.errors": (
        "ConfigurationError ConflictError ConversationBusyError ForbiddenError InvalidInputError LimitError "
        "MissingExtraError NotFoundError ProjectionLagError Refused StoreError StoreFullError StoreUnavailableError "
        "ToolError TurnlogError UnavailableError"
    ),
    "projections.ports": "Projector Sql Table",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
        return getattr(import_module(f"turnlog.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
