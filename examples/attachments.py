"""Images and PDFs with a message. Run it: python examples/attachments.py [FILE...]"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

from turnlog import Attachment, Turnlog
from turnlog.testing import ScriptedModel

RECEIPT = Attachment(b"%PDF-1.4\n% Order 17: one teapot, 24.00\n%%EOF\n", name="receipt.pdf")


async def script(request: Any) -> AsyncIterator[str]:
    """Stands in for a model, so that this runs with no key."""
    files = [part for part in request.messages[-1].parts if part.type == "attachment"]
    yield "I got " + ", ".join(f"{file.name} ({file.media_type}, {file.size} bytes)" for file in files)


async def main() -> None:
    files = [Attachment.from_path(path) for path in sys.argv[1:]] or [RECEIPT]
    async with Turnlog(":memory:", model=ScriptedModel(script)) as app:
        client = app.as_user(tenant_id="shop", user_id="u1")
        for stream_id in ("first", "second"):
            outcome = await client.ask("What did I pay?", stream_id, attachments=files)
            print(outcome.text)
            question, _ = await client.messages(stream_id)
            print("  stored once, as", *(part.attachment_id for part in question.attachments))


if __name__ == "__main__":
    asyncio.run(main())
