import asyncio
import io
import threading

import pytest

from tests.support.inside import append_rows, sql_store
from tests.support.lifecycle import (
    asked,
    converse,
    events_in,
    exported,
    files_holding,
    live_a_life,
    picture,
    tables_holding,
)
from tests.support.turns import assert_sound, until
from turnlog import ConflictError, InvalidExportError, InvalidInputError, NotFoundError
from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.transfer import importing, staging

MARK = "zanzibar"


@pytest.fixture
async def other(open_app, parrot, tmp_path):
    """Another log."""
    return await open_app(str(tmp_path / "other.sqlite"), **parrot.arguments)


def load(app, export):
    return app.import_(io.BytesIO(export))


@pytest.mark.parametrize("way", ["sqlite to postgres", pytest.param("postgres to sqlite", marks=pytest.mark.slow)])
async def test_a_move_to_the_other_store_gives_the_same_events(
    way, sqlite_dsn, postgres_dsn, open_app, parrot, monkeypatch
):
    monkeypatch.setattr(staging, "_BATCH", 7)
    old_dsn, new_dsn = (sqlite_dsn, postgres_dsn)[:: 1 if way.startswith("sqlite") else -1]
    old = await open_app(old_dsn, **parrot.arguments, enable_hms=True, lease_seconds=1)
    ada = old.as_user("north", "ada")
    await converse(ada, "odd \u2028", "a\0b \x1b[2J \x7f\x85\u202e 猫 🐈", metadata={"n": [1e-7, 2**70, -0.0, None]})
    [kept] = await converse(ada, "gone", "kept")
    await ada.fork(kept, new_stream_id="fork")
    await ada.delete("gone")
    running = await live_a_life(ada, "word")
    export = await exported(old)
    assert len(export.decode().splitlines()) == export.count(b"\n")

    new = await open_app(new_dsn, worker=False)
    imported = await load(new, export)
    assert (imported.added, imported.unfinished_turns) == (len(events_in(export)), 3)
    assert await exported(new) == export
    again = await load(new, export)
    assert (again.added, again.present, again.withheld) == (0, imported.added, 0)
    assert await exported(new) == export
    await assert_sound(new)
    moved = new.as_user("north", "ada")
    assert await new.usage() == await old.usage()
    assert await new.request(kept) == await old.request(kept)
    assert [hit.text for hit in await moved.memory.recall("word")] == [
        hit.text for hit in await ada.memory.recall("word")
    ]
    for view in await ada.conversations():
        assert await asked(moved, view.stream_id) == await asked(ada, view.stream_id)

    await open_app(new_dsn, **parrot.arguments)
    [approval] = await moved.approvals()
    await moved.decide(approval.operation_id, approval.tool_call_id)
    assert (await until(moved, approval.operation_id, "tool_call_end")).result == "refunded word"
    await moved.cancel_chat_operation(running)
    assert (await moved.ask("onwards", "stream-word")).text == "re: onwards"
    await assert_sound(new)


async def test_each_scope_holds_its_own_and_nothing_else(app, ada):
    await converse(ada, "main", "ada-main", attachments=[picture("cat")])
    await converse(ada, "side", "ada-side")
    await ada.memory.remember("ada-memory")
    await app.shared_memory("north").remember("north-shared")
    await converse(app.as_user("north", "bob"), "main", "bob-main")
    await converse(app.as_user("south", "ada"), "main", "south-main")
    words = ["ada-main", "attachment_stored", "ada-side", "ada-memory", "north-shared", "bob-main", "south-main"]

    async def holds(subject=None, **scope):
        export = (await exported(app, subject, **scope)).decode()
        return [word for word in words if word in export]

    assert await holds("main", tenant_id="north", user_id="ada") == words[:2]
    assert await holds("side") == ["ada-side"]
    assert await holds(tenant_id="north", user_id="ada") == words[:4]
    assert await holds(tenant_id="north") == words[:6]
    assert await holds() == words
    assert await holds(tenant_id="nobody") == []
    for subject, scope in (("main", {}), (None, {"user_id": "ada"}), (None, {"tenant_id": ""}), ("", {})):
        with pytest.raises(InvalidInputError):
            await exported(app, subject, **scope)
    with pytest.raises(NotFoundError):
        await exported(app, (await app.log(tenant_id="south"))[0].operation_id, tenant_id="north")


async def test_a_turn_of_a_fork_comes_with_what_it_builds_on_and_the_rest_can_follow(app, ada, other):
    await converse(ada, "main", "one", attachments=[picture("cat")])
    second, _ = await converse(ada, "main", "look two", MARK)
    third, _ = await converse(ada, await ada.fork(second, new_stream_id="fork"), "three", MARK)
    export = await exported(app, third)
    assert MARK not in export.decode()

    await load(other, export)
    assert await asked(other.as_user("north", "ada"), "fork") == ["one", "look two", "three"]
    assert await other.request(third) == await app.request(third)
    assert (await other.rerun(third)).difference is None
    await assert_sound(other)
    assert (await load(other, await exported(app))).present == len(events_in(export))
    assert await asked(other.as_user("north", "ada"), "fork") == ["one", "look two", "three", MARK]
    await assert_sound(other)


async def test_what_was_erased_here_stays_erased(app, ada, other):
    await converse(other.as_user("north", "ada"), "main", MARK, attachments=[picture(MARK)])
    early = await exported(other)
    await converse(other.as_user("north", "ada"), "main", f"later {MARK}")
    await converse(other.as_user("north", "bob"), "main", "hello")
    await load(app, early)
    await app.erase(tenant_id="north", user_id="ada")

    assert (await load(app, early)).added == 0
    assert (await load(app, await exported(other))).withheld > len(events_in(early))
    assert tables_holding(app, MARK) == []
    assert await asked(app.as_user("north", "bob"), "main") == ["hello"]
    assert (await app.usage(by=()))[0].calls == 3
    await assert_sound(app)


async def test_an_erasure_in_an_export_reaches_the_copy(app, ada, other):
    there = other.as_user("north", "ada")
    await converse(there, "main", "kept")
    [typo] = await converse(there, "main", MARK, attachments=[picture(MARK)])
    second, _ = await there.edit(typo, "second", attachments=[])
    await there.wait(second)
    await load(app, await exported(other))
    await converse(ada, "main", f"only here {MARK}")
    await there.fork(second, new_stream_id="fork")
    await there.delete("main")
    await converse(there, "main", "afresh")

    assert (await load(app, await exported(other))).erased
    assert tables_holding(app, MARK) == []
    assert (await asked(ada, "fork"), await asked(ada, "main")) == (["kept", "second"], ["afresh"])
    assert (await load(app, await exported(other))).added == 0
    await assert_sound(app)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_a_newer_export_repeats_a_users_erasure_in_a_restored_backup(make_app, parrot, open_app, tmp_path):
    app = await make_app(**parrot.arguments, enable_hms=True)
    await live_a_life(app.as_user("north", MARK), MARK)
    backup = await open_app(tmp_path / "backup.db", worker=False)
    await load(backup, await exported(app))
    await app.erase(tenant_id="north", user_id=MARK)
    await load(backup, await exported(app))
    assert tables_holding(backup, MARK) == files_holding(tmp_path, MARK) == []
    await assert_sound(backup)


async def test_a_clash_is_refused_with_its_line_and_nothing_is_half_imported(app, ada, other, monkeypatch):
    monkeypatch.setattr(staging, "_BATCH", 3)
    there = other.as_user("north", "ada")
    [first] = await converse(there, "first", "one")
    await load(app, await exported(other))
    await converse(there, "fine", "hello")

    async def refused(export, error, why):
        before = await exported(app)
        with pytest.raises(error, match=why):
            await load(app, export)
        assert await exported(app) == before

    lines = (await exported(other)).splitlines(keepends=True)
    swapped = [*lines[:-3], lines[-2], lines[-3], lines[-1]]
    await refused(b"".join(swapped), InvalidExportError, f"line {len(lines) - 2}: event .* is missing before")
    for client in (ada, there):
        await converse(client, "taken", "hello")
    why = f"line {len(lines)}: north/ada already has another conversation with the stream id 'taken'"
    await refused(await exported(other), ConflictError, why)
    for client in (ada, there):
        await converse(client, "first", "two")
    await refused(await exported(other, "first"), ConflictError, "is not the one that the log has")
    await ada.delete("first")
    await refused(await exported(other, await there.fork(first)), ConflictError, "shares turns that have been erased")


async def test_what_a_later_release_wrote_is_carried_over_and_erased_too(app, ada, other):
    await converse(ada, "main", "hello")
    store, key = sql_store(app), (await ada.conversation("main")).conversation_id
    version = store.last(key).originator_version
    rows = [
        StoredRow(key, version + 1, "internal:novel", b'[1,3,{"word":"zanzibar"}]'),
        StoredRow(key, version + 2, "conversation_renamed", b'[1,1,{"title":"T","colour":"zanzibar"}]'),
    ]
    with store.writing() as sql:
        append_rows(store, sql, rows)
    export = await exported(app)
    assert export.count(MARK.encode()) == 2
    await load(other, export)
    assert await exported(other) == export
    await other.erase(tenant_id="north")
    assert tables_holding(other, MARK) == []


async def test_an_export_is_of_one_moment(app, ada, other):
    await converse(ada, "main", "one")
    before = await exported(app)
    begun, go_on = threading.Event(), threading.Event()

    class Slow(io.BytesIO):
        def write(self, data):
            begun.set()
            go_on.wait(60)
            return super().write(data)

    file = Slow()
    exporting = asyncio.create_task(app.export(to=file, tenant_id="north"))
    await asyncio.to_thread(begun.wait, 60)
    await converse(ada, "side", "two")
    await ada.delete("main")
    go_on.set()
    await exporting
    assert file.getvalue() == before


async def test_a_cancelled_import_leaves_nothing(app, ada, other, monkeypatch):
    await converse(other.as_user("north", "ada"), "main", "one")
    written, go_on, take = threading.Event(), threading.Event(), importing._Merge.take

    def take_and_wait(merge, batch):
        take(merge, batch)
        written.set()
        go_on.wait(60)

    monkeypatch.setattr(importing._Merge, "take", take_and_wait)
    task = asyncio.create_task(load(app, await exported(other)))
    await asyncio.to_thread(written.wait, 60)
    task.cancel()
    asyncio.get_running_loop().call_later(0.01, go_on.set)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert events_in(await exported(app)) == []
