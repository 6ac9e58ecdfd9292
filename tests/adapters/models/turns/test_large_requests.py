"""The bytes of a request's files are never worked on by the event loop, nor all in one call."""

import base64
import json

import anthropic
import httpx2
import openai
import pytest

from benchmarks.growth_steps import photo
from tests.support.inside import parts
from tests.support.strict_provider import WIRES, StrictProvider
from tests.support.work import counting_bytes
from turnlog import AnthropicModel
from turnlog.adapters.models import boundary

PHOTO_BYTES = 90_000


@pytest.mark.parametrize("wire", [*WIRES, "mock"])
async def test_old_photos_add_no_bytes_to_the_work_of_the_event_loop(make_app, wire):
    photos = [photo(number, PHOTO_BYTES) for number in range(10)]
    with StrictProvider() as provider:
        app = await make_app(model="mock" if wire == "mock" else provider.model(wire))
        client = app.as_user("lab", "ada")
        await client.ask("Look.", "main", attachments=photos)
        with counting_bytes() as counts:
            outcome = await client.ask("Thanks.", "main")
        assert outcome.status == "completed"
        assert counts.on_loop < PHOTO_BYTES
        assert counts.longest < 2 * PHOTO_BYTES
        logged = await app.request(outcome.operation_id)
        assert all(base64.b64encode(item.data).decode() in json.dumps(logged) for item in photos)
        if wire != "mock":
            assert provider.requests[-1].body == logged
            [observed] = await parts(app).store.read(outcome.operation_id, types=["request_observed"])
            assert (observed.event.match, observed.event.patch) == ("matched", None)
        assert (await client.ask("Bye.", "main")).status == "completed"
    assert (await app.verify()).ok


async def test_a_long_history_is_not_hashed_on_the_event_loop(make_app):
    client = (await make_app(model="mock")).as_user("lab", "ada")
    await client.ask("word " * 30_000, "main")
    await client.ask("And?", "main")
    with counting_bytes() as counts:
        assert (await client.ask("Thanks.", "main")).status == "completed"
    assert counts.on_loop < 150_000


URL = "http://127.0.0.1:1"
CLIENTS = {
    anthropic.AsyncAnthropic: {"api_key": "key", "base_url": URL},
    anthropic.AsyncAnthropicBedrock: {"api_key": "key", "aws_region": "us-east-1", "base_url": URL},
    anthropic.AsyncAnthropicVertex: {"access_token": "key", "region": "r", "project_id": "p", "base_url": URL},
    openai.AsyncOpenAI: {"api_key": "key", "base_url": URL},
    openai.AsyncAzureOpenAI: {"api_key": "key", "api_version": "v", "azure_endpoint": URL},
}


@pytest.mark.parametrize("client_class", CLIENTS)
async def test_a_body_that_is_written_ahead_leaves_as_the_sdk_would_send_it(client_class):
    sent, seen = [], []

    def answer(request):
        sent.append((request.url, dict(request.headers), request.content, request.extensions["timeout"]))
        return httpx2.Response(200, json={})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": 'Zoë says "\0"'}]}
    async with client_class(**CLIENTS[client_class], http_client=http) as client:
        boundary.install_openai_request_observer(client)
        endpoint = client.chat.completions if hasattr(client, "chat") else client.messages
        for has_files in (False, True):
            with boundary.bind_observer(observer := boundary.RequestObserver(body, has_files=has_files)):
                await endpoint.create(**body, extra_body={"top_p": 0.5})
            assert bool(observer.written) is has_files
            seen.append(observer.request_sent())
    assert sent[0] == sent[1]
    assert seen[0] == seen[1]


class Labelling(httpx2.AsyncClient):
    def build_request(self, *arguments, content, **more):
        labelled = json.loads(content) | {"metadata": {"user_id": "ada"}}
        return super().build_request(*arguments, content=json.dumps(labelled), **more)


class Auditing(httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request):
        self.seen = json.loads(b"".join(request.stream))
        return await super().handle_async_request(request)


async def test_a_users_own_http_client_is_given_a_body_with_files_as_it_is_any_other(open_app, sqlite_dsn):
    async def sent_through(http, name):
        with StrictProvider() as provider:
            own = anthropic.AsyncAnthropic(api_key="key", base_url=provider.url, http_client=http)
            app = await open_app(sqlite_dsn, model=AnthropicModel("claude-haiku-4-5", client=own), name=name)
            async with own:
                assert (await app.as_user("lab", "ada").ask("Look.", attachments=[photo(0, 1_000)])).text == "OK."
            return provider.requests[-1].body

    assert (await sent_through(Labelling(), "labelled")).get("metadata") == {"user_id": "ada"}
    assert await sent_through(httpx2.AsyncClient(transport=(transport := Auditing())), "audited") == transport.seen
