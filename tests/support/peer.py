"""A process that runs an application of whichever turnlog it imports, driven by JSON lines on its standard input.

The last release runs this file too, so it may use only that release's public names, but for what only the working
tree is asked to do.
"""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack, aclosing
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import ClassVar

from pydantic_core import to_jsonable_python

import turnlog
from turnlog import Projector, Table, ToolContext, Turnlog, TurnlogError, tool
from turnlog.events import Event, ExtensionEvent
from turnlog.testing import ScriptedModel, ToolCall

DOG = {"type": "upsert_node", "label": "Dog", "payload": {"id": "dog", "name": "Rex"}}


class Cited(Event):
    type: ClassVar[str] = "docs.cited"
    quote: str


class Audited(Event):
    type: ClassVar[str] = "docs.audited"
    internal: ClassVar[bool] = True
    note: str


@tool
async def cite(ctx: ToolContext) -> str:
    """Cite a document."""
    await ctx.emit(ExtensionEvent(name="progress", payload={"done": 1}))
    await ctx.emit(Cited(quote="tea"))
    await ctx.emit(Audited(note="secret"))
    return "cited"


class Questions(Projector):
    name = "questions"
    types = frozenset({"user_message", "erased"})

    def __init__(self, columns="turn TEXT, text TEXT", version=1):
        self.tables, self.version = {"questions": Table(columns)}, version

    def apply(self, sql, events):
        for logged in events:
            if logged.event.type == "erased":
                sql.rows_in("DELETE FROM {questions} WHERE turn IN (...) RETURNING 1", logged.event.aggregate_ids)
            else:
                sql.execute("INSERT INTO {questions} VALUES (?, ?)", [logged.originator_id, logged.event.text])


class Peer:
    """The test's end. `peer.client.ask("Hi")` makes that call on the process's `Driver`, and gives the result."""

    def __init__(self, name, env):
        self.name, self._env, self._process = name, env, None

    def __getattr__(self, name):
        return _Call(self._request, name)

    def _request(self, path, *arguments, **keywords):
        if not self._process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._process = subprocess.Popen([sys.executable, __file__, self.name], env=self._env, **pipes)
        print(json.dumps([path, arguments, keywords], default=str), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            self.kill()
            raise AssertionError(f"The {self.name} process failed in {path}. Its traceback is in the captured stderr.")
        return json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))

    def close(self):
        if self._process:
            self._request("close")

    def kill(self):
        """The next call starts another process."""
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()


class _Call(partial):
    def __getattr__(self, name):
        return _Call(self.func, f"{self.args[0]}.{name}")


class Driver:
    """The process's end. Its model and tool sign their work with `name`, so a test can tell who ran a turn."""

    def __init__(self, name):
        self.name, self.stack = name, AsyncExitStack()

    async def package(self):
        return turnlog.__path__[0]

    async def open(self, dsn, questions=None, own_events=False, **settings):
        """Replace the application with a new one, which has nothing cached.

        `questions` are the arguments of a projector to add, and `own_events` registers the classes that `cite` emits.
        """

        @tool(needs_approval=True)
        def refund(amount: int) -> str:
            """Pay money back."""
            return f"{self.name} refunded {amount}"

        await self.close()
        self.gate = asyncio.Event()
        if questions is not None:
            settings["projectors"] = [Questions(**questions)]
        if own_events:
            settings["events"] = [Cited, Audited]
        app = Turnlog(dsn, model=ScriptedModel(self.script), tools=[refund, cite], drain_seconds=0, **settings)
        self.app = await self.stack.enter_async_context(app)
        self.client = self.app.as_user("north", "ada")

    async def close(self):
        await self.stack.aclose()

    async def script(self, request):
        self.seen = [message.text for message in request.messages]
        last = request.messages[-1]
        if last.role != "user":
            yield f"{self.name}: {last.text}"
        elif last.text.endswith("Pause"):
            yield f"{self.name} began"
            await self.gate.wait()
            yield " and ended"
        elif last.text.endswith("Refund"):
            yield ToolCall("refund", {"amount": 250})
        elif last.text.endswith("Cite"):
            yield ToolCall("cite", {})
        elif last.text.endswith("Search"):
            yield ToolCall("create_step", {"search_name": "kinases"})
        elif last.text.endswith("My dog is Rex"):
            yield f"Noted.<MEMORY_EXTRACT>{json.dumps([DOG])}</MEMORY_EXTRACT>"
        else:
            yield f"{self.name}: Hello"

    async def unpause(self):
        self.gate.set()

    async def last_request(self):
        """The text of each message that the model was last sent."""
        return self.seen

    async def plan(self, stream_id):
        return (await self.client.strategies.get(stream_id)).plan

    async def record(self, quote, **about):
        await self.client.record(Cited(quote=quote), **about)

    async def logged(self):
        """The whole log, with each event's `type`, `position` and fields."""
        return [
            {**logged.event.model_dump(), "type": logged.event.type, "position": logged.position}
            async for logged in self.app.events()
        ]

    async def error_of(self, path, *arguments, **keywords):
        """The message with which a call fails, or None."""
        try:
            await attrgetter(path)(self)(*arguments, **keywords)
        except TurnlogError as error:
            return str(error)
        return None

    async def subscribe(self, operation_id):
        self.items = await self.stack.enter_async_context(aclosing(self.client.subscribe(operation_id)))

    async def read_until(self, event_type):
        """The subscription's next events, up to the first of this type."""
        events = []
        async for item in self.items:
            events.append({"type": item.event.type, **item.event.model_dump()})
            if item.event.type == event_type:
                return events
        raise AssertionError(f"The turn ended without {event_type}: {events}")


async def main(name):
    """An error ends the process, so that no test inherits a broken one."""
    driver = Driver(name)
    async with driver.stack:
        while line := await asyncio.to_thread(sys.stdin.readline):
            path, arguments, keywords = json.loads(line)
            async with asyncio.timeout(30):
                result = await attrgetter(path)(driver)(*arguments, **keywords)
            print(json.dumps(to_jsonable_python(result)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
