"""The settings of this feature."""

from pydantic import BaseModel


class HttpSettings(BaseModel):
    pass
