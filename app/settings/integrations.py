"""The settings of this feature."""

from pydantic import BaseModel


class IntegrationSettings(BaseModel):
    pass
