"""The settings of strategies and their search back ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, SecretStr


class StrategySettings(BaseModel):
    catalog: Path | None = None
    """A folder of id lists. Without one, a small made-up catalog serves."""
    wdk_url: str | None = Field(None, pattern=r"^(?i)https?://[^\s/]+\S*$", repr=False)
    """A WDK service to use for every site, in place of VEuPathDB's own. It may hold `{site}`."""
    wdk_token: SecretStr | Callable[..., Any] | None = Field(None, repr=False)
    """A token, or a callback that takes the context and gives that user's."""
    wdk_timeout_seconds: float = Field(30, gt=0)
    wdk_retry_seconds: float = Field(1, gt=0, le=60)
    wdk_wait_seconds: float = Field(120, ge=0)
    """How long to keep asking for a result that the site has delayed."""
    max_steps: int = Field(500, gt=0, le=800)
    extractors: tuple[Callable[..., Any], ...] = ()
