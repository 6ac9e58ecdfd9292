"""Fork, edit and erasure go by decoded events, and every commit reaches the writer's listeners."""

import io
import json

import pytest
from structlog.testing import capture_logs

from tests.support.inside import parts, sql_store
from tests.support.turns import assert_sound, said, scripted
from turnlog import Attachment, NotFoundError
from turnlog.testing import ScriptedModel, ToolCall

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def heard(app):
    types = []
    parts(app).hooks.on_commit.append(lambda events, _: types.extend(item.event.type for item in events))
    return types


async def test_fork_and_edit_need_no_read_model(make_app, monkeypatch):
    model = scripted(["Yes."])
    app = await make_app(model=model)
    ada = app.as_user("t", "ada")
    first, second = [(await ada.ask(text, "main")).operation_id for text in ("One", "Two")]
    with monkeypatch.context() as patch:
        patch.setattr(parts(app).read_models, "query", lambda *_: pytest.fail("A command asked a read model."))
        fork = await ada.fork(second)
        await ada.delete("main")
        await ada.wait((await ada.edit(second, "Other", stream_id=fork)).operation_id)
        assert said(model.requests[-1]) == [("user", "One"), ("assistant", "Yes."), ("user", "Other")]
        await ada.ask("Next", await ada.fork(first))
        assert said(model.requests[-1]) == [("user", "One"), ("assistant", "Yes."), ("user", "Next")]
    await assert_sound(app)


async def test_a_fork_that_an_erasure_overtakes_is_refused(make_app):
    app, other = await make_app(), await make_app(worker=False)
    ada = app.as_user("t", "ada")
    turn = await ada.ask("Hi", "main")

    async def erase_meanwhile(moment, fork):
        await other.as_user("t", "ada").delete("main")
        return []

    parts(app).hooks.on_fork.append(erase_meanwhile)
    with pytest.raises(NotFoundError, match="has been erased"):
        await ada.fork(turn.operation_id)
    assert await ada.conversations() == []
    await assert_sound(app)


async def test_listeners_hear_of_a_fork_and_an_erasure(make_app):
    app = await make_app()
    ada = app.as_user("t", "ada")
    turn, types = await ada.ask("Hi", "main"), heard(app)
    fork = await ada.fork(turn.operation_id)
    assert types == ["conversation_opened"]
    await ada.delete(fork)
    assert set(types[1:]) == {"tombstone", "erased"}


async def test_listeners_hear_only_of_the_work_that_an_import_brings(make_app, open_app, tmp_path):
    source, file = await open_app(tmp_path / "source.db"), io.BytesIO()
    await source.as_user("t", "ada").ask("Finished")
    idle = await open_app(tmp_path / "source.db", worker=False, name="elsewhere")
    await idle.as_user("t", "ada").start_chat_stream("Not begun")
    await idle.export(to=file)
    app = await make_app(worker=False)
    types = heard(app)
    assert (await app.import_(io.BytesIO(file.getvalue()))).unfinished_turns == 1
    assert types == ["turn_queued"]


def respell(app):
    """The same JSON, with every letter of a key or an id that a search of the bytes would look for escaped."""
    with sql_store(app).writing() as sql:
        for position, state in sql.rows("SELECT notification_id, state FROM {events}"):
            text = json.dumps(json.loads(state)).replace('"fork"', '"\\u0066ork"').replace('"at_', '"\\u0061t_')
            sql.execute("UPDATE {events} SET state = ? WHERE notification_id = ?", [text.encode(), position])


async def test_erasure_does_not_depend_on_how_json_is_spelt(make_app):
    app = await make_app(model=scripted(["Seen."]))
    ada = app.as_user("t", "ada")
    kept = await ada.ask("One", "main")
    await ada.ask("Two", "main", attachments=[Attachment(PNG)])
    fork = await ada.fork(kept.operation_id)
    respell(app)
    receipt = await ada.delete("main")
    assert (receipt.kept_turns, receipt.attachments) == (1, 1)
    assert [message.text for message in await ada.messages(fork)] == ["One", "Seen."]


def damage(app, aggregate_id):
    with sql_store(app).writing() as sql:
        topics = "'conversation_opened', 'user_message', 'internal:model_request'"
        sql.execute(
            f"UPDATE {{events}} SET state = ? WHERE originator_id = ? AND topic IN ({topics})", [b"[1,1,", aggregate_id]
        )


async def test_a_damaged_turn_is_erased_with_its_file_and_no_other(make_app):
    app = await make_app(model=scripted(["Seen."]))
    ada = app.as_user("t", "ada")
    await ada.ask("Keep", "other", attachments=[Attachment(PNG + b"other")])
    damage(app, (await ada.ask("Hi", "main", attachments=[Attachment(PNG)])).operation_id)
    receipt = await ada.delete("main")
    assert (receipt.turns, receipt.attachments, receipt.pending) == (1, 1, ())
    await assert_sound(app)


async def test_a_file_that_a_damaged_turn_may_share_is_kept_and_reported(make_app):
    app = await make_app(model=scripted(["Seen."]))
    ada = app.as_user("t", "ada")
    await ada.ask("Hi", "main", attachments=[Attachment(PNG)])
    damage(app, other := (await ada.ask("Too", "other", attachments=[Attachment(PNG)])).operation_id)
    receipt = await ada.delete("main")
    assert (receipt.turns, receipt.attachments) == (1, 0)
    assert any("files were kept" in line and other in line for line in receipt.pending)
    assert (await ada.delete("other")).attachments == 1


async def test_an_import_warns_of_what_its_erasure_had_to_keep(make_app, open_app, tmp_path):
    app, copy = await make_app(), await open_app(str(tmp_path / "copy.db"))
    ada, before, after = app.as_user("t", "ada"), tmp_path / "before.jsonl", tmp_path / "after.jsonl"
    await ada.ask("Hi", "main", attachments=[Attachment(PNG)])
    await app.export(to=before)
    await copy.import_(before)
    other = await copy.as_user("t", "ada").ask("Hi", "other")
    await copy.as_user("t", "ada").conversations()
    damage(copy, other.operation_id)
    await ada.delete("main")
    await app.export(to=after)
    with capture_logs() as logs:
        await copy.import_(after)
    [warning] = [line for line in logs if line["event"] == "erasure_pending"]
    assert "files were kept" in warning["reasons"][0]


async def test_a_damaged_fork_keeps_no_turn_and_the_receipt_says_so(make_app):
    app = await make_app()
    ada = app.as_user("t", "ada")
    turn = await ada.ask("Hi", "main")
    fork = await ada.fork(turn.operation_id)
    damage(app, damaged := (await ada.conversation(fork)).conversation_id)
    receipt = await ada.delete("main")
    assert (receipt.turns, receipt.kept_turns, receipt.pending) == (1, 0, ())
    assert [damaged in sentence and "fork" in sentence for sentence in receipt.damage] == [True]
    assert (await ada.delete(fork)).conversations == 1
    await assert_sound(app)


async def test_a_damaged_conversation_does_not_bar_the_erasure_of_a_later_one(make_app):
    app = await make_app()
    ada = app.as_user("t", "ada")
    for stream_id in "ab":
        await ada.ask("Hi", stream_id)
    for conversation in await ada.conversations():
        damage(app, conversation.conversation_id)
    last = await ada.ask("Hi", "c")
    await ada.conversations()
    receipts = [await ada.delete(stream_id) for stream_id in "cba"]
    assert [(it.conversations, it.turns, it.pending) for it in receipts] == [(1, 1, ())] * 3
    with pytest.raises(NotFoundError):
        await ada.wait(last.operation_id)
    await assert_sound(app)


async def test_an_id_in_a_tools_arguments_is_not_taken_for_an_attachment(make_app):
    def fetch(attachment_id: str) -> str:
        return "Fetched."

    named = []

    async def script(request):
        for key in named if request.messages[-1].role == "user" else ():
            yield ToolCall("fetch", {"attachment_id": key})
        yield "Seen."

    app, file = await make_app(model=ScriptedModel(script), tools=[fetch]), io.BytesIO()
    ada, bob = app.as_user("t", "ada"), app.as_user("other", "bob")
    own, foreign = await ada.ask("Mine", "keep"), await bob.ask("Secret", attachments=[Attachment(PNG)])
    [picture] = (await bob.operation(foreign.operation_id)).attachments
    named += [own.operation_id, foreign.operation_id, picture.attachment_id]
    junk = await ada.ask("Fetch", "junk")
    await app.export("junk", to=file)
    exported = {json.loads(line).get("aggregate") for line in file.getvalue().splitlines()}
    assert junk.operation_id in exported and exported.isdisjoint(named)
    receipt = await ada.delete("junk")
    assert (receipt.turns, receipt.attachments) == (1, 0)
