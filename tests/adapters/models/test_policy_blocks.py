"""Which failures are a content policy's, so that no other model is tried."""

import pytest

from tests.support.strict_provider import Fail, HttpError
from tests.support.strict_provider.attempts import attempt
from turnlog.adapters.models.errors import ProviderFault, model_error
from turnlog.commands.ports.model import is_policy_block
from turnlog.domain.content import text_message
from turnlog.domain.errors import ModelError

ANTHROPIC = "Output blocked by content filtering policy"
GEMINI = "request blocked by Gemini API: PROHIBITED_CONTENT"
FLAGGED = 'm requires moderation on OpenAI. Your input was flagged for "violence".'


async def raised_by(model, *messages):
    with pytest.raises(ModelError) as raised:
        await attempt(model, *messages)
    return raised.value


@pytest.mark.parametrize(
    ("status", "code", "message", "is_block"),
    [
        (400, "invalid_prompt", "Invalid prompt: we've limited access to this content for safety reasons.", True),
        (400, "content_policy_violation", "No.", True),
        (400, "content_filter", "The response was filtered.", True),
        (400, None, ANTHROPIC, True),
        (400, "prompt_blocked", "No.", True),
        (500, None, GEMINI, True),
        (403, 403, FLAGGED, True),
        (403, None, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO", True),
        (400, "invalid_request_error", "Content Exists Risk", True),
        (400, "data_inspection_failed", "Input data may contain inappropriate content.", True),
        (400, "invalid_prompt", "prompt is too long (2013)", False),
        (400, "invalid_prompt", "Invalid Responses API request", False),
        (400, None, "messages: Field required", False),
        (400, None, "safety_settings[0]: element predicate failed", False),
        (403, None, "This key may not use that model.", False),
        (404, None, "No endpoints found matching your data policy", False),
        (529, None, "Overloaded", False),
    ],
)
async def test_a_block_is_known_and_keeps_its_class_and_words(provider, connect, wire, status, code, message, is_block):
    body, model = {"error": {"message": message, "code": code}}, connect(wire)
    provider.queue(HttpError(status, body))
    error, unmarked = await raised_by(model), model_error(model.id, ProviderFault(body, status))
    assert is_policy_block(error) == is_block
    assert (type(error), error.code, str(error)) == (type(unmarked), unmarked.code, str(unmarked))
    assert error.retryable == (unmarked.retryable and not is_block)


@pytest.mark.parametrize(
    ("failure", "is_block"),
    [
        (Fail("invalid_request_error", ANTHROPIC), True),
        (Fail("api_error", ANTHROPIC), True),
        (Fail("invalid_prompt", "No."), True),
        (Fail("content_filter", "No."), True),
        (Fail("403", FLAGGED), True),
        (Fail("api_error", GEMINI), True),
        (Fail(), False),
    ],
)
async def test_a_block_in_mid_stream_is_known(provider, connect, wire, failure, is_block):
    provider.queue(["Well,", failure])
    error = await raised_by(connect(wire))
    assert (is_policy_block(error), error.retryable) == (is_block, not is_block)


async def test_a_users_words_in_an_error_are_no_block(provider, connect, wire):
    provider.queue(HttpError(500, f"Bad input: {GEMINI!r}"))
    assert not is_policy_block(await raised_by(connect(wire), text_message("user", GEMINI)))
