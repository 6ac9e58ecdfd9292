"""Writes a log by hand, event by event, for tests of what reads it."""

import asyncio
import itertools

import pytest

from tests.support.inside import append_rows
from turnlog.adapters.store.opening import open_store
from turnlog.commands.runtime.clock import now
from turnlog.domain.events import conversation, turn
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import ErasedEvent, TombstoneEvent
from turnlog.projections.engine import ProjectionEngine
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.usage import UsageProjector


class Author:
    def __init__(self, store):
        self.store = store
        self.at = None
        """The time of the next events, if not now."""
        self.versions = {}
        self.openings = {}
        self._numbers = itertools.count(1)

    def write(self, *pairs):
        """Commit pairs of an aggregate's id and an event."""
        events = []
        for aggregate_id, event in pairs:
            self.versions[aggregate_id] = self.versions.get(aggregate_id, 0) + 1
            self.openings.setdefault(aggregate_id, event)
            events.append(Recorded(aggregate_id, self.versions[aggregate_id], self.at or now(), event))
        self.store.append(events)
        return events[-1].reference

    def add(self, aggregate_id, *events):
        return self.write(*((aggregate_id, event) for event in events))

    def open(self, stream_id="s", tenant_id="t", user_id="u", **fields):
        conversation_id = f"c{next(self._numbers)}"
        owner = {"tenant_id": tenant_id, "user_id": user_id, "stream_id": stream_id}
        self.add(conversation_id, conversation.ConversationOpenedEvent(**owner, **fields))
        return conversation_id

    def ask(self, conversation_id, text, model="mock", **fields):
        operation_id = f"op_{next(self._numbers)}"
        owner = self.openings[conversation_id].model_dump(include={"tenant_id", "user_id", "stream_id"})
        self.write(
            (operation_id, turn.UserMessageEvent(text=text, conversation_id=conversation_id, **owner, **fields)),
            (conversation_id, conversation.TurnQueuedEvent(operation_id=operation_id, first=True)),
            (operation_id, turn.ModelSelectedEvent(model=model)),
            (operation_id, turn.MessageStartEvent(model=model)),
        )
        return operation_id

    def end(self, operation_id, answer="", status="completed"):
        self.write(
            (operation_id, turn.ResponseCompleteEvent(text=answer)),
            (operation_id, turn.MessageEndEvent(status=status)),
            (self.openings[operation_id].conversation_id, conversation.TurnFinishedEvent(operation_id=operation_id)),
        )

    def turn(self, conversation_id, text, *events, answer=None, status="completed", **fields):
        operation_id = self.ask(conversation_id, text, **fields)
        if events:
            self.add(operation_id, *events)
        self.end(operation_id, f"re: {text}" if answer is None else answer, status)
        return operation_id

    def erase(self, *aggregate_ids):
        with self.store.writing() as sql:
            for aggregate_id in aggregate_ids:
                kind, tenant_id, _, conversation_id, _ = self.store.identity(aggregate_id)
                for recorded in self.store.read(aggregate_id):
                    if recorded.event.type != "usage":
                        kept = {"kind": kind, "tenant_id": tenant_id, "conversation_id": conversation_id}
                        recorded.event = TombstoneEvent(**kept if recorded.originator_version == 1 else {})
                        row = self.store.encode(recorded)
                        sql.execute(
                            "UPDATE {events} SET topic = ?, state = ?"
                            " WHERE originator_id = ? AND originator_version = ?",
                            [*row[2:], *row[:2]],
                        )
                sql.execute(
                    "UPDATE {aggregates} SET user_id = '', lookup_key = NULL WHERE aggregate_id = ?", [aggregate_id]
                )
                sql.execute("DELETE FROM {leases} WHERE operation_id = ?", [aggregate_id])
            erased = ErasedEvent(tenant_id=tenant_id, aggregate_ids=aggregate_ids)
            append_rows(self.store, sql, [self.store.encode(Recorded(f"e{next(self._numbers)}", 1, now(), erased))])


def call(call_id, name, result, **arguments):
    return (
        turn.ToolCallStartEvent(tool_call_id=call_id, tool_name=name, arguments=arguments),
        turn.ToolResultEvent(tool_call_id=call_id, result=result),
    )


def table_names(store):
    with store.reading() as sql:
        if sql.dialect == "sqlite":
            return {row[0] for row in sql.rows("SELECT name FROM sqlite_master WHERE type = 'table'")}
        return {row[0] for row in sql.rows("SELECT tablename FROM pg_tables WHERE tablename ~ '^turnlog_'")}


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.02)


@pytest.fixture
def store(dsn):
    opened = open_store(dsn)
    yield opened
    opened.close()


@pytest.fixture
def author(store):
    return Author(store)


@pytest.fixture
async def engines(store):
    """Makes engines on the store, each as another process would have it."""
    made = []

    def make(*projectors, **options):
        made.append(ProjectionEngine(store, **{"lag_seconds": 60, **options}))
        for projector in projectors:
            made[-1].add(projector)
        return made[-1]

    yield make
    for engine in made:
        await engine.aclose()


@pytest.fixture
def engine(engines):
    return engines(StreamsProjector(), UsageProjector())
