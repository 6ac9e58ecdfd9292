"""Scripts and checks that tests of whole turns share."""

import asyncio
import inspect
from contextlib import aclosing

from tests.support.inside import parts
from turnlog.testing import ScriptedModel


def scripted(*replies, **options):
    """A model whose nth call yields the nth list, and then the last again. An exception is raised, a coroutine
    function awaited. The requests that it got are in `.requests`."""
    requests = []

    async def script(request):
        requests.append(request)
        for item in replies[min(len(requests), len(replies)) - 1]:
            if isinstance(item, BaseException):
                raise item
            if inspect.iscoroutinefunction(item):
                await item()
            else:
                yield item

    model = ScriptedModel(script, **options)
    model.requests = requests
    return model


async def stall():
    await asyncio.Event().wait()


async def collect(source, operation_id, after=0):
    async with asyncio.timeout(60):
        return [item.event async for item in source.subscribe(operation_id, after)]


async def until(source, operation_id, event_type):
    """The turn's first event of this type, once it is durable."""
    async with asyncio.timeout(60), aclosing(source.subscribe(operation_id)) as items:
        async for item in items:
            if item.event.type == event_type:
                return item.event
    raise AssertionError(f"The turn ended without {event_type}")


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (result := await found if inspect.isawaitable(found := condition()) else found):
            await asyncio.sleep(0.01)
    return result


def of_type(events, event_type):
    return [event for event in events if event.type == event_type]


def said(request):
    return [(message.role, message.text) for message in request.messages]


def crash(app):
    """Make an application's turns stop dead, with nothing more written, as if its process had been killed."""
    worker = parts(app).worker
    worker.accepting = False
    for run in list(worker.runners.values()):
        run.buffer.close(RuntimeError("killed"))


async def assert_sound(app):
    report = await app.verify()
    assert report.ok, report.problems
