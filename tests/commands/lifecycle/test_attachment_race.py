import base64

from tests.support.inside import parts
from tests.support.turns import assert_sound, scripted
from turnlog import Attachment

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def test_a_file_that_is_erased_while_it_is_sent_again_is_stored_anew(make_app, monkeypatch):
    model = scripted(["Seen."])
    app, other = await make_app(model=model), await make_app(worker=False)
    client = app.as_user("t", "u")
    await client.ask("First", "old", attachments=[Attachment(PNG)])
    attachments = parts(app).attachments
    stage, receipts = attachments.stage, []

    async def stage_and_be_overtaken(*arguments):
        staged = await stage(*arguments)
        if not receipts:
            receipts.append(await other.as_user("t", "u").delete("old"))
        return staged

    monkeypatch.setattr(attachments, "stage", stage_and_be_overtaken)
    outcome = await client.ask("Again", "new", attachments=[Attachment(PNG)])
    assert (outcome.status, receipts[0].attachments) == ("completed", 1)
    [message] = model.requests[1].messages
    assert [base64.b64decode(part.data) for part in message.parts if part.type == "attachment"] == [PNG]
    await assert_sound(app)
