import asyncio
import base64

from tests.support.turns import assert_sound, scripted
from turnlog import Attachment
from turnlog.commands import send_message as submit

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def test_a_file_that_is_erased_while_it_is_sent_again_is_stored_anew(make_app, monkeypatch):
    model = scripted(["Seen."])
    app, other = await make_app(model=model), await make_app(worker=False)
    client, loop = app.as_user("t", "u"), asyncio.get_running_loop()
    await client.ask("First", "old", attachments=[Attachment(PNG)])
    stage, receipts = submit.stage_attachments, []

    def stage_and_be_overtaken(*arguments):
        staged = stage(*arguments)
        if not receipts:
            receipts.append(asyncio.run_coroutine_threadsafe(other.as_user("t", "u").delete("old"), loop).result(60))
        return staged

    monkeypatch.setattr(submit, "stage_attachments", stage_and_be_overtaken)
    outcome = await client.ask("Again", "new", attachments=[Attachment(PNG)])
    assert (outcome.status, receipts[0].attachments) == ("completed", 1)
    [message] = model.requests[1].messages
    assert [base64.b64decode(part.data) for part in message.parts if part.type == "attachment"] == [PNG]
    await assert_sound(app)
