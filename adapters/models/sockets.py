"""Keeps an SDK client off sockets that are not its event loop's.

A model object may outlive a loop, or be inherited by a forked process. A request on a socket that it kept alive would
then be sent and paid for, and its answer would be lost, or read by the other process.
"""

import asyncio
import os
from typing import Any

_parents: list[object] = []
"""Never dropped, since closing one would take it off the selector that the parent's loop shares."""


def leave_foreign_sockets(client: Any) -> None:
    """Call this on the loop, before a request. The client may be a user's, so its pool is emptied and not replaced."""
    http, here = client._client, (os.getpid(), asyncio.get_running_loop())
    # Private, but httpx can't forget a connection without closing it. A test fails if they move.
    for transport in (http._transport, *http._mounts.values()):
        pool: Any = getattr(transport, "_pool", None)
        if not hasattr(pool, "_connections"):
            continue
        pid, loop = vars(pool).setdefault("_turnlog_user", here)
        if pid != os.getpid():
            _parents.append(dict(vars(pool)))
        elif not loop.is_closed():
            continue
        pool._connections, pool._requests, pool._turnlog_user = [], [], here
