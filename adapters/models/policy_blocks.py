"""Tells the errors that come from a provider's content policy, whatever class they were given."""

import re

from turnlog.adapters.models.errors import ProviderFault
from turnlog.domain.errors import ModelError, RequestRejectedError

_CODE = re.compile(r"\b(data_inspection_failed|prompt_blocked)\b")
_WORDS = re.compile(
    r"blocked by content filtering policy|content exists risk|content violates usage guidelines"
    r"|\bblocked\b.{0,60}\b(prohibited_content|safety|blocklist|spii|recitation)\b|\bprohibited_content\b",
    re.IGNORECASE,
)
_MALFORMED = re.compile(r"invalid_(value|type|union)|invalid responses api request", re.IGNORECASE)


def comes_from_policy(fault: ProviderFault, error: ModelError) -> bool:
    if fault.is_moderated or _CODE.search(fault.codes) or _WORDS.search(fault.wording):
        return True
    # Gateways give this code to a request that is too long or malformed, too.
    is_unexplained = type(error) is RequestRejectedError and not _MALFORMED.search(fault.wording)
    return is_unexplained and "invalid_prompt" in fault.codes
