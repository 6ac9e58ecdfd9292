"""No password is shown in an error, a hint, a log line, a repr or a traceback."""

import logging
import traceback

import pytest

from tests.support.strict_provider import StrictProvider
from tools.servers import free_port
from turnlog import OpenAIModel, Turnlog, TurnlogError
from turnlog.application import internals
from turnlog.chat import ChatRequest

SECRET = "hunter2"
DSN = f"postgresql://me:{SECRET}@127.0.0.1/chat"


@pytest.mark.parametrize("debug", ["0", "1"])
@pytest.mark.parametrize(
    "line",
    [
        "DSN",
        "log DSN",
        "log --limit DSN",
        "log --since DSN",
        "log --dsn URL=DSN",
        "log --dsn --dsn=DSN",
        "import DSN",
        "export --dsn turnlog.db -o DSN",
        "replay DSN",
        "request DSN",
        "worker --app DSN",
        "chat Hi --tenant-id t --model DSN",
        "repl --system-prompt DSN",
    ],
)
def test_a_dsn_in_the_wrong_place_is_not_repeated(here, monkeypatch, line, debug):
    here("chat", "Hi", "--tenant-id", "t", "--stream-id", "s").ok()
    monkeypatch.setenv("TURNLOG_DEBUG", debug)
    result = here(*line.replace("DSN", DSN).split())
    assert result.code and SECRET not in result.out + result.err
    assert ("Traceback" in result.err) == (debug == "1")


def test_a_hint_gives_a_postgres_dsn_without_its_password(here, postgres_dsn):
    dsn = postgres_dsn.replace("@", f":{SECRET}@")
    here("chat", "Hi", "--tenant-id", "t", "--dsn", dsn).ok()
    for command in ("replay", "request"):
        assert here(command, "nothing", "--dsn", dsn).error().endswith(f"with: turnlog log --dsn {postgres_dsn}")


@pytest.mark.parametrize("odd", ["", "@", "/", "#", "?", "%", " ", "["])
@pytest.mark.parametrize("form", ["{}", ' "{}"', "x={}"])
async def test_a_database_that_cannot_be_opened_shows_no_part_of_the_password(odd, form, caplog):
    caplog.set_level(logging.DEBUG)
    # With the host as an option, no part of the password is ever looked up as a name.
    dsn = form.format(f"postgresql://me:{SECRET}{odd}{SECRET}@127.0.0.1:{free_port()}/chat?hostaddr=127.0.0.1")
    with pytest.raises(TurnlogError) as caught:
        await Turnlog(dsn).__aenter__()
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize("name", ["redis_url", "wdk_url", "lease_seconds"])
async def test_a_wrong_setting_shows_no_part_of_the_password(name, open_app):
    url = f"{'redis' if name == 'redis_url' else 'http'}://127.0.0.1:{free_port()}/{SECRET}@127.0.0.1/0"
    with pytest.raises(TurnlogError) as caught:
        await open_app(":memory:", **{name: url})
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_no_repr_holds_a_password():
    app = Turnlog(DSN, redis_url=f"redis://:{SECRET}@127.0.0.1", wdk_url=f"http://me:{SECRET}@127.0.0.1")
    assert SECRET not in repr([app, vars(internals(app)), ChatRequest("Hi", "t", DSN)])


async def test_a_base_urls_password_is_sent_and_not_logged(open_app, caplog):
    caplog.set_level(logging.INFO)
    with StrictProvider("Hello") as provider:
        url = provider.url.replace("://", f"://me:{SECRET}@")
        model = OpenAIModel("m", api_key="key", base_url=f'"{url}/v1"\r')
        app = await open_app(":memory:", model=model)
        assert (await app.as_user("t", "u").ask("Hi")).text == "Hello"
        await model.aclose()
    assert "Basic bWU6aHVudGVyMg==" in str(provider.requests[0].headers)
    assert "HTTP Request" in caplog.text and SECRET not in caplog.text + repr(model)
