"""Logs that earlier releases wrote. If one of these tests fails, change the code and never the fixture."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.fixtures.reading import Audited, Cited, host, kinds_in, what_is_read
from tests.support.lifecycle import Parrot, events_in, exported
from tests.support.turns import assert_sound, collect, eventually
from tests.support.waiting import Desk
from turnlog import Turnlog
from turnlog.domain.events.base import ENVELOPE_KEYS
from turnlog.domain.events.catalog import EVENT_CLASSES

FOLDERS = sorted(export.parent for export in Path(__file__).with_name("fixtures").glob("*/export.jsonl"))
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
each_with_a_host = pytest.mark.parametrize(
    "folder", [folder for folder in FOLDERS if Cited.type in kinds_in(folder)], ids=lambda folder: folder.name
)
HOSTS = {cls.type for cls in host()["events"]}


@pytest.fixture
def path(folder, tmp_path):
    return shutil.copyfile(folder / "log.db", tmp_path / "log.db")


def test_every_kind_of_event_is_frozen():
    frozen = set().union(*map(kinds_in, FOLDERS))
    assert EVENT_CLASSES.keys() - frozen == set(), "Freeze a new folder: python -m tests.fixtures.freeze FOLDER"
    assert frozen - EVENT_CLASSES.keys() == HOSTS, "A stored name never changes or goes"


@each_folder
def test_no_stored_field_is_forgotten(folder):
    """Readers ignore a field that they don't know, so a renamed one would be lost in silence."""
    for line in events_in((folder / "export.jsonl").read_bytes()):
        if line["type"] in HOSTS:
            continue
        # The envelope's keys are checked through what is read.
        fields = {name: value for name, value in line["data"].items() if name not in ENVELOPE_KEYS}
        kind = EVENT_CLASSES[line["type"]]
        for version in range(line["schema"], kind.schema_version):
            fields = kind.upcasters[version](fields)
        assert holds(kind.model_validate(fields).model_dump(mode="json"), fields), line


def holds(read, stored):
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


async def assert_reads_as_it_did(app, folder):
    assert await exported(app) == (folder / "export.jsonl").read_bytes()
    assert await what_is_read(app) == json.loads((folder / "read.json").read_text())
    await assert_sound(app)


@each_folder
async def test_the_database_opens_and_its_conversations_go_on(folder, path, open_app):
    app = await open_app(path, **host(), worker=False, create=False)
    await assert_reads_as_it_did(app, folder)
    await open_app(path, **Parrot().arguments, domains=Desk().arguments["domains"])
    async for logged in app.events(types={"call_pending"}):
        if logged.event.kind == "deferred":  # Until it expires, a message would queue behind it.
            await app.resolve(logged.operation_id, logged.event.tool_call_id, "exported")
    for view in await app.conversations():
        outcome = await app.as_user(view.tenant_id, view.user_id).ask(
            "onwards", view.stream_id, model_override="scripted"
        )
        assert outcome.text == "re: onwards"
    await app.rebuild()
    await assert_sound(app)


@each_folder
async def test_the_export_imports(folder, make_app):
    app = await make_app(**host(), worker=False)
    await app.import_(folder / "export.jsonl")
    await assert_reads_as_it_did(app, folder)


@each_with_a_host
async def test_a_tools_events_are_upcast_and_the_internal_one_is_kept_from_clients(path, open_app):
    app = await open_app(path, **host(), worker=False)
    cleo = app.as_user("north", "cleo")
    turn = (await cleo.messages("cited"))[0].operation_id
    seen = [item async for item in cleo.subscribe(turn)]
    [call] = [item.event.tool_call_id for item in seen if item.event.type == "tool_call_start"]
    cited, extension = [item.event for item in seen if item.tool_call_id == call]
    assert cited == Cited(key="doc-7", quote="from a tool")
    assert (extension.name, extension.payload) == ("progress", {"done": 1})
    assert Audited(note=None) in await collect(app, turn)


@each_with_a_host
async def test_a_repeat_is_still_marked(path, open_app):
    app = await open_app(path, **host(), worker=False)
    assert [logged.event async for logged in app.events() if logged.repeat] == [Audited(note="run 2")]


@each_with_a_host
async def test_a_record_is_still_known_by_its_key_and_erased_with_its_subject(path, open_app):
    app = await open_app(path, **host(), worker=False)
    cleo = app.as_user("north", "cleo")
    assert (await cleo.record(Cited(key="new", quote="again"), idempotency_key="once")).event.quote == "about a user"
    await cleo.delete("cited")
    left = {logged.event.quote async for logged in app.events(types={"docs.cited"})}
    assert left == {"about a user", "before the import", "imported", "not for the consumer", "after the import"}
    await assert_sound(app)


@each_with_a_host
async def test_the_consumer_goes_on_from_its_cursor_past_the_import_and_the_skip(path):
    app, got = Turnlog(path, **host()), []
    app.consumer("crm", types={"docs.cited"}, start="beginning")(lambda logged: got.append(logged.event.quote))
    async with app:
        await eventually(lambda: "after the import" in got)
    assert got == ["before the import", "after the import"]


@each_with_a_host
async def test_the_view_is_still_ours_and_a_rebuild_obeys_the_skips(folder, path, open_app):
    def shown():
        with closing(sqlite3.connect(path)) as database:
            return sorted(quote for (quote,) in database.execute("SELECT quote FROM quotes"))

    quotes = json.loads((folder / "read.json").read_text())["quotes"]
    assert "about a user" in quotes and not {"skipped", "erased"} & {*quotes}
    assert shown() == quotes
    app = await open_app(path, **host(), worker=False)
    assert "the view quotes" not in (await app.migrate(check=True)).changes
    await app.rebuild()
    assert shown() == quotes
