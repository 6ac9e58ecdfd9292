"""A thread as a bookmark shows it, whatever later turns have added to its checkpoints."""

import copy
from collections.abc import Sequence
from functools import wraps
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP

from turnlog.adapters.langgraph.bookmark import Bookmark

INTERRUPT = "__interrupt__"
RESUME = "__resume__"
_NO_TASK = "turnlog-no-task"
_REPLACED = ("get_tuple", "aget_tuple", "put", "aput", "put_writes", "aput_writes", "with_allowlist")


class View:
    """Stands between a graph and its checkpointer. Reads start at the bookmark, and writes move the view on."""

    def __init__(self, saver: Any, thread_id: str, start: Bookmark) -> None:
        self.raised: set[str] = set()
        """The interrupts of this run. A checkpoint may also hold some that have been answered."""
        self._saver, self._thread_id, self._partial = saver, thread_id, start.partial
        self._heads = dict(start.heads)
        self._writes: dict[tuple[str, str], dict[tuple[str, int], Any]] = {
            (namespace, start.heads[namespace]): {(task, slot): (name, value) for task, slot, name, value in writes}
            for namespace, writes in start.writes.items()
        }

    def checkpointer(self) -> Any:
        """A copy, so that it has whatever else this kind of checkpointer offers."""
        saver = copy.copy(self._saver)
        for name in _REPLACED:
            setattr(saver, name, getattr(self, name))
        return saver

    def bookmark(self, *, paused: bool) -> Bookmark:
        # A namespace with a task's id in it is of no use once that task is over.
        heads = {namespace: head for namespace, head in self._heads.items() if paused or ":" not in namespace}
        writes = {
            namespace: [(*key, *write) for key, write in self._writes.get((namespace, head), {}).items()]
            for namespace, head in heads.items()
        }
        return Bookmark(heads, writes, self._partial, paused)

    def add(self, config: Any, writes: Sequence[Any], task_id: str) -> None:
        """Note pending writes by a checkpointer's rule: a special one replaces, and any other is stored once."""
        if (namespace := self._namespace(config)) is None:
            return
        known = self._writes.setdefault((namespace, config["configurable"]["checkpoint_id"]), {})
        for position, (channel, value) in enumerate(writes):
            slot = WRITES_IDX_MAP.get(channel, position)
            if slot < 0 or (task_id, slot) not in known:
                known[task_id, slot] = (channel, self._saver.serde.dumps_typed(value))
            if channel == INTERRUPT:
                self.raised.update(pause.id for pause in (value if isinstance(value, Sequence) else [value]))

    def get_tuple(self, config: Any) -> Any:
        return (exact := self._exact(config)) and self._shown(self._saver.get_tuple(exact))

    async def aget_tuple(self, config: Any) -> Any:
        return (exact := self._exact(config)) and self._shown(await self._saver.aget_tuple(exact))

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return self._moved(self._saver.put(config, checkpoint, metadata, new_versions))

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return self._moved(await self._saver.aput(config, checkpoint, metadata, new_versions))

    @property
    def put_writes(self) -> Any:
        put = self._saver.put_writes

        @wraps(put)  # LangGraph reads the signature, to see which arguments this checkpointer takes.
        def noting(config: Any, writes: Sequence[Any], task_id: str, *rest: Any, **named: Any) -> None:
            if task_id != _NO_TASK:
                self.add(config, writes, task_id)
                put(config, writes, task_id, *rest, **named)

        return noting

    @property
    def aput_writes(self) -> Any:
        put = self._saver.aput_writes

        @wraps(put)
        async def noting(config: Any, writes: Sequence[Any], task_id: str, *rest: Any, **named: Any) -> None:
            if task_id != _NO_TASK:
                self.add(config, writes, task_id)
                await put(config, writes, task_id, *rest, **named)

        return noting

    def with_allowlist(self, *arguments: Any) -> Any:
        """LangGraph names the types that its strict mode may load, and the real checkpointer does the loading."""
        self._saver = self._saver.with_allowlist(*arguments)
        return self.checkpointer()

    def _namespace(self, config: Any) -> str | None:
        """None for another thread, on which a node may run a graph of its own."""
        where = config["configurable"]
        return where.get("checkpoint_ns", "") if str(where["thread_id"]) == self._thread_id else None

    def _exact(self, config: Any) -> Any:
        where, namespace = config["configurable"], self._namespace(config)
        if namespace is None or where.get("checkpoint_id"):
            return config
        if namespace in self._heads:
            return {**config, "configurable": {**where, "checkpoint_id": self._heads[namespace]}}
        return config if self._partial and namespace and ":" not in namespace else None

    def _shown(self, saved: Any) -> Any:
        namespace = saved and self._namespace(saved.config)
        if namespace is None or self._heads.get(namespace) != saved.checkpoint["id"]:
            return saved
        known = self._writes.get((namespace, saved.checkpoint["id"]), {})
        load = self._saver.serde.loads_typed
        own = [(task, channel, load(tuple(value))) for (task, _), (channel, value) in list(known.items())]
        # A delta channel is rebuilt from stored writes, and these may be an abandoned turn's. When LangGraph sees
        # writes that belong to none of its tasks, it stores such a channel whole instead.
        stored = [
            (_NO_TASK, name, value) for _, name, value in saved.pending_writes or () if name not in WRITES_IDX_MAP
        ]
        return saved._replace(pending_writes=own + stored)

    def _moved(self, config: Any) -> Any:
        if (namespace := self._namespace(config)) is not None:
            old, new = self._heads.get(namespace, ""), config["configurable"]["checkpoint_id"]
            self._heads[namespace] = new
            if old != new:
                self._writes.pop((namespace, old), None)
        return config
