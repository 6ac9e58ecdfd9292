"""Two processes work on a few conversations, while the file keeps going back to an older copy."""

import random

import pytest

from tests.support.failover import RestoredSqlite
from tests.support.lifecycle import Parrot
from tests.support.turns import assert_sound
from turnlog.commands.runtime import lost_commits
from turnlog.projections.engine.building import Builder


@pytest.mark.parametrize("seed", range(3))
async def test_the_model_and_the_queries_see_just_what_was_not_lost(open_app, tmp_path, seed):
    chance, database, parrot = random.Random(seed), RestoredSqlite(tmp_path / "chat.db"), Parrot()
    apps = [await open_app(database.dsn, **parrot.arguments, domain="strategy", enable_hms=True) for _ in range(2)]
    history = {}
    for _ in range(4):
        for phase in ("kept", "lost"):
            if phase == "lost":
                database.lag()
                backed_up = dict(history)
            for number in range(chance.randint(1, 4)):
                client, stream_id = chance.choice(apps).as_user("t", "u"), chance.choice("ab")
                if stream_id in history and chance.random() < 0.15:
                    await client.delete(stream_id)
                    del history[stream_id]
                    continue
                text = chance.choice([f"{phase} {number}", "step kinases", f"learn pet{number} Rex"])
                history[stream_id] = [*history.get(stream_id, []), text]
                assert (await client.ask(text, stream_id)).status == "completed"
                shown = [message.text for message in await client.messages(stream_id) if message.role == "user"]
                assert parrot.last_seen == shown == history[stream_id]
        database.fail_over()
        history = backed_up
    for app in apps:
        await assert_sound(app)


@pytest.mark.parametrize("verb", ["verify", "rebuild"])
async def test_a_loss_that_nobody_has_noticed_yet_stops_no_operators_command(open_app, tmp_path, monkeypatch, verb):
    monkeypatch.setattr(lost_commits, "_EVERY_SECONDS", 60)
    database, parrot = RestoredSqlite(tmp_path / "chat.db"), Parrot()
    app = await open_app(database.dsn, **parrot.arguments)
    await app.as_user("t", "u").ask("kept", "a")
    database.lag()
    await app.as_user("t", "u").ask("lost", "a")
    begin = Builder.begin
    monkeypatch.setattr(Builder, "begin", lambda *arguments: (database.fail_over(), begin(*arguments)))
    await getattr(app, verb)()
    monkeypatch.setattr(Builder, "begin", begin)
    await assert_sound(app)
