"""Reading what a conversation's follower gets."""

import asyncio
from contextlib import aclosing

from tests.support.service import frames_of

END = "The end"
"""A title with which a test says that nothing more will happen."""


async def changes(client, stream_id, after=0):
    """Up to the rename to `END`, or the deletion."""
    found = []
    async with asyncio.timeout(60), aclosing(client.follow(stream_id, after)) as followed:
        async for change in followed:
            found.append(change)
            if getattr(change.event, "title", None) == END:
                break
    return found


async def so_far(client, stream_id, after=0):
    await client.rename(stream_id, END)
    return (await changes(client, stream_id, after))[:-1]


async def frames(api, stream_id, after=None, *, most=None, **params):
    """The same over HTTP. With `most`, the connection is dropped after so many frames."""
    found, headers = [], {} if after is None else {"Last-Event-ID": str(after)}
    async with (
        asyncio.timeout(90),
        api.stream("GET", f"/streams/{stream_id}/follow", params=params, headers=headers) as response,
    ):
        assert response.status_code == 200, await response.aread()
        async with aclosing(frames_of(response)) as stream:
            async for frame in stream:
                found += [frame] if frame.event != ":" else []
                if is_last(frame) or len(found) == most:
                    break
    return found


def is_last(frame):
    return frame.event == "conversation_deleted" or (frame.event == "conversation_renamed" and END in str(frame.data))
