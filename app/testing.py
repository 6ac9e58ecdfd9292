"""Test an application with no provider: script the model, or run an exported turn again."""

from turnlog.adapters.models.scripted import ScriptedModel, ToolCall

__all__ = ["ScriptedModel", "ToolCall"]
