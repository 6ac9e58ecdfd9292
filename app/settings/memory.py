"""The settings of this feature."""

from pydantic import BaseModel


class MemorySettings(BaseModel):
    pass
