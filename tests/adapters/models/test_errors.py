from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from turnlog.adapters.models.errors import ProviderFault, model_error


def error_of(status, message, headers=None, **fields):
    return model_error("m", ProviderFault({"error": {"message": message, **fields}}, status, headers or {}))


@pytest.mark.parametrize(
    "wording",
    [
        "prompt is too long: 300000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit",
        "This model's maximum context length is 8192 tokens.",
        "the request exceeds the available context size, try increasing it",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum",
        "Please reduce the length of the messages or completion.",
        "Input is too long for requested model.",
        "Your request exceeded model token limit: 8192",
        "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
    ],
)
def test_overflow_is_recognised_in_many_wordings(wording):
    assert {error_of(status, wording).code for status in (400, 422, 500, None)} == {"context_overflow"}


@pytest.mark.parametrize(
    ("status", "fields", "code", "retryable"),
    [
        (400, {}, "request_rejected", False),
        (401, {}, "model_error", False),
        (404, {}, "model_error", False),
        (413, {}, "context_overflow", False),
        (429, {"message": "Too many tokens a minute for this context length"}, "model_error", True),
        (429, {"code": "insufficient_quota"}, "model_error", False),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "model_error", False),
        (400, {"message": "Your credit balance is too low"}, "model_error", False),
        (529, {}, "model_error", True),
        (200, {"type": "overloaded_error"}, "model_error", True),
        (200, {"type": "invalid_request_error"}, "request_rejected", False),
        (None, {"code": 400}, "request_rejected", False),
        (None, {"code": "tool_use_failed", "status_code": 400}, "model_error", True),
    ],
)
def test_only_passing_trouble_is_worth_retrying(status, fields, code, retryable):
    error = error_of(status, **{"message": "No."} | fields)
    assert (error.code, error.retryable) == (code, retryable)


def test_the_providers_advice_on_retrying_is_passed_on():
    soon = format_datetime(datetime.now(UTC) + timedelta(hours=1))
    assert error_of(429, "", {"retry-after-ms": "250", "retry-after": "1"}).retry_after == 0.25
    assert 3000 < error_of(429, "", {"retry-after": soon}).retry_after <= 3600
    assert error_of(429, "", {"retry-after": "nan"}).retry_after is None
    assert not error_of(500, "", {"x-should-retry": "false"}).retryable


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Bad key hunter2-key"},
        [{"error": {"message": "Bad key\n\x1b[2J sk-proj-hunter2****abcd"}}],
        {"detail": "Bad key provided: hunter2"},
        "<html><h1>Bad key</h1>" + "filler " * 5000,
    ],
)
def test_any_body_becomes_one_short_line_without_a_key(body):
    line = str(model_error("m", ProviderFault(body, 401), ["hunter2-key"]))
    assert "Bad key" in line and "hunter2" not in line and line.isprintable() and len(line) < 800


@pytest.mark.parametrize("field", ["message", "type", "code"])
def test_a_body_that_nests_without_end_keeps_its_other_words(field):
    deep = []
    for _ in range(5_000):
        deep = [deep]
    fault = ProviderFault({"error": {"message": "Busy", field: ["Busy", deep]}}, 529)
    assert "Busy" in fault.detail
    assert "Busy" in fault.codes or field == "message"
