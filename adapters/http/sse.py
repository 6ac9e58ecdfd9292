"""Server-sent events, as plain ASGI, so that an idle subscriber costs little."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnlog.adapters.http.problems import for_the_log
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import NotFoundError, UnavailableError

_FRAME = {"type": "object", "properties": {name: {"type": "string"} for name in ("id", "event", "data")}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {"description": "Server-sent events", "content": {"text/event-stream": {"schema": _FRAME}}}
}

_KEEPALIVE = b":keepalive\n\n"
_HEADERS = {"Cache-Control": "no-cache", "Connection": "keep-alive", "X-Accel-Buffering": "no"}


class EventStream(Response):
    """Sends each chunk as it comes. If `chunks` raises, the connection is broken off and not ended.

    Clients retry after a broken connection, and take one that was ended for the end of the turn.
    """

    media_type = "text/event-stream"

    def __init__(
        self, chunks: AsyncGenerator[bytes, None], keepalive_seconds: float, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **(headers or {})})
        self._chunks = chunks
        self._keepalive_seconds = keepalive_seconds
        self._quiet_since: float | None = None
        """When the last chunk was sent, or None while one is being sent."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        now = asyncio.get_running_loop().time
        self._quiet_since = now()
        tasks = asyncio.create_task(self._pump(send)), asyncio.create_task(_disconnect(receive))
        try:
            wait = self._keepalive_seconds
            while not (await asyncio.wait(tasks, timeout=wait, return_when=asyncio.FIRST_COMPLETED))[0]:
                wait = self._keepalive_seconds - (0 if self._quiet_since is None else now() - self._quiet_since)
                if wait <= 0:
                    wait = self._keepalive_seconds
                    await send({"type": "http.response.body", "body": _KEEPALIVE, "more_body": True})
            if tasks[0].done() and tasks[0].result():
                await send({"type": "http.response.body", "body": b""})
        except OSError:
            pass  # How some servers say that the client has gone.
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _pump(self, send: Send) -> bool:
        """Send the chunks, and return whether they ended without an error."""
        try:
            async with aclosing(self._chunks) as chunks:
                async for chunk in chunks:
                    if chunk:
                        self._quiet_since = None
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                        self._quiet_since = asyncio.get_running_loop().time()
                    del chunk
        except (UnavailableError, NotFoundError, OSError) as error:
            get_logger().debug("stream_broken_off", error=type(error).__name__)
        except Exception as error:
            get_logger().error("stream_failed", error=for_the_log(error))
        else:
            return True
        return False


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
