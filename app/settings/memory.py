"""The settings of memory."""

import os

from pydantic import BaseModel, Field, field_validator

from turnlog.domain.memory.extraction import MAX_BLOCK_BYTES


class MemorySettings(BaseModel):
    enable_hms: bool = Field(False, description="Whether turns recall and learn.")
    embeddings: str | None = Field(
        None, min_length=1, description="An ONNX embedding model's name on the Hugging Face Hub, or its folder."
    )
    recall_tokens: int = Field(1_000, ge=100, description="The most that recalled entries add to a message.")
    max_extraction_bytes: int = Field(MAX_BLOCK_BYTES, gt=0, description="A larger extraction block is dropped.")

    @field_validator("embeddings", mode="before")
    @classmethod
    def _folder_as_text(cls, value: object) -> object:
        return os.path.abspath(value) if isinstance(value, os.PathLike) else value
