"""Anthropic's Messages API."""

from turnlog.adapters.models.anthropic.model import AnthropicModel

__all__ = ["AnthropicModel"]
