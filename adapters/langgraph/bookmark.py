"""Where a turn left a graph, kept in the graph's own checkpointer.

A checkpoint alone can't say that. A resume adds its answer and its results to the very checkpoint that it starts from.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint

from turnlog.domain.content import Message
from turnlog.domain.text import canonical_json

DIGEST_KEY = "turnlog_history"
"""In a checkpoint's metadata: the digest of the history that led to it."""
RUN_KEY = "turnlog_run"
"""In a checkpoint's metadata: the run that wrote it. The first release wrote none."""
_CHANNEL = "turnlog"


@dataclass(frozen=True)
class Bookmark:
    heads: dict[str, str] = field(default_factory=dict)
    """The id of the last checkpoint in each namespace. The root graph's is "", and each subgraph has its own."""
    writes: dict[str, list[Any]] = field(default_factory=dict)
    """Each head's pending writes, as `(task, slot, channel, serialized value)`."""
    partial: bool = False
    """The thread has turns without bookmarks, so a subgraph with a memory of its own may be missing from `heads`."""
    paused: bool = False
    """The next message from the user continues the graph."""
    asked: str | None = None
    """The interrupt that the user was asked. None at a breakpoint."""
    outdated: dict[str, str] = field(default_factory=dict)
    """The interrupts whose ids the host's `update_state` has made void, each with its `Question.depth`."""
    failed: bool = False
    """Continuing from here has failed once."""
    owed: list[int] = field(default_factory=list)
    """The places in the history of the messages that the graph has not been given."""
    results: dict[str, Any] = field(default_factory=dict)
    """The results of tools in a step that did not end, by call id."""


def digest(history: Sequence[Message]) -> str:
    """Of the user's messages only, since a guard may have changed the answers."""
    said = [message.text for message in history if message.role == "user"]
    return hashlib.sha256(canonical_json(said).encode()).hexdigest()


def new_run() -> str:
    """An id that sorts by time among those of checkpoints."""
    return empty_checkpoint()["id"]


class Bookmarks:
    """One thread's bookmarks. Each history has a namespace, in which the run that began last wins."""

    def __init__(self, saver: Any, thread: dict[str, Any]) -> None:
        self._saver, self._thread = saver, thread

    async def load(self, key: str) -> tuple[Bookmark, str] | None:
        """The bookmark, and the run that saved it."""
        if (saved := await self._saver.aget_tuple(self._place(key))) is None:
            return None
        return Bookmark(**saved.checkpoint["channel_values"][_CHANNEL]), saved.checkpoint["id"]

    async def save(self, key: str, run: str, bookmark: Bookmark) -> None:
        versions = {_CHANNEL: self._saver.get_next_version(None, None)}
        content = {"id": run, "channel_values": {_CHANNEL: vars(bookmark)}, "channel_versions": versions}
        metadata = {"source": "update", "step": 0, "parents": {}}
        await self._saver.aput(self._place(key), {**empty_checkpoint(), **content}, metadata, versions)

    def _place(self, key: str) -> dict[str, Any]:
        return at(self._thread, f"turnlog:{key}")


def at(thread: dict[str, Any], namespace: str, checkpoint_id: str | None = None) -> dict[str, Any]:
    """The config of one checkpoint, or of a namespace's newest."""
    exact = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
    return {"configurable": {**thread, "checkpoint_ns": namespace, **exact}}
