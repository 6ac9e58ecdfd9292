"""An attachment is decoded off the event loop, and in slices, since one call keeps the interpreter's lock."""

import base64
import random
import threading

import pytest

FILE = b"GIF89a" + random.Random(0).randbytes(1_000_001)
DATA = base64.urlsafe_b64encode(FILE).decode()
SOURCE = {"type": "data", "value": DATA, "mimeType": "image/gif"}


@pytest.mark.parametrize("protocol", ["chat", "edit", "ag-ui", "ai-sdk"])
async def test_no_route_decodes_a_file_on_the_event_loop(quick_service, monkeypatch, protocol):
    service = await quick_service()
    api, client = service.api, service.app.as_user("t1", "u1")
    first = await client.ask("Hello", "chat")
    own = {"message": "Look.", "streamId": "chat", "attachments": [{"data": DATA}]}
    user = {"id": "m", "role": "user"}
    path, body = {
        "chat": ("/chat", own),
        "edit": (f"/operations/{first.operation_id}/edit", own),
        "ag-ui": (
            "/ag-ui",
            {
                "threadId": "chat",
                "runId": "r",
                "messages": [{**user, "content": [{"type": "image", "source": SOURCE}]}],
            },
        ),
        "ai-sdk": ("/ai-sdk", {"id": "chat", "message": {**user, "parts": [{"type": "file", "url": DATA}]}}),
    }[protocol]
    decode, calls = base64.b64decode, []

    def watched(text, **more):
        calls.append((len(text), threading.current_thread() is threading.main_thread()))
        return decode(text, **more)

    with monkeypatch.context() as patch:
        patch.setattr("turnlog.adapters.http.wire.base64", type("Watched", (), {"b64decode": watched}))
        assert (await api.post(path, json=body)).is_success
    assert calls and all(size < len(DATA) / 4 and not on_loop for size, on_loop in calls)
    [[file]] = [message.attachments for message in await client.messages("chat") if message.attachments]
    assert (await api.get(f"/attachments/{file.attachment_id}")).content == FILE
