"""A reference, such as op_1@9, works wherever an id does."""

import pytest


@pytest.fixture
async def turn(make_app):
    app = await make_app()
    return (await app.as_user("t", "u").ask("Hi", stream_id="s")).operation_id


async def test_replay_stops_at_its_version(cli, turn):
    until = (await cli("replay", turn, "--until", 4)).ok()
    assert "State at version 4" in until.out
    for copied in (f"{turn}@4", f"{turn}@4:", f"{turn}@4,"):
        assert await cli("replay", copied) == until
    assert await cli("replay", f"{turn}@2", "--until", 4) == until
    assert "has no event 999" in (await cli("replay", f"{turn}@999")).ok().err
    assert "Versions start at 1" in (await cli("replay", f"{turn}@0")).error(2)


@pytest.mark.parametrize("command", ["request", "rerun", "cancel", "export"])
async def test_it_names_its_turn(cli, turn, store, command):
    plain = (await cli(command, turn)).ok()
    assert await cli(command, f"{turn}@4") == plain
    assert await cli(command, f"{store.identity(turn).conversation_id}@2") == plain, "Its turn_queued."


async def test_a_conversations_reference(cli, turn, store):
    key = store.identity(turn).conversation_id
    assert "At version 1" in (await cli("replay", f"{key}@1")).ok().out
    assert (await cli("export", f"{key}@1")).ok().out == (await cli("export", "s")).out
    for command in ("request", "rerun", "cancel"):
        assert f"is of the kind conversation. See it with: turnlog replay {key}" in (await cli(command, key)).error()


async def test_every_event_of_any_aggregate_replays(cli, make_app):
    app = await make_app(enable_hms=True)
    await app.as_user("t", "u").memory.remember("Likes tea.")
    await app.as_user("t", "gone").ask("Hi")
    await app.erase(tenant_id="t", user_id="gone")
    last = {logged.originator_id: logged async for logged in app.events()}
    assert len({logged.identity.kind for logged in last.values()}) >= 4
    for logged in last.values():
        shown = await cli("replay", logged.reference)
        assert "has been erased" in shown.error() if shown.code else logged.event.type in shown.out


async def test_a_stream_id_that_looks_like_one_wins(cli, author):
    first = author.turn(author.open("s"), "The first")
    author.turn(author.open(f"{first}@2"), "The namesake")
    for command in ("replay", "export"):
        shown = (await cli(command, f"{first}@2")).ok().out
        assert "The namesake" in shown and "The first" not in shown


@pytest.mark.parametrize("command", ["replay", "request", "rerun", "cancel", "export"])
async def test_an_unknown_one_gets_one_line(cli, turn, command):
    for unknown in ("op_none@9", "s@1", f"{turn}@{'9' * 30}", "@9"):
        assert unknown in (await cli(command, unknown)).error()


@pytest.mark.parametrize("command", ["replay", "request", "rerun", "cancel", "export"])
async def test_an_erased_one_gets_one_line(cli, turn, command):
    (await cli("erase", "--tenant-id", "t", "--yes")).ok()
    assert turn in (await cli(command, f"{turn}@4")).error()
