"""Which model answers for a tier."""

import os
from urllib.parse import urlsplit

from turnlog.commands.ports.model import Model
from turnlog.domain.errors import ConfigurationError
from turnlog.host.protocol import Tier


def tier_model(tier: Tier, name: str | None, base_url: str | None) -> str | Model | None:
    """With a `base_url`, a model object. Otherwise the name for the application to resolve, or None for its default."""
    if base_url is None:
        return name
    if not _is_address(base_url):
        raise ConfigurationError(f"--{tier}-base-url must be an http or https address.")
    if not name or name == "mock":
        raise ConfigurationError(f"--{tier}-base-url needs the server's model: add --{tier}-model openai/MODEL.")
    provider, _, rest = name.partition("/")
    key = os.environ.get(f"TURNLOG_{tier.upper()}_API_KEY", "").strip() or None
    if provider == "anthropic":
        from turnlog.adapters.models.anthropic import AnthropicModel

        return AnthropicModel(*([rest] if rest else []), base_url=base_url, api_key=key)

    from turnlog.adapters.models.openai import OpenAIModel

    if provider == "ollama":
        return OpenAIModel(rest, provider=provider, base_url=base_url, api_key=key or "none")
    # A local server checks no key, but the SDK insists on one.
    key = key or os.environ.get("OPENAI_API_KEY", "").strip() or "none"
    return OpenAIModel(rest if provider == "openai" else name, base_url=base_url, api_key=key)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
