"""Turns any vendor's failure into one clear line, and says whether trying again can help."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from turnlog.domain.errors import ContextOverflowError, ModelError, RequestRejectedError

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input|request|conversation)( is)? too (long|large)"
    r"|request_too_large|too many (input )?tokens|maximum (prompt|input|model) length|max_model_len"
    r"|input (token count|length|tokens).{0,60}exceed"
    r"|exceed\w* (the )?(model'?s? )?(maximum |max )?(input )?token limit"
    r"|reduce the length of the (messages|prompt)|`inputs`.{0,40}must (be <=|have less)|range of input length"
    r"|prompt (exceeds|length).{0,40}(max|limit)|too large for model|string_above_max_length",
    re.IGNORECASE,
)
_OUT_OF_FUNDS = re.compile(
    r"insufficient_quota|spend_limit|billing_|credit balance|insufficient balance", re.IGNORECASE
)
_KEY_LIKE = re.compile(r"\b(sk-|gsk_|xai-|AIza)[\w*.-]{6,}|(?<=key provided: )\S+(?<!\.)|(?<=Bearer )\S{8,}")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_image": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_TROUBLE_OF_STATUS = {
    401: "authentication failed, so check the API key",
    402: "the account is out of credit",
    403: "this API key has no permission",
    404: "not found, so check the model's name and the base URL",
    408: "the request timed out",
    429: "rate limit reached",
    529: "the provider is overloaded",
}
_LONGEST_DETAIL = 600


@dataclass
class ProviderFault(Exception):
    """What a provider said went wrong, in its reply or inside its stream."""

    body: Any
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def error(self) -> Mapping[str, Any]:
        body = self.body[0] if isinstance(self.body, list) and self.body else self.body
        if isinstance(body, Mapping) and body.get("error"):
            body = body["error"]
        return body if isinstance(body, Mapping) else {"message": body}

    @property
    def detail(self) -> str:
        error = self.error
        said = [error.get("message") or error.get("detail"), _nested(error, "metadata", "raw")]
        text = ": ".join(str(part) for part in said if part)
        if text.lstrip().startswith("<"):  # A proxy's HTML page.
            text = re.sub(r"<[^<>]*>", " ", text[:5000])
        return text

    @property
    def codes(self) -> str:
        error = self.error
        return f"{error.get('type')} {error.get('code')} {_nested(error, 'details', 'error_code')}"

    @property
    def effective_status(self) -> int:
        """The HTTP status. For an error inside a 200 stream it is worked out from the error's body."""
        if self.status is not None and self.status >= 300:
            return self.status
        named = [str(self.error.get(key)) for key in ("status_code", "code", "type")]
        numbers = (int(name) if re.fullmatch(r"[45]\d\d", name) else _STATUS_OF_TYPE.get(name) for name in named)
        return next((number for number in numbers if number), 500)


def model_error(model: str, fault: ProviderFault, secrets: Sequence[str] = ()) -> ModelError:
    status, said = fault.effective_status, f"{fault.codes} {fault.detail[:5000]}"
    in_stream = fault.status is None or fault.status < 300
    detail = one_line(fault.detail, secrets)

    def line(trouble: str) -> str:
        where = "inside the stream" if in_stream else f"HTTP {status}"
        return f"{model}: {trouble} ({where})" + (f": {detail}" if detail else ".")

    if _OUT_OF_FUNDS.search(said):
        return ModelError(line("the account is out of credit or past its spending limit"))
    if status == 413 or (status not in (401, 403, 404, 429) and _OVERFLOW.search(said)):
        return ContextOverflowError(line("the prompt is too long for the model's context window"))
    if "tool_use_failed" in fault.codes:
        return ModelError(line("the model wrote a tool call that the provider refused"), retryable=True)
    if status in (400, 422):
        return RequestRejectedError(line("the provider rejected the request"))
    transient = status in (408, 409, 429) or status >= 500
    return ModelError(
        line(_TROUBLE_OF_STATUS.get(status, "the provider failed")),
        retryable={"true": True, "false": False}.get(fault.headers.get("x-should-retry", ""), transient),
        retry_after=_retry_after(fault.headers),
    )


def one_line(text: str, secrets: Sequence[str] = ()) -> str:
    """Make a provider's message safe to show: short, printable and without keys."""
    for secret in secrets:
        # A very short key is a placeholder, and hiding it would only spoil ordinary words.
        if len(secret) >= 6:
            text = text.replace(secret, "[key]")
    text = _KEY_LIKE.sub("[key]", text[: _LONGEST_DETAIL * 4])
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}..."


def _nested(error: Mapping[str, Any], outer: str, inner: str) -> Any:
    value = error.get(outer)
    return value.get(inner) if isinstance(value, Mapping) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * scale
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        return max((parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds(), 0)
    except (TypeError, ValueError):
        return None
