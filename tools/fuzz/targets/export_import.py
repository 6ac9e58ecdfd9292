"""An export's events, one to a line, on their way into a log and out again."""

import asyncio
import io
import json

from tools.fuzz.target import Target
from tools.fuzz.targets.export_file import frozen_lines
from turnlog import Turnlog
from turnlog.adapters.export import lines
from turnlog.domain.errors import ConflictError, InvalidExportError
from turnlog.domain.events.catalog import EVENT_CLASSES

_EVENTS_IN_A_SEED = 40


def check(data: bytes) -> None:
    events = [line + b"\n" for line in data.splitlines() if line.strip()]
    asyncio.run(_check(b"".join([lines.HEADER, *events, lines.trailer(len(events))])))


async def _check(given: bytes) -> None:
    async with _empty_log() as app:
        try:
            await app.import_(io.BytesIO(given))
        except (InvalidExportError, ConflictError):
            assert not [event async for event in app.events()], "a refused import left events"
            return
        export = await _exported(app)
        assert not (await app.import_(io.BytesIO(export))).added, "a log's own export adds to it"
    async with _empty_log() as app:
        await app.import_(io.BytesIO(export))
        assert await _exported(app) == export, "what was exported does not read back"


def _empty_log() -> Turnlog:
    return Turnlog(":memory:", model="mock", worker=False)


async def _exported(app: Turnlog) -> bytes:
    file = io.BytesIO()
    await app.export(to=file)
    return file.getvalue()


def seeds() -> list[bytes]:
    """Runs of the frozen exports, without the aggregates that began before the run."""
    found = []
    for events in frozen_lines():
        for start in range(0, len(events), _EVENTS_IN_A_SEED):
            run = [(json.loads(line), line) for line in events[start : start + _EVENTS_IN_A_SEED]]
            begun = {event["aggregate"] for event, _ in run if event["version"] == 1}
            found.append(b"".join(line for event, line in run if event["aggregate"] in begun))
    return found


TARGET = Target(check, seeds, list(EVENT_CLASSES), is_json_lines=True)
