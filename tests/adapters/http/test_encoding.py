"""Frames, the encoder, the rate limit and the choice of models, without a server."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.adapters.http.allowed_models import allowed_options
from turnlog.adapters.http.errors import ModelNotAllowedError, RateLimitedError
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.protocol import ProtocolEncoder
from turnlog.adapters.http.rate_limit import RateLimit
from turnlog.domain.errors import InvalidInputError
from turnlog.events import AttemptSupersededEvent, ExtensionEvent, MessageEndEvent, ThinkingDeltaEvent, UsageEvent


@given(st.text(st.characters() | st.sampled_from("\n\r\x85\u2028\u2029\x0b")))
def test_any_text_is_one_line_of_data(text):
    lines = frame({"delta": text}, event="e", id=3).decode().splitlines()
    assert (lines[:2], lines[3:]) == (["id: 3", "event: e"], [""])
    assert json.loads(lines[2].removeprefix("data: ")) == json.loads(json.dumps({"delta": text}))


def test_a_number_that_json_lacks_goes_as_null():
    assert frame({"a": [float("nan"), float("inf"), 1]}) == b'data: {"a":[null,null,1]}\n\n'


@pytest.mark.parametrize(("name", "payload"), [("message_end", {}), ("a\nevent: b", {}), ("", {}), ("plain", [1])])
def test_an_extension_cannot_end_a_turn_or_break_a_frame(name, payload):
    event = ExtensionEvent(name=name, payload=payload)
    assert ProtocolEncoder().encode(event) == [("extension", {"name": name, "payload": payload})]


def test_superseded_reasoning_is_left_out_and_an_unknown_price_is_not_zero():
    encoder = ProtocolEncoder()
    earlier = ThinkingDeltaEvent(text="no"), UsageEvent(), AttemptSupersededEvent(attempt=1)
    for event in (*earlier, ThinkingDeltaEvent(text="yes"), UsageEvent(cost_usd="1")):
        encoder.encode(event)
    reasoning, (_, end) = encoder.encode(MessageEndEvent())
    assert reasoning == ("reasoning", {"reasoning": "yes"})
    assert end["llmCallCount"] == 2 and "estimatedCostUsd" not in end


def test_the_encoder_and_the_application_load_without_the_server_packages():
    code = """
import sys
sys.modules.update(fastapi=None, starlette=None, uvicorn=None, jwt=None)
import turnlog.adapters.http.protocol, turnlog
try:
    turnlog.Turnlog().router()
except turnlog.MissingExtraError as error:
    print(error)"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.stdout.endswith("pip install fastapi pyjwt\n"), done.stderr


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 40), st.booleans()), max_size=60))
def test_the_rate_limit_counts_each_users_accepted_turns_of_the_last_minute(requests):
    now, accepted = 0, []
    limit = RateLimit(2, "turns a minute", lambda: now)
    for user, pause, valid in requests:
        now += pause
        recent = [when for who, when in accepted if who == user and when > now - 60]
        try:
            with limit.admitting(user):
                assert len(recent) < 2
                if not valid:
                    raise InvalidInputError
                accepted.append((user, now))
        except RateLimitedError as error:
            assert (len(recent), error.seconds) == (2, recent[0] + 60 - now)
        except InvalidInputError:
            pass


@pytest.mark.parametrize(
    ("provider", "model", "chosen"),
    [
        ("anthropic", None, "anthropic/small"),
        (None, "anthropic", "anthropic/small"),
        ("anthropic", "small", "anthropic/small"),
        (None, "small", "anthropic/small"),
        ("openai", "openai/gpt-4.1-mini", "openai/gpt-4.1-mini"),
        ("ollama", None, "ollama"),
        ("openai", None, None),
        (None, "openai/gpt-4x1", None),
        (None, "anthropic/large", None),
        ("openai", "anthropic/small", None),
        (None, "mock", None),
    ],
)
def test_a_client_reaches_only_listed_models(provider, model, chosen):
    options = {"provider_override": provider, "model_override": model, "seed": 1}
    allowed = ["anthropic/small", "openai/gpt-4.1*", "ollama/*"]
    if chosen:
        assert allowed_options(options, allowed) == {"model_override": chosen, "seed": 1}
    else:
        with pytest.raises(ModelNotAllowedError):
            allowed_options(options, allowed)
