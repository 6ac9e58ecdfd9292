"""Files in the message box."""

import base64

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests, message_box
from tests.support.message_box import chips_of, held_back, lose_the_answer
from tests.support.turns import assert_sound, scripted

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
KINDS = {
    "no extension": (PNG, "image/png"),
    "a photo.png": (b"\xff\xd8\xff\xe1", "image/jpeg"),
    "OLD.GIF": (b"GIF87a", "image/gif"),
    "圖, <b>.webp": (b"RIFF\n\0\0\0WEBP", "image/webp"),
    "saved.pdf": (b"\xef\xbb\xbf\r\n%PDF-1.7", "application/pdf"),
}
_TRANSFER = """([type, name, bytes, texts]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name));
    for (const [kind, text] of Object.entries(texts)) data.setData(kind, text);
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    const event = type === "paste" ? new ClipboardEvent(type, options) : new DragEvent(type, options);
    document.querySelector(type === "paste" ? "#message" : ".transcript").dispatchEvent(event);
    return event.defaultPrevented;
}"""


async def choose(page, files):
    async with page.expect_file_chooser() as opened:
        await button(page, "Attach").click()
    payloads = [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()]
    await (await opened.value).set_files(payloads)


async def transfer(page, how, name, data, texts=None):
    """Paste or drop a file, and say whether the page took it."""
    return await page.evaluate(_TRANSFER, [how, name, list(data), texts or {}])


async def test_files_are_chosen_pasted_dropped_and_removed(make_service, browse):
    model = scripted(["Seen."])
    service = await make_service(model=model)
    page = await browse(service)
    await choose(page, {name: data for name, (data, _) in KINDS.items()})
    assert await transfer(page, "paste", "pasted.png", PNG)
    assert not await transfer(page, "paste", "cells.png", PNG, {"text/plain": "1\t2", "text/html": "<table>"})
    assert await transfer(page, "drop", "dropped.png", PNG)
    await expect(chips_of(page)).to_have_text([*KINDS, "pasted.png", "dropped.png"])
    await button(page, "Remove pasted.png").click()
    await page.keyboard.press("Enter")

    await expect(page.locator(".markdown")).to_have_text("Seen.")
    await expect(chips_of(page)).to_have_count(0)
    parts = [part for part in model.requests[-1].messages[-1].parts if hasattr(part, "media_type")]
    got = {part.name: (base64.b64decode(part.data), part.media_type) for part in parts}
    assert got == {**KINDS, "dropped.png": (PNG, "image/png")}

    await page.reload()
    await expect(page.locator(".question .chip")).to_contain_text([*KINDS, "dropped.png"])
    async with page.expect_download() as started:
        await button(page, "↓ dropped.png").click()
    assert (await (await started.value).path()).read_bytes() == PNG
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_wrong_file_is_refused_at_once_and_a_reload_asks_for_the_others_again(quick_service, browse):
    limits = {"max_attachments": 3, "max_attachment_bytes": 40_960, "max_body_bytes": 100_000}
    service = await quick_service(model=scripted(["Seen."]), **limits)
    page = await browse(service)
    box, problem, large = message_box(page), page.locator(".composer [role=alert]"), PNG.ljust(40_960)
    await box.fill("Look")
    async with held_back(page, "**/message-limits"):
        await transfer(page, "paste", "hasty.png", large + b" ")
        await box.press("Enter")
    await expect(box).to_have_value("Look")
    await expect(problem).to_contain_text("hasty.png was not attached")
    await expect(chips_of(page)).to_have_count(0)

    wrong = {"notes.png": b"Only text", "empty.pdf": b"", "huge.png": large + b" "}
    await choose(page, {**wrong, "one.png": large, "second.png": large, "two.png": PNG, "3.png": PNG, "4.png": PNG})
    await expect(problem).to_have_text(
        "notes.png was not attached: it is not a PNG, JPEG, GIF, WebP or PDF file. "
        "empty.pdf was not attached: it is empty. "
        "huge.png was not attached: it has 40.1 KiB, and the limit is 40 KiB. "
        "second.png was not attached: together, a message's files may have about 71.8 KiB. "
        "4.png was not attached: a message takes at most 3 files."
    )
    await expect(chips_of(page)).to_have_text(["one.png", "two.png", "3.png"])

    await page.route("**/api/v1/chat", lose_the_answer, times=1)
    await box.press("Enter")
    await expect(problem).to_contain_text("can't be reached")
    await page.reload()
    await expect(page.locator(".composer .warning")).to_contain_text("A reload does not keep files")
    await expect(button(page, "Send")).to_be_disabled()
    await box.press("Enter")
    await expect(box).to_have_value("Look")
    await choose(page, {"two.png": PNG, "3.png": PNG, "one.png": large})
    await button(page, "Send").click()
    await expect(page.locator(".markdown")).to_have_text("Seen.")
    (turn,) = await service.app.log()
    assert [file.name for file in turn.attachments] == ["one.png", "two.png", "3.png"]
    forgive_failed_requests(page)
    await assert_sound(service.app)
