"""A host's own events, and a model and tools that emit them."""

from typing import ClassVar

from turnlog import Projector, Table, ToolContext, tool
from turnlog.application import derive
from turnlog.events import ErasedEvent, Event
from turnlog.testing import ScriptedModel, ToolCall


class Cited(Event):
    type: ClassVar[str] = "docs.cited"
    document_id: int
    quote: str = ""


class CitedV2(Event):
    type: ClassVar[str] = "docs.cited"
    schema_version: ClassVar[int] = 2
    upcasters: ClassVar = {1: lambda fields: {"key": f"doc-{fields['document_id']}"}}
    key: str


class Audited(Event):
    type: ClassVar[str] = "docs.audited"
    internal: ClassVar[bool] = True
    note: str


@tool
async def cite(ctx: ToolContext, word: str) -> str:
    """Cite a document."""
    await ctx.emit(Cited(document_id=7, quote=word))
    await ctx.emit(Audited(note=f"audit of {word}"))
    return "cited"


def calling(name, **arguments):
    """A model that calls a tool once in each turn, with the message as its `word` unless given arguments."""

    async def script(request):
        last = request.messages[-1]
        yield "Done." if last.role == "tool" else ToolCall(name, arguments or {"word": last.text})

    return ScriptedModel(script)


def citing():
    return {"model": calling("cite"), "tools": [cite], "events": [Cited, Audited]}


class Citations(Projector):
    name = "citations"
    types = frozenset({"docs.cited", "erased"})
    tables: ClassVar = {"citations": Table("source TEXT, position BIGINT PRIMARY KEY, turn TEXT, quote TEXT")}

    def __init__(self, *, poison=None, view=None, version=1):
        self.poison, self.version = poison, version
        if view:
            self.tables = {"citations": Table(self.tables["citations"].columns, view=view)}

    def apply(self, sql, events):
        for logged in events:
            if isinstance(event := logged.event, ErasedEvent):
                sql.rows_in("DELETE FROM {citations} WHERE source IN (...) RETURNING 1", event.aggregate_ids)
            elif event.quote == self.poison:
                raise ValueError(f"can't take {self.poison}")
            else:
                row = [logged.originator_id, logged.position, logged.operation_id, event.quote]
                sql.execute("INSERT INTO {citations} VALUES (?, ?, ?, ?)", row)


async def quotes(app, **options):
    return [
        row[0] for row in await app.query("citations", "SELECT quote FROM {citations} ORDER BY position", **options)
    ]


async def open_stream(app, stream_id):
    """With one turn, run by a worker that lacks the application's projectors."""
    async with derive(app, worker=True, projectors=(), consumers={}) as worker:
        await worker.as_user("t", "u").ask("hello", stream_id)
