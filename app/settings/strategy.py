"""The settings of this feature."""

from pydantic import BaseModel


class StrategySettings(BaseModel):
    pass
