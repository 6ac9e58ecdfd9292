"""A card number, and a guard that takes it out."""

import re

CARD = "4111 1111 1111 1111"
_NUMBER = re.compile(r"\d(?:[ .\n-]*\d){12,18}")


def redact(ctx, text):
    return _NUMBER.sub("[card]", text)


async def redact_async(ctx, text):
    return redact(ctx, text)


GUARDS = {"on_input": redact, "on_tool_result": redact, "on_output": redact_async}


def leaks(stored):
    text = stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored)
    return re.findall(r"4111 1|1 1111|1111 1", text)
