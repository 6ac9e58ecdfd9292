"""Finding where a conversation's earlier turns left its graph."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from turnlog.adapters.langgraph.bookmark import DIGEST_KEY, RUN_KEY, Bookmark, Bookmarks, at, digest
from turnlog.adapters.langgraph.updates import after_update
from turnlog.adapters.langgraph.view import INTERRUPT, RESUME, View
from turnlog.domain.application_note import note_block
from turnlog.domain.content import Message

_ERROR = "__error__"
_NOTE_TAG = note_block("").splitlines()[0]


def turns_of(history: Sequence[Message]) -> list[int]:
    """The place of each turn's first message."""
    return [place for place, message in enumerate(history) if message.role == "user" and not message.added]


class Locator:
    def __init__(self, graph: Any, thread: dict[str, Any]) -> None:
        self._graph, self._saver, self._thread = graph, graph.checkpointer, thread
        self._bookmarks = Bookmarks(self._saver, thread)

    async def find(self, earlier: Sequence[Message]) -> Bookmark:
        """The bookmark of the last turn that reached the graph. It owes the graph every message since."""
        everything = list(range(len(earlier)))
        if (head := await self._saver.aget_tuple(at(self._thread, ""))) is None:
            return Bookmark(owed=everything)
        later: list[str] = []
        for place in reversed(turns_of(earlier)):
            key = digest(earlier[: place + 1])
            if found := await self._left_by(key, later, head):
                after = everything[place + 1 :]
                since = list(dropwhile(lambda n: earlier[n].role != "user" and not earlier[n].added, after))
                if found.paused:  # Any turns since were answers or triggers, and only a trigger's note is owed.
                    since = [n for n in since if earlier[n].added or _is_note(earlier[n])]
                owed = sorted({*found.owed, *since}.intersection(everything))
                return await self._with_hosts_updates(replace(found, owed=owed), head)
            later.append(key)
        # The first step holds no turn's work yet, but may hold what the host began the thread with.
        first = await self._newest({"step": -1}) or (None if DIGEST_KEY in head.metadata else head)
        return Bookmark({"": first.checkpoint["id"]} if first else {}, owed=everything)

    async def _left_by(self, key: str, later: Sequence[str], head: Any) -> Bookmark | None:
        last = await self._newest({DIGEST_KEY: key})
        bookmark, run = await self._bookmarks.load(key) or (None, "")
        if last and last.metadata.get(RUN_KEY, last.checkpoint["id"]) > run:
            return await self._without_bookmark(last, later, head)
        if bookmark is None or "" not in bookmark.heads:
            return None
        if not await self._saver.aget_tuple(at(self._thread, "", bookmark.heads[""])):
            return None  # The host has pruned it.
        return bookmark

    async def _without_bookmark(self, root: Any, later: Sequence[str], head: Any) -> Bookmark:
        """From the checkpoints alone: the first release wrote them, or a worker that died."""
        heads = {"": root}
        for key in (*later, root.metadata[DIGEST_KEY]):
            async for saved in self._saver.alist({"configurable": self._thread}, filter={DIGEST_KEY: key}):
                heads.setdefault(saved.config["configurable"]["checkpoint_ns"], saved)
        stored = [write for saved in heads.values() for write in saved.pending_writes or ()]
        failed = any(channel == _ERROR for _, channel, _ in stored)
        # Answers that are stored here count only if turns that are still in the history gave them.
        answers_stand = bool(later) and root.checkpoint["id"] == head.checkpoint["id"]
        start = Bookmark({namespace: saved.checkpoint["id"] for namespace, saved in heads.items()}, partial=True)
        view = View(self._saver, self._thread["thread_id"], start)
        waiting: list[str] = []
        # The deepest first, since a later question of a subgraph replaces the one that its parents hold.
        for namespace in sorted(heads, key=lambda namespace: -namespace.count("|") - bool(namespace)):
            for task, writes in _by_task(heads[namespace].pending_writes or (), answers_stand).items():
                view.add(heads[namespace].config, writes, task)
                waiting += [dict(writes)[INTERRUPT][0].id] if _waits(writes) else []
        if waiting and RUN_KEY not in root.metadata and (not later or (answers_stand and not failed)):
            return replace(view.bookmark(paused=True), asked=waiting[0], failed=failed)
        return view.bookmark(paused=False)

    async def _with_hosts_updates(self, bookmark: Bookmark, head: Any) -> Bookmark:
        """Checkpoints that follow the bookmark and are of no turn come from the host's `update_state`."""
        saved = head
        while saved and DIGEST_KEY not in saved.metadata and saved.checkpoint["id"] != bookmark.heads[""]:
            saved = saved.parent_config and await self._saver.aget_tuple(saved.parent_config)
        if not saved or saved is head or saved.checkpoint["id"] != bookmark.heads[""]:
            return bookmark
        return await after_update(self._graph, self._thread, bookmark, head.checkpoint["id"])

    async def _newest(self, metadata: dict[str, Any]) -> Any:
        found = [saved async for saved in self._saver.alist(at(self._thread, ""), filter=metadata, limit=1)]
        return found[0] if found else None


def _is_note(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(_NOTE_TAG)


def _by_task(pending: Sequence[Any], answers_stand: bool) -> dict[str, list[Any]]:
    tasks: dict[str, list[Any]] = {}
    for task, channel, value in pending:
        tasks.setdefault(task, []).append((channel, value))
    if answers_stand:
        return tasks
    return {task: [write for write in writes if write[0] == INTERRUPT] or writes for task, writes in tasks.items()}


def _waits(writes: Sequence[Any]) -> bool:
    return {channel for channel, _ in writes} - {RESUME} == {INTERRUPT}
