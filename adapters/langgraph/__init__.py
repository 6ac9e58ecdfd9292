"""LangGraph's events and graphs. Only running a graph imports its packages."""

from turnlog.adapters.langgraph.agent import LangGraphAgent
from turnlog.adapters.langgraph.transpiler import EventTranspiler

__all__ = ["EventTranspiler", "LangGraphAgent"]
