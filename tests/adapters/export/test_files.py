import asyncio
import gzip
import io
import json
import os
import stat

import pytest

from tests.support.inside import sql_store
from tests.support.lifecycle import Parrot, converse, events_in, exported
from turnlog import InvalidExportError, InvalidInputError, NotFoundError, StoreError, Turnlog
from turnlog.adapters.export.files import is_export


@pytest.fixture(scope="module")
def export():
    async def make():
        async with Turnlog(":memory:", **Parrot().arguments) as app:
            await converse(app.as_user("north", "ada"), "main", "Grüße 🐈")
            return await exported(app)

    return asyncio.run(make())


@pytest.fixture
async def app(open_app, sqlite_dsn):
    return await open_app(sqlite_dsn, worker=False)


def rewritten(export, **options):
    return "".join(json.dumps(json.loads(line), **options) + "\n" for line in export.splitlines()).encode()


FORMS = {
    "a BOM": lambda export: b"\xef\xbb\xbf" + export,
    "CRLF": lambda export: export.replace(b"\n", b"\r\n"),
    "CR": lambda export: export.replace(b"\n", b"\r"),
    "blank lines": lambda export: b"\n" + export.replace(b"\n", b"\n \t\n\n"),
    "no last newline": lambda export: export.rstrip(),
    "UTF-16": lambda export: export.decode().encode("utf-16"),
    "UTF-16 with no BOM": lambda export: export.decode().encode("utf-16-be"),
    "UTF-32": lambda export: export.decode().encode("utf-32"),
    "gzip": gzip.compress,
    "escapes and spaces": rewritten,
    "twice over": lambda export: export + b"\xef\xbb\xbf" + export,
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_file_as_other_programs_save_it_gives_the_same_events(form, export, app, tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(FORMS[form](export))
    assert is_export(path)
    await app.import_(path)
    assert await exported(app) == export


async def test_the_order_of_keys_is_no_difference(export, app):
    await app.import_(io.BytesIO(export))
    assert (await app.import_(io.BytesIO(rewritten(export, sort_keys=True)))).added == 0


async def test_a_file_that_is_cut_anywhere_is_refused_with_its_line(export, app):
    ends = [index + 1 for index, byte in enumerate(export[:-1]) if byte == ord("\n")]
    for length in [*range(1, len(export) - 1, 37), *ends, export.index("🐈".encode()) + 2]:
        with pytest.raises(InvalidExportError) as refusal:
            await app.import_(io.BytesIO(export[:length]))
        assert refusal.value.line == len(export[:length].splitlines())
    for whole in (gzip.compress(export), export.decode().encode("utf-16")):
        for length in (13, len(whole) // 4 * 2 + 1, len(whole) - 3):
            with pytest.raises(InvalidExportError):
                await app.import_(io.BytesIO(whole[:length]))
    assert events_in(await exported(app)) == []


async def test_each_fault_is_named(export, app):
    lines = export.splitlines(keepends=True)

    def changed(number, **fields):
        line = json.dumps(json.loads(lines[number - 1]) | fields).encode() + b"\n"
        return b"".join([*lines[: number - 1], line, *lines[number:]])

    opening = json.loads(lines[1])["data"]
    faults = {
        b"": "line 1: the file is empty",
        b"name,age\n": "line 1: this is not a turnlog export",
        b"".join(lines[1:]): "line 1: this is not a turnlog export",
        changed(1, turnlog_export=2): "line 1: the export has format 2, .* Upgrade turnlog",
        changed(1, turnlog_export="1"): "line 1: .* the format's number, not '1'",
        b"".join(lines[:5] + lines[6:]): f"line {len(lines) - 1}: the export was written with",
        b"".join(lines[:5]) + export: "line 6: another export begins",
        export + lines[1]: f"line {len(lines) + 1}: the export has ended",
        export.replace("ü".encode(), b"\xfc"): "line 4: this is not valid UTF-8",
        export.replace("ü".encode(), b"\\ud800"): "line 4: .*surrogate",
        changed(3, version="2"): 'line 3: an event needs "version"',
        changed(3, version=2**70): "line 3: the event's aggregate, version or type",
        changed(3, aggregate="cv_other"): "line 3: event 2 of cv_other comes without",
        changed(3, at="Tuesday"): 'line 3: "at" is an ISO 8601 time',
        changed(3, at="9999-12-31T23:59:59-10:00"): 'line 3: "at" is an ISO 8601 time',
        changed(3, schema=0): "line 3: this is not a valid turn_queued event",
        changed(3, data={}): r"line 3: this is not a valid turn_queued event \(operation_id: Field required\)",
        changed(3, data={"n": float("nan")}): "line 3: this is not one whole JSON object",
        changed(3, type="tombstone", data={}): "line 3: .* is only partly erased",
        changed(2, type="novel"): "line 2: no aggregate that this turnlog knows",
        changed(2, version=2): "line 2: a conversation_opened event comes first",
        changed(2, data=opening | {"user_id": "a\0"}): "line 2: user_id holds a NUL",
        lines[0] + b"[" * 100_000: "line 2: this is not one whole JSON object",
    }
    for broken, why in faults.items():
        with pytest.raises(InvalidExportError, match=why):
            await app.import_(io.BytesIO(broken))
    assert events_in(await exported(app)) == []


async def test_what_is_no_export_file_is_refused(app, tmp_path):
    database = tmp_path / "chat.db"
    with pytest.raises(NotFoundError, match="no file"):
        await app.import_(tmp_path / "missing")
    for source, why in ((tmp_path, "is a folder"), (database, "is a database"), (io.StringIO(), "binary mode")):
        with pytest.raises(InvalidInputError, match=why):
            await app.import_(source)
        with pytest.raises(InvalidInputError, match=why):
            await app.export(to=source)
    assert not any(map(is_export, (tmp_path, database, tmp_path / "missing", "postgresql://host/name", "a\0")))


async def test_a_file_is_private_and_is_replaced_only_by_a_whole_export(export, app, tmp_path):
    await app.import_(io.BytesIO(export))
    path = tmp_path / "out" / "all.jsonl.gz"
    path.parent.mkdir()
    assert await app.export(to=path) == len(events_in(export))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with sql_store(app).writing() as sql:
        sql.execute("UPDATE {events} SET state = ? WHERE notification_id = 5", [b"garbage"])
    with pytest.raises(StoreError, match="damaged"):
        await app.export(to=path)
    assert os.listdir(path.parent) == [path.name]
    assert gzip.decompress(path.read_bytes()) == export
