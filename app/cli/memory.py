"""`turnlog memory`: what is remembered, and where it came from."""

import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, build_app, inside, run
from turnlog.cli.terminal import note, one_line, print_json, print_table, say
from turnlog.domain.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.memory.memory import Memory
    from turnlog.domain.memory.entry import MemoryEntry

_TEXT_WIDTH = 100


class Action(StrEnum):
    list = "list"
    search = "search"
    add = "add"
    show = "show"
    forget = "forget"


@dataclass(frozen=True)
class _Call:
    text: str
    layer: str | None
    at: str | None
    time_zone: str | None
    importance: int | None
    limit: int | None
    as_json: bool
    whose: Sequence[str]
    """The flags that name this memory."""


def memory(
    tenant_id: Annotated[str, typer.Option("--tenant-id", metavar="T", help="The tenant.")],
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.list,
    text: Annotated[str | None, typer.Argument(help="The query, the new entry, or an entry's id.")] = None,
    user_id: Annotated[str | None, typer.Option("--user-id", metavar="U", help="The user. Default: local.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="The part that all of the tenant's users recall.")] = False,
    layer: Annotated[str | None, typer.Option("--layer", metavar="LAYER", help="For list and add.")] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="For add: when it happened, or is due.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option("--time-zone", metavar="ZONE", help="For add: an IANA name. Default: UTC.")
    ] = None,
    importance: Annotated[int | None, typer.Option("--importance", metavar="N", help="For add: 1 to 10.")] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", metavar="N", min=1, max=10_000, help="Default: list 100, search 10.")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option("--embeddings", metavar="MODEL", help="An embedding model's name or folder.")
    ] = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, search, add, show or forget what is remembered.

    `show ID` gives an entry's history, with the turn that each version came from.
    """
    if (text is None) != (action is Action.list):
        wanted = {"list": "takes no text; try search", "search": "needs a query", "add": "needs the text to remember"}
        raise InvalidInputError(f"turnlog memory {action} {wanted.get(action, 'needs the id of an entry')}.")
    if shared and user_id is not None:
        raise InvalidInputError("Give --user-id or --shared, not both.")
    options = {
        "--layer": (layer, "list add"),
        "--at": (at, "add"),
        "--time-zone": (time_zone, "add"),
        "--importance": (importance, "add"),
        "--limit": (limit, "list search"),
    }
    for flag, (value, actions) in options.items():
        if value is not None and action not in actions.split():
            raise InvalidInputError(f"turnlog memory {action} takes no {flag}.")

    whose = ["--tenant-id", tenant_id, *["--shared"] * shared, *([] if user_id is None else ["--user-id", user_id])]
    call = _Call(text or "", layer, at, time_zone, importance, limit, as_json, whose)

    async def work() -> None:
        create = None if action is Action.add else False
        async with build_app(app, dsn=dsn, worker=False, create=create, embeddings=embeddings) as opened:
            await inside(opened).parts.read_models.catch_up("memory")
            user = "local" if user_id is None else user_id
            entries = opened.shared_memory(tenant_id) if shared else opened.as_user(tenant_id, user).memory
            await _ACTIONS[action](entries, call)

    run(work())


async def _list(entries: "Memory", call: _Call) -> None:
    limit = 100 if call.limit is None else call.limit
    found = await entries.list(layer=call.layer, limit=limit)
    _print(found, call)
    if len(found) == limit and await entries.list(layer=call.layer, limit=1, before=found[-1].id):
        note(f"These are the newest {limit}. See more with --limit.")


async def _search(entries: "Memory", call: _Call) -> None:
    hits = await entries.recall(call.text, 10 if call.limit is None else call.limit)
    _print(hits, call, [f"{hit.score:.3f}" for hit in hits])
    for hit in hits:
        if hit.caveat and not call.as_json:
            # Not through `note`, since it holds the user's own words.
            print(f"{hit.id}: {one_line(hit.caveat, 4 * _TEXT_WIDTH)}", file=sys.stderr, flush=True)


async def _add(entries: "Memory", call: _Call) -> None:
    entry_id = await entries.remember(
        call.text, call.layer or "semantic", call.at, importance=call.importance, time_zone=call.time_zone
    )
    entry = await entries.get(entry_id)
    if entry.text.count("[secret]") > call.text.count("[secret]"):
        note("Part of it looks like a password or key, and was stored as [secret].")
    if entry.due_unread:
        note("Its time can't be read whole, so it will never be due. Give the time with --at.")
    if call.as_json:
        print_json(entry)
    else:
        say(entry_id)


async def _show(entries: "Memory", call: _Call) -> None:
    entry, history = await entries.get(call.text), await entries.history(call.text)
    if call.as_json:
        print_json({**dict(entry), "history": history})
        return
    state = "retracted" if entry.retracted else f"importance {entry.importance}, recalled by {entry.uses} turns"
    say(f"{entry.id} ({entry.layer}, {state})\n{entry.text}\n")
    print_table(
        ["when", "change", "stream", "turn", "text"],
        [
            [f"{step.at:%Y-%m-%d %H:%M}", step.change, step.stream_id, step.operation_id or "added", step.text]
            for step in history
        ],
    )


async def _forget(entries: "Memory", call: _Call) -> None:
    if not await entries.forget(call.text):
        hint = f"List them with: turnlog memory list {shlex.join(call.whose)}"
        raise NotFoundError(f"No memory entry {call.text!r}. {hint}")
    if call.as_json:
        print_json({"id": call.text, "forgotten": True})
    else:
        say(f"Forgot {call.text}.")


def _print(entries: Sequence["MemoryEntry"], call: _Call, scores: Sequence[str] = ()) -> None:
    if call.as_json:
        print_json(entries)
    elif not entries:
        note("No entries.")
    else:
        rows = [
            [
                *scores[place : place + 1],
                entry.id,
                entry.layer,
                f"{entry.at:%Y-%m-%d}",
                entry.operation_id or ("shared" if entry.shared else "added"),
                one_line(entry.text, _TEXT_WIDTH),
            ]
            for place, entry in enumerate(entries)
        ]
        print_table([*(["score"] if scores else []), "id", "layer", "date", "from", "text"], rows)


_ACTIONS: dict[Action, Callable[["Memory", _Call], Awaitable[None]]] = {
    Action.list: _list,
    Action.search: _search,
    Action.add: _add,
    Action.show: _show,
    Action.forget: _forget,
}
