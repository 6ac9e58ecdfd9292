"""Turns any vendor's failure into one clear line, and says whether trying again can help."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from turnlog.domain.errors import (
    ContextOverflowError,
    FileKind,
    FilesRefusedError,
    FilesSuspectedError,
    ModelError,
    RequestRejectedError,
    RequestTooLargeError,
    UnknownModelError,
)

READ_CHARACTERS = 5_000
"""How much of an error's text is searched."""

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input|request|conversation)( is)? too (long|large)"
    r"|too many (input )?tokens|maximum (prompt|input|model) length|max_model_len"
    r"|input (token count|length|tokens).{0,60}exceed"
    r"|exceed\w* (the )?(model'?s? )?(maximum |max )?(input )?token limit"
    r"|reduce the length of the (messages|prompt)|`inputs`.{0,40}must (be <=|have less)|range of input length"
    r"|prompt (exceeds|length).{0,40}(max|limit)|too large for model|string_above_max_length",
    re.IGNORECASE,
)
_OVER_RATE_ALONE = re.compile(r"request too large.{0,300}(tokens per|TP[MD]\b|must be reduced)", re.IGNORECASE)
_COUNTS_OUTPUT = re.compile(
    r"output tokens|\bcompletion\b|max_(new_|output_|completion_)?tokens|tokens per", re.IGNORECASE
)
_TOO_MANY_BYTES = re.compile(
    r"request_too_large|(payload|body|entity)( size)?( is)? (too large|exceed)|too many total \w+ bytes", re.IGNORECASE
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|model_decommissioned|model_not_available|DeploymentNotFound|not_found_error.{0,20} model: "
    r"|\bmodels?([ /]\S+)? ((is |was )?not found|(does )?not exist|is no longer available|has been (retired|decomm))"
    r"|is not a valid model id|no endpoints found for |(invalid|unknown) model(:| name| id)"
    r"|model identifier is invalid",
    re.IGNORECASE,
)
_POLICY_CODE = re.compile(r"_policy(_violation)?\b")
_FILTER_CODE = re.compile(r"\b(content_filter|moderation_blocked)\b")
_FLAGGED = re.compile(r"(input|prompt) was flagged", re.IGNORECASE)
_NAMES_A_POLICY = re.compile(r"(content|usage)[ _]?(management )?polic|content filter|safety system", re.IGNORECASE)
# Some servers say this with a 404 or a 500.
_TAKES_NO_FILE = re.compile(
    r"support\w* (image|file|pdf) input|(image|file|pdf) input is not supported|required for image input"
    r"|failed to (load|decode|process) (the )?image|cannot identify image",
    re.IGNORECASE,
)
_FILE_WORDS: dict[FileKind, re.Pattern[str]] = {
    "pdf": re.compile(r"pdf|\bdocuments?\b|[`'\"]file[`'\"]|type: file|input_file|file_data", re.IGNORECASE),
    "image": re.compile(r"image|\bvision", re.IGNORECASE),
    "file": re.compile(r"multi-?modal|\bfiles?\b|\bmedia\b|mime.?type|content\W* must be a string", re.IGNORECASE),
}
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3_600, "hour": 3_600}
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|sec|min|hour|[smh])(?:second|ond|ute)?s?(?![a-z])")
_ASKED_DELAY = re.compile(rf"(?:retry|try again) (?:in|after) ((?:{_SPAN.pattern} ?)+)")
_OUT_OF_FUNDS = re.compile(
    r"insufficient_quota|spend_limit|billing_|credit balance|insufficient balance", re.IGNORECASE
)
_KEY_LIKE = re.compile(r"\b(sk-|gsk_|xai-|AIza)[\w*.-]{6,}|(?<=key provided: )\S+(?<!\.)|(?<=Bearer )\S{8,}")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "data_residency_mismatch": 403,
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
_DEEPEST_BODY = 32


@dataclass
class ProviderFault(Exception):
    """What a provider said went wrong, in its reply or inside its stream."""

    body: Any
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    own_words: str | None = None
    """`detail` without what it quotes of the request, once that is known."""

    def __post_init__(self) -> None:
        self.body = _pruned(self.body, _DEEPEST_BODY)

    @property
    def error(self) -> Mapping[str, Any]:
        body = self.body[0] if isinstance(self.body, list) and self.body else self.body
        if isinstance(body, Mapping) and body.get("error"):
            body = body["error"]
        return body if isinstance(body, Mapping) else {"message": body}

    @property
    def detail(self) -> str:
        error = self.error
        said = [_without_input(error.get("message") or error.get("detail")), _nested(error, "metadata", "raw")]
        text = ": ".join(str(part) for part in said if part)
        if text.lstrip().startswith("<"):  # A proxy's HTML page.
            text = re.sub(r"<[^<>]*>", " ", text[:READ_CHARACTERS])
        return text

    @property
    def wording(self) -> str:
        """The text by which to judge the failure. `detail` is only for showing."""
        return self.detail[:READ_CHARACTERS] if self.own_words is None else self.own_words

    @property
    def codes(self) -> str:
        error = self.error
        return f"{error.get('type')} {error.get('code')} {_nested(error, 'details', 'error_code')}"

    @property
    def is_policy_block(self) -> bool:
        """The provider's usage policy stopped the request. Sent again it might pass, so it never is."""
        return bool(_POLICY_CODE.search(self.codes))

    @property
    def has_filter_code(self) -> bool:
        return self.is_policy_block or bool(_FILTER_CODE.search(self.codes))

    @property
    def is_moderated(self) -> bool:
        """A policy or a filter stopped the request. The reason that it gives is about the content, not the form."""
        if self.has_filter_code or _FLAGGED.search(self.wording):
            return True
        return self.effective_status in (400, 422) and bool(_NAMES_A_POLICY.search(self.wording))

    @property
    def is_busy(self) -> bool:
        return self.effective_status in (408, 429, 502, 503, 504, 529)

    @property
    def effective_status(self) -> int:
        """The HTTP status. For an error inside a 200 stream it is worked out from the error's body."""
        if self.status is not None and self.status >= 300:
            return self.status
        named = [str(self.error.get(key)) for key in ("status_code", "code", "type")]
        numbers = (int(name) if re.fullmatch(r"[45]\d\d", name) else _STATUS_OF_TYPE.get(name) for name in named)
        blames_request = self.is_policy_block or "image" in self.codes or _UNKNOWN_MODEL.search(self.codes)
        return next((number for number in numbers if number), 400 if blames_request else 500)


def model_error(model: str, fault: ProviderFault, secrets: Sequence[str] = ()) -> ModelError:
    status, said = fault.effective_status, f"{fault.codes} {fault.wording}"
    in_stream = fault.status is None or fault.status < 300
    detail = one_line(fault.detail, secrets)

    def line(trouble: str) -> str:
        where = "inside the stream" if in_stream else f"HTTP {status}"
        return f"{model}: {trouble} ({where})" + (f": {detail}" if detail else ".")

    def overflow(trouble: str) -> ModelError:
        return ContextOverflowError(line(trouble), counts_output=bool(_COUNTS_OUTPUT.search(said)))

    def retried_if(transient: bool, error: ModelError) -> ModelError:
        delay = _retry_after(fault.headers)
        error.retryable = {"true": True, "false": False}.get(fault.headers.get("x-should-retry", ""), transient)
        error.retry_after = _delay_in_body(fault) if delay is None else delay
        return error

    def retried_if_busy(error: ModelError) -> ModelError:
        """What follows this error costs history or files, so a busy server gets the usual retries first."""
        return retried_if(True, error) if fault.is_busy or _retry_after(fault.headers) is not None else error

    rejected, transient = line("the provider rejected the request"), status in (408, 409, 429) or status >= 500
    if fault.is_moderated:
        return RequestRejectedError(rejected)
    if _OUT_OF_FUNDS.search(said):
        return ModelError(line("the account is out of credit or past its spending limit"))
    if status < 500 and status not in (401, 429) and _UNKNOWN_MODEL.search(said):
        return UnknownModelError(line("the provider has no such model, so check the model's name"))
    if _OVER_RATE_ALONE.search(said):
        return overflow("the request alone is too long for the account's rate limit")
    if status not in (401, 403, 404, 429):
        if (status == 413 or _TOO_MANY_BYTES.search(said)) and not re.search("token|context", said, re.IGNORECASE):
            return retried_if_busy(RequestTooLargeError(line("the request is larger than the server takes")))
        if status == 413 or _OVERFLOW.search(said):
            return retried_if_busy(overflow("the prompt is too long for the model's context window"))
    if "tool_use_failed" in fault.codes:
        return ModelError(line("the model wrote a tool call that the provider refused"), retryable=True)
    failed = line(_TROUBLE_OF_STATUS.get(status, "the provider failed"))
    if status in (400, 415, 422) or _TAKES_NO_FILE.search(said):
        kind = next((kind for kind, words in _FILE_WORDS.items() if words.search(said)), None)
        if kind is None:
            return RequestRejectedError(rejected)
        refused = retried_if_busy(FilesRefusedError(rejected, kind))
        return retried_if(True, FilesSuspectedError(failed, kind)) if transient and refused.retryable else refused
    return retried_if(transient, ModelError(failed))


def one_line(text: str, secrets: Sequence[str] = ()) -> str:
    """Make a provider's message safe to show: short, printable and without keys."""
    for secret in secrets:
        # A very short key is a placeholder, and hiding it would only spoil ordinary words.
        if len(secret) >= 6:
            text = text.replace(secret, "[key]")
    text = _KEY_LIKE.sub("[key]", text[: _LONGEST_DETAIL * 4])
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}..."


def _pruned(value: Any, depth: int) -> Any:
    """Python can parse JSON that nests too deep for it to walk or print."""
    if isinstance(value, list):
        return [_pruned(item, depth - 1) for item in value] if depth else "..."
    if isinstance(value, Mapping):
        return {key: _pruned(item, depth - 1) for key, item in value.items()} if depth else "..."
    return value


def _without_input(value: Any) -> Any:
    """Pydantic's errors repeat the part of the request that they are about, which may be all of it."""
    if isinstance(value, list):
        return [_without_input(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _without_input(item) for key, item in value.items() if key != "input" or "loc" not in value}
    return value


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


def _delay_in_body(fault: ProviderFault) -> float | None:
    """Gemini sends no header. Its `RetryInfo` is rounded down, and its message is not, so the longer one is taken."""
    details = fault.error.get("details")
    infos = [info for info in details if isinstance(info, Mapping)] if isinstance(details, list) else []
    asked = [str(info.get("retryDelay")) for info in infos]
    asked += [found[1] for found in _ASKED_DELAY.finditer(fault.wording.lower())]
    delays = (sum(float(number) * _SECONDS_IN[unit] for number, unit in _SPAN.findall(text)) for text in asked)
    return max(delays, default=0) or None
