"""One row of a log that has every kind of event is damaged, and then the operator's commands are run."""

import asyncio
import io
import json
import random
import re
import shutil
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from tests.support.inside import parts, sql_store
from tests.support.lifecycle import Parrot, events_in, exported
from tests.support.turns import assert_sound
from turnlog import StoreError, Turnlog, TurnlogError
from turnlog.adapters.store import mapper
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.projections.engine import generations, tables

FROZEN = Path(__file__).parents[2] / "fixtures" / "format1e"
TOMBSTONE = "internal:tombstone"
TOPICS = mapper.topics(EVENT_CLASSES)
GARBAGE = b"\xff\x00\x9c[\x01"
SHAPES = (b"null", b"{}", b'"text"', b"[1,1,[]]", b'["noon",1,{}]', b"[1e400,1,{}]", b'[1,"1",{}]', b"[" * 5_000)
WHERE = "WHERE originator_id = ? AND originator_version = ?"


@dataclass
class Damage:
    aggregate_id: str
    how: str
    topic: str = ""
    version: int = 0
    is_last: bool = False

    @property
    def leaves_no_trace(self):
        """Nothing in a log says how many events an aggregate should have."""
        return self.how == "missing" and self.is_last and self.version > 1


def damage_an_event(sql, chance, topic):
    statement = "SELECT originator_id, originator_version, state FROM {events} WHERE topic = ? ORDER BY 1, 2"
    key, version, state = chance.choice(sql.rows(statement, [topic]))
    is_last = not sql.rows(f"SELECT 1 FROM {{events}} {WHERE}", [key, version + 1])
    how = chance.choice(["garbage", "shape", "newer", "missing"])
    if how == "missing":
        sql.execute(f"DELETE FROM {{events}} {WHERE}", [key, version])
    else:
        at, _, fields = json.loads(state)
        garbage, shape = state[: len(state) // 2] + GARBAGE, chance.choice(SHAPES)
        new = {"garbage": garbage, "shape": shape, "newer": json.dumps([at, 99, fields]).encode()}[how]
        sql.execute(f"UPDATE {{events}} SET state = ? {WHERE}", [new, key, version])
    return Damage(key, how, topic, version, is_last)


def garbage_text(sql, chance):
    """SQLite takes any bytes into a column of text."""
    odd = [f"x'{GARBAGE.hex()}'", f"CAST(x'{GARBAGE.hex()}' AS TEXT)"] if sql.dialect == "sqlite" else []
    return chance.choice(["'garbage'", *odd])


def damage_the_index(sql, chance, kind):
    statement = "SELECT aggregate_id, user_id FROM {aggregates} WHERE kind = ? AND user_id <> '' ORDER BY 1"
    key, user_id = chance.choice(sql.rows(statement, [kind]))
    columns = ("kind", "tenant_id", "user_id", "conversation_id", "lookup_key")
    changes = [f"{column} = {garbage_text(sql, chance)}" for column in columns]
    another = "tenant_id = 'north', user_id = 'ada'" if user_id == "bob" else "tenant_id = 'south', user_id = 'bob'"
    changes += ["user_id = ''", another]
    change = None if chance.random() < 0.3 else chance.choice(changes)
    action = f"UPDATE {{aggregates}} SET {change}" if change else "DELETE FROM {aggregates}"
    sql.execute(f"{action} WHERE aggregate_id = ?", [key])
    return Damage(key, change or "no row in the index")


def damage_a_snapshot(sql, chance, _):
    [key] = chance.choice(sql.rows("SELECT aggregate_id FROM {snapshots} ORDER BY 1"))
    state = chance.choice([garbage_text(sql, chance), "'[]'", "'null'", """'{"queue": 7}'"""])
    sql.execute(f"UPDATE {{snapshots}} SET state = {state} WHERE aggregate_id = ?", [key])
    return Damage(key, f"snapshot {state}")


TARGETS = {
    **dict.fromkeys(TOPICS, damage_an_event),
    **dict.fromkeys(
        ("conversation", "turn", "attachment", "strategy", "experiment", "memory", "record"), damage_the_index
    ),
    "snapshot": damage_a_snapshot,
}
CRUCIAL = ("usage", "user_message", "conversation_opened", "internal:model_request", "internal:erased", "turn")


def log_of(app):
    found = defaultdict(list)
    with sql_store(app).reading() as sql:
        statement = "SELECT originator_id, originator_version, topic, state FROM {events} ORDER BY 1, 2"
        for key, *row in sql.rows(statement):
            found[key].append(tuple(row))
    return found


def words_in(app):
    """Of every table, but for the one in which a stopped projector says why."""
    with sql_store(app).reading() as sql:
        if sql.dialect == "sqlite":
            tables = sql.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        else:
            tables = sql.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        dump = repr([sql.rows(f"SELECT * FROM {name}") for (name,) in tables if name != "turnlog_projections"])
    return set(re.findall(r"\b[A-Za-z]{3,}\b", dump))


def bill(log):
    """The readable `usage` events' numbers, by turn."""
    found = []
    for key, rows in log.items():
        for version, topic, state in rows:
            with suppress(StoreError):
                found += [(key, mapper.decode(key, version, topic, state)[1])] if topic == "usage" else []
    return sorted(found, key=repr)


@pytest.fixture(scope="module")
def sound_log(tmp_path_factory):
    async def fold(path):
        async with Turnlog(path, worker=False) as app:
            await app.drop("quotes")  # The host's read model, which these applications lack.
            await app.rebuild()

    path = shutil.copyfile(FROZEN / "log.db", tmp_path_factory.mktemp("sound") / "log.db")
    asyncio.run(fold(path))
    return path


@pytest.fixture
async def app(dsn, sound_log, open_app, tmp_path):
    """On PostgreSQL the log comes by import, and so without its snapshot."""
    if dsn.startswith("sqlite"):
        return await open_app(shutil.copyfile(sound_log, tmp_path / "chat.db"), worker=False)
    app = await open_app(dsn, worker=False)
    await app.import_(FROZEN / "export.jsonl")
    with sql_store(await open_app(sound_log, worker=False)).reading() as sql:
        snapshots = sql.rows("SELECT * FROM {snapshots}")
    with sql_store(app).writing() as sql:
        sql.insert("snapshots", ("aggregate_id", "version", "state"), snapshots)
    return app


@pytest.fixture(autouse=True)
def no_live_workers(monkeypatch):
    monkeypatch.setattr("turnlog.commands.cancel_turn._PATIENCE_SECONDS", 0)


async def fold_afresh(app):
    """Each read model that needs the damaged row stops at it, with all that came before in its tables."""
    for generation in generations.survey(sql_store(app)):
        generations.retire(sql_store(app), generation)
    tables.drop_retired(sql_store(app))
    with suppress(TurnlogError):
        await parts(app).read_models.catch_up()


async def check_verify(app, damage):
    problems = (await app.verify()).problems
    assert damage.leaves_no_trace or any(damage.aggregate_id in problem for problem in problems), problems


async def check_export(app, damage, open_app, **scope):
    with capture_logs() as logs:
        try:
            file = await exported(app, **scope)
        except StoreError as error:
            assert damage.aggregate_id in str(error)
            return
    try:
        await (await open_app(":memory:", worker=False)).import_(io.BytesIO(file))
    except TurnlogError:
        assert damage.how == "newer" and damage.aggregate_id in repr(logs)
    if damage.aggregate_id.encode() not in file:
        assert scope or (damage.how, damage.is_last) == ("missing", True)


async def check_salvage(app, damage):
    found = {(line["aggregate"], line["version"]) for line in events_in(await exported(app, salvage=True))}
    stored = {(key, version) for key, rows in log_of(app).items() for version, *_ in rows}
    assert found ^ stored <= {(damage.aggregate_id, damage.version)}


async def check_erasure(app, damage, twin, scope):
    """`twin` has the same log without the damage, and shows what is to go."""
    sound, known, before = log_of(twin), words_in(twin), log_of(app)
    await twin.erase(**scope)
    right, gone = log_of(twin), known - words_in(twin)
    taken = {key for key, rows in sound.items() if rows[0][1] != TOMBSTONE and right[key][0][1] == TOMBSTONE}
    owners = {key: sql_store(twin).identity(key) for key in sound}

    receipt = await app.erase(**scope)

    after = log_of(app)
    if kept_files := [reason for reason in receipt.pending if "files were kept" in reason]:
        assert "stream_id" in scope and damage.aggregate_id in kept_files[0]
        taken = {key for key in taken if owners[key].kind != "attachment"}
    else:
        assert not words_in(app) & gone
    assert all("may be back" in reason for reason in {*receipt.pending} - {*kept_files}), receipt.pending
    for key in taken:
        assert {topic for _, topic, _ in after[key]} <= {TOMBSTONE, "usage"}
        assert [version for version, *_ in after[key]] == list(range(1, len(after[key]) + 1))
    for key in (key for key in sound if right[key] == sound[key] and after[key] != before[key]):
        # An unreadable fork no longer says which turns it needs, nor an unreadable message which files.
        assert damage.topic in ("conversation_opened", "user_message") and "stream_id" in scope
        assert owners[key].owner == (scope["tenant_id"], scope["user_id"])
        assert owners[key].kind == "attachment" or damage.aggregate_id in " ".join(receipt.damage)
    assert bill(after) == bill(before)
    if damage.topic == "usage" and damage.how != "missing" and damage.aggregate_id in taken:
        assert damage.aggregate_id in receipt.damage[0]
    return damage.aggregate_id in taken


def scope_around(twin, chance, damage):
    """Mostly one that holds the damaged row, and else one beside it."""
    with parts(twin).store.admin.reading() as rows:
        conversations = rows.live(rows.select(None, None, "conversation"))
        hit = rows.aggregates([damage.aggregate_id])[damage.aggregate_id].identity
    own = conversations.get(hit.conversation_id)
    every = [row for _, row in sorted(conversations.items())]
    near = [row for row in every if row.identity.tenant_id == hit.tenant_id] or every  # A skip has no tenant.
    chosen = (own if own and chance.random() < 0.7 else chance.choice(near)).identity
    names = [("tenant_id", chosen.tenant_id), ("user_id", chosen.user_id), ("stream_id", chosen.key)]
    return dict(names[: chance.choice([1, 2, 3, 3])])


@contextmanager
def told(*facts):
    try:
        yield
    except BaseException as error:
        error.add_note(repr(facts))
        raise


def cases():
    yield pytest.param("sqlite", "conversation", 4, marks=pytest.mark.slow)  # Read models fold a wrong row.
    for place, target in enumerate(TARGETS):
        quick = () if target in CRUCIAL else pytest.mark.slow
        yield pytest.param("sqlite", target, 0, marks=quick)
        if target in CRUCIAL or place % 6 == 0:
            yield pytest.param("postgres", target, 1, marks=pytest.mark.slow)


@pytest.mark.parametrize(("dsn", "target", "seed"), list(cases()), indirect=["dsn"])
async def test_a_damaged_row_is_named_and_blocks_no_erasure(app, target, seed, sound_log, open_app, tmp_path):
    chance = random.Random(f"{target} {seed}")
    twin = await open_app(shutil.copyfile(sound_log, tmp_path / "twin.sqlite"), worker=False)
    with sql_store(app).writing() as sql:
        damage = TARGETS[target](sql, chance, target)
    scope = scope_around(twin, chance, damage)
    with told(damage, scope):
        if chance.random() < 0.5:
            await fold_afresh(app)
        await check_verify(app, damage)
        await check_export(app, damage, open_app)
        await check_export(app, damage, open_app, tenant_id=scope["tenant_id"])
        await check_salvage(app, damage)
        if await check_erasure(app, damage, twin, scope):
            await app.rebuild()
            await assert_sound(app)
            await (await open_app(":memory:", worker=False)).import_(io.BytesIO(await exported(app)))
        worker = await open_app(parts(app).config.dsn, **Parrot().arguments)
        user = worker.as_user(scope["tenant_id"], scope.get("user_id", "ada"))
        assert (await user.ask("onwards", scope.get("stream_id", "main"))).text == "re: onwards"
