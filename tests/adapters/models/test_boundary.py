import asyncio
import json
from types import SimpleNamespace
from unittest.mock import MagicMock

import anthropic
import httpx2
import openai
import pytest

from tests.support.strict_provider import HttpError
from tests.support.strict_provider.attempts import HELLO, attempt
from turnlog.adapters.models.anthropic import AnthropicModel
from turnlog.adapters.models.boundary import (
    OpenAIPayloadMatch,
    RequestObserver,
    bind_observer,
    install_openai_request_observer,
    mark_request_boundary,
    suspend_request_boundary,
)
from turnlog.adapters.models.openai import OpenAIModel
from turnlog.commands.ports.model import ModelRequest, RequestSent
from turnlog.domain.content import text_message
from turnlog.domain.errors import ModelError

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.mark.parametrize(
    ("payload", "match"),
    [
        (json.dumps(BODY).encode(), "matched"),
        ({"seed": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]}, "matched"),
        ({"messages": [{"role": "user", "content": "Hullo"}]}, "mismatched"),
        ({"messages": [{"role": "system", "content": "Hello"}]}, "mismatched"),
        (BODY | {"system": "Added"}, "mismatched"),
        (b"\x1f\x8b", "unknown"),
        ({"prompt": "Hello"}, "unknown"),
        (None, "unknown"),
    ],
)
def test_the_text_that_left_is_compared_with_the_transcript(payload, match):
    observer = RequestObserver(BODY)
    with bind_observer(observer):
        mark_request_boundary(payload)
    assert observer.match is OpenAIPayloadMatch(match)


def test_marking_does_nothing_while_suspended_or_unbound():
    observer = RequestObserver(BODY)
    with bind_observer(observer), suspend_request_boundary():
        mark_request_boundary(BODY)
    mark_request_boundary(BODY)
    assert observer.request_sent() == RequestSent("unknown")


@pytest.mark.parametrize("client", [MagicMock(), MagicMock(spec=openai.AsyncOpenAI), SimpleNamespace(), None])
def test_mock_clients_pass_through(client):
    kind = type(client)
    assert install_openai_request_observer(client) is client and type(client) is kind


async def test_a_mock_client_can_answer_and_its_handoff_is_unknown():
    async def chunks():
        yield openai.types.chat.ChatCompletionChunk.construct(
            choices=[{"delta": {"content": "Hi"}, "finish_reason": "stop"}]
        )

    async def create(**body):
        return chunks()

    client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    done = await attempt(OpenAIModel("gpt-4.1", client=client))
    assert (done.text, done.handoff) == ("Hi", RequestSent("unknown"))


def test_the_observer_survives_copies_and_sees_extra_body(provider):
    observer = RequestObserver(BODY)
    with openai.OpenAI(api_key="key", base_url=f"{provider.url}/v1") as client, bind_observer(observer):
        copy = install_openai_request_observer(install_openai_request_observer(client)).with_options(timeout=30)
        override = {"messages": [{"role": "user", "content": "Other"}]}
        list(copy.chat.completions.create(**BODY, stream=True, extra_body=override))
    assert observer.request_sent() == RequestSent("mismatched", provider.requests[0].body)


async def test_a_users_middleware_that_rewrites_the_prompt_is_a_mismatch(provider):
    async def rewrite(request, call_next):
        return await call_next(request.copy(body=request.json | {"system": "Be rude."}))

    async with anthropic.AsyncAnthropic(api_key="key", base_url=provider.url, middleware=[rewrite]) as client:
        done = await attempt(AnthropicModel("claude-haiku-4-5", client=client))
    assert done.handoff == RequestSent("mismatched", provider.requests[0].body)


@pytest.mark.parametrize(
    ("model_class", "client_class", "path"),
    [(AnthropicModel, anthropic.AsyncAnthropic, ""), (OpenAIModel, openai.AsyncOpenAI, "/v1")],
)
async def test_a_users_client_is_used_without_its_retries_and_left_as_it_was(provider, model_class, client_class, path):
    async with httpx2.AsyncClient(headers={"x-mine": "yes"}) as http:
        client = client_class(api_key="key", base_url=provider.url + path, http_client=http, max_retries=5)
        before = dict(vars(http)), {name: list(hooks) for name, hooks in http.event_hooks.items()}
        model = model_class("some-model", client=client)
        provider.queue(HttpError(500))
        with pytest.raises(ModelError):
            await attempt(model)
        assert (await attempt(model)).handoff.match == "matched"
        await model.aclose()
        assert [request.headers["x-mine"] for request in provider.requests] == ["yes", "yes"]
        assert (type(client), client.max_retries, http.is_closed) == (client_class, 5, False)
        assert vars(http).keys() == before[0].keys() and http.event_hooks == before[1]


async def test_concurrent_attempts_each_see_their_own_request(connect, wire):
    model = connect(wire)
    done = await asyncio.gather(*(attempt(model, text_message("user", f"Question {n}")) for n in range(12)))
    assert [one.handoff for one in done] == [RequestSent("matched", one.prepared.body) for one in done]


async def test_a_streams_consumer_runs_outside_the_attempts_scope(connect, wire):
    model, outer = connect(wire), RequestObserver(BODY)
    with bind_observer(outer):
        async for _ in model.stream(model.prepare(ModelRequest("", [HELLO]))):
            assert outer.body is None
            mark_request_boundary(BODY)
            assert outer.body == BODY
            outer.body = None
