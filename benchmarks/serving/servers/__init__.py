"""The servers that are compared. `BENCH_API` says which API they call, and `BENCH_DSN` where they store.

A peer answers `POST /chat` with an SSE frame for each delta.
"""

import json
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

API, DSN = os.environ.get("BENCH_API", "anthropic"), os.environ.get("BENCH_DSN", "")
MODEL = "claude-sonnet-5-5" if API == "anthropic" else "gpt-4.1"


class Question(BaseModel):
    message: str


def chat_server(answer: Callable[[str], AsyncIterator[str]], **settings: Any) -> FastAPI:
    server = FastAPI(**settings)

    @server.post("/chat")
    async def chat(question: Question) -> StreamingResponse:
        frames = (f"data: {json.dumps({'delta': text})}\n\n" async for text in answer(question.message))
        return StreamingResponse(frames, media_type="text/event-stream")

    return server
