"""Carrying a pause over the host's `update_state`.

An update makes a new checkpoint, on which every task and interrupt has a new id. LangGraph then forgets which tasks had
finished, what was asked, and what was answered.
"""

from dataclasses import dataclass, replace
from typing import Any

from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from turnlog.adapters.langgraph.bookmark import Bookmark, at
from turnlog.adapters.langgraph.view import RESUME, View
from turnlog.domain.text import canonical_json


@dataclass(frozen=True)
class Question:
    task: str
    value: Any
    depth: str
    """How far the task's subgraphs had come. They start again after an update, and may ask twice in the same words."""


async def after_update(graph: Any, where: dict[str, Any], before: Bookmark, update: str) -> Bookmark:
    """The bookmark, moved to the checkpoint `update`. Each task that is still due keeps what it had written."""
    after = replace(before, heads={**before.heads, "": update}, writes={**before.writes, "": []})
    if not before.paused:
        return after
    old, new = (View(graph.checkpointer, where["thread_id"], bookmark) for bookmark in (before, after))
    due = {(task.name, task.path): task.id for task in await _tasks(graph, where, new)}
    written = (await old.aget_tuple(at(where, ""))).pending_writes
    outdated = {}
    for task in await _tasks(graph, where, old):
        if heir := due.get((task.name, task.path)):
            if writes := [(channel, value) for writer, channel, value in written if writer == task.id]:
                await new.aput_writes(at(where, "", update), writes, heir)
            for pause in task.interrupts:
                outdated[pause.id] = before.outdated.get(pause.id) or await _depth(where, old, task)
    asked = before.asked if before.asked in outdated else None
    return replace(after, writes=new.bookmark(paused=True).writes, asked=asked, outdated=outdated)


async def open_questions(graph: Any, where: dict[str, Any], view: View) -> dict[str, Question]:
    """By the interrupt's id."""
    return {
        pause.id: Question(task.id, pause.value, await _depth(where, view, task))
        for task in await _tasks(graph, where, view)
        for pause in task.interrupts
    }


async def _tasks(graph: Any, where: dict[str, Any], view: View) -> Any:
    return (await graph.aget_state(at({**where, CONFIG_KEY_CHECKPOINTER: view.checkpointer()}, ""))).tasks


async def _depth(where: dict[str, Any], view: View, task: Any) -> str:
    reached = []
    for namespace in view.bookmark(paused=True).heads:
        if namespace.startswith(f"{task.name}:{task.id}") and (saved := await view.aget_tuple(at(where, namespace))):
            nodes = [part.partition(":")[0] for part in namespace.split("|")]
            answers = [value for _, channel, value in saved.pending_writes if channel == RESUME]
            reached.append(
                [nodes, saved.metadata["step"], sum(len(each) for each in answers if isinstance(each, list))]
            )
    return canonical_json(sorted(reached))
