"""OpenAI's Responses API, and Chat Completions from any vendor."""

from turnlog.adapters.models.openai.model import OpenAIModel

__all__ = ["OpenAIModel"]
