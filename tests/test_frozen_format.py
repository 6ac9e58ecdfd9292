"""Logs that earlier releases wrote. If one of these tests fails, change the code and never the fixture."""

import json
import shutil
from pathlib import Path

import pytest

from tests.fixtures.reading import kinds_in, what_is_read
from tests.support.lifecycle import Parrot, events_in, exported
from tests.support.turns import assert_sound
from turnlog.domain.events.catalog import EVENT_CLASSES

FOLDERS = sorted(export.parent for export in Path(__file__).with_name("fixtures").glob("*/export.jsonl"))
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_every_kind_of_event_is_frozen():
    frozen = set().union(*map(kinds_in, FOLDERS))
    assert EVENT_CLASSES.keys() - frozen == set(), "Freeze a new folder: python -m tests.fixtures.freeze FOLDER"
    assert frozen - EVENT_CLASSES.keys() == set(), "A stored name never changes or goes"


@each_folder
def test_no_stored_field_is_forgotten(folder):
    """Readers ignore a field that they don't know, so a renamed one would be lost in silence."""
    for line in events_in((folder / "export.jsonl").read_bytes()):
        kind, fields = EVENT_CLASSES[line["type"]], line["data"]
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
async def test_the_database_opens_and_its_conversations_go_on(folder, open_app, tmp_path):
    path = shutil.copyfile(folder / "log.db", tmp_path / "log.db")
    app = await open_app(path, worker=False, create=False)
    await assert_reads_as_it_did(app, folder)
    await open_app(path, **Parrot().arguments)
    for view in await app.conversations():
        outcome = await app.as_user(view.tenant_id, view.user_id).ask(
            "onwards", view.stream_id, model_override="scripted"
        )
        assert outcome.text == "re: onwards"
    await app.rebuild()
    await assert_sound(app)


@each_folder
async def test_the_export_imports(folder, make_app):
    app = await make_app(worker=False)
    await app.import_(folder / "export.jsonl")
    await assert_reads_as_it_did(app, folder)
