from datetime import UTC, datetime, timedelta

from tests.support.inside import sql_store
from tests.support.lifecycle import Parrot, converse, picture
from tools.servers import free_port
from turnlog.domain.events.base import to_microseconds

ADA = ("--tenant-id", "t", "--user-id", "ada")


async def test_six_months_are_not_six_minutes_and_a_dry_run_erases_nothing(cli, author, make_app):
    for stream_id, days in (("old", 200), ("recent", 1)):
        author.at = to_microseconds(datetime.now(UTC) - timedelta(days))
        author.turn(author.open(stream_id, "t", "ada"), "Hi")

    async def left():
        return [turn["stream_id"] for turn in (await cli("log", "--json")).json()]

    assert "6M is ambiguous" in (await cli("erase", "--idle-since", "6M", "--yes")).error(2)
    shown = (await cli("erase", "--idle-since", "6mo", "--dry-run", "--yes")).ok().out
    assert shown.startswith("Would erase the conversations idle") and "conversations 1 turns 1" in " ".join(
        shown.split()
    )
    counted = (await cli("erase", "--idle-since", "30min", "--dry-run", "--json")).json()
    assert (counted["dry_run"], counted["conversations"], await left()) == (True, 2, ["recent", "old"])
    (await cli("erase", "--idle-since", "6mo", "--yes")).ok()
    assert await left() == ["recent"]
    app = await make_app()
    assert (await app.as_user("t", "ada").ask("Again", "recent")).status == "completed"
    assert await app.verify()


async def test_a_file_kept_for_a_damaged_turn_gets_advice_that_works(cli, make_app):
    app = await make_app(**Parrot().arguments)
    for stream_id in ("main", "other"):
        [turn] = await converse(app.as_user("t", "ada"), stream_id, "Hi", attachments=[picture("x")])
    await app.rebuild()
    with sql_store(app).writing() as sql:
        topics = "'user_message', 'internal:model_request'"
        sql.execute(f"UPDATE {{events}} SET state = ? WHERE originator_id = ? AND topic IN ({topics})", [b"[", turn])
    advice = (await cli("erase", *ADA, "--stream-id", "main", "--yes")).error()
    assert "Erase that turn's conversation" in advice and turn in advice and "again" not in advice
    assert (await cli("erase", *ADA, "--stream-id", "other", "--yes", "--json")).json()["attachments"] == 1


async def test_what_redis_kept_is_cleared_by_the_same_command_as_advised(cli, author, monkeypatch, redis_server):
    for stream_id in ("main", "other"):
        author.turn(author.open(stream_id, "t", "ada"), "Hi")
    monkeypatch.setenv("TURNLOG_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    advice = (await cli("erase", *ADA, "--stream-id", "main", "--yes")).error()
    monkeypatch.setenv("TURNLOG_REDIS_URL", redis_server.url)
    assert advice.endswith("Run the same command again to finish.")
    receipt = (await cli("erase", *ADA, "--stream-id", "main", "--yes", "--json")).json()
    assert (receipt["events"], receipt["pending"]) == (0, [])
