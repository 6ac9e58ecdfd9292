"""Models by name."""

import os

from turnlog.commands.ports.model import Model
from turnlog.domain.errors import ConfigurationError

_CHOICES = "mock, anthropic, anthropic/MODEL, openai/MODEL, google/MODEL or ollama/MODEL"
_GOOGLE_URL = "https://generativelanguage.googleapis.com/v1beta/openai/"


def build_model(spec: str) -> Model:
    """The model that `spec` names, with its key from the environment. No SDK is imported until it is called."""
    provider, slash, name = spec.strip().partition("/")
    if provider == "mock" and not slash:
        from turnlog.adapters.models.mock import MockModel

        return MockModel()
    if provider == "anthropic" and (name or not slash):
        from turnlog.adapters.models.anthropic import AnthropicModel

        return AnthropicModel(name) if name else AnthropicModel()
    if provider in ("openai", "google", "ollama") and name:
        return _openai_compatible(provider, name)
    if provider in ("anthropic", "openai", "google", "ollama"):
        raise ConfigurationError(f"The model {spec!r} lacks a name. Use {provider}/MODEL.")
    raise ConfigurationError(f"Unknown model {spec[:200]!r}. Use {_CHOICES}.")


def _openai_compatible(provider: str, name: str) -> Model:
    from turnlog.adapters.models.openai import OpenAIModel

    if provider == "openai":
        return OpenAIModel(name)
    if provider == "ollama":
        host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").strip().rstrip("/").removesuffix("/v1")
        if "://" not in host:
            host = f"http://{host}" if ":" in host else f"http://{host}:11434"
        return OpenAIModel(name, provider="ollama", base_url=f"{host}/v1", api_key="ollama")
    key = os.environ.get("GEMINI_API_KEY", "").strip() or os.environ.get("GOOGLE_API_KEY", "").strip()
    if not key:
        raise ConfigurationError(f"google/{name} needs a key. Set GEMINI_API_KEY.")
    return OpenAIModel(name, provider="google", base_url=os.environ.get("GEMINI_BASE_URL") or _GOOGLE_URL, api_key=key)
