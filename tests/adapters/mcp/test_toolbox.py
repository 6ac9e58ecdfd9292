import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tools.servers import accepts, free_port, wait_until
from turnlog import ConfigurationError, Turnlog
from turnlog.testing import ScriptedModel, ToolCall

SERVER = str(Path(__file__).with_name("server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}


async def script(request):
    """`name {arguments}` calls a tool, and `?` lists them."""
    last = request.messages[-1]
    if last.role == "tool":
        yield f"{last.parts[0].outcome}: {last.text}"
    elif last.text == "?":
        yield " ".join(spec.name for spec in request.tools) or "none"
    else:
        name, _, arguments = last.text.partition(" ")
        yield ToolCall(name, json.loads(arguments or "{}"))


@pytest.fixture
def connect(open_app, sqlite_dsn):
    async def connect(servers, dsn=sqlite_dsn):
        return (await open_app(dsn, model=ScriptedModel(script), mcp_servers=servers)).as_user("t", "u")

    return connect


async def say(client, text):
    return (await client.ask(text)).text


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextmanager
def http_server(port):
    with subprocess.Popen([sys.executable, SERVER, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: accepts(port), 60)
            yield
        finally:
            process.kill()


async def test_a_server_process_serves_tools_and_ends_with_the_application(dsn):
    servers = {"test": {**STDIO, "env": {"GIVEN": "k1"}, "needs_approval": ["secret"]}}
    async with Turnlog(dsn, model=ScriptedModel(script), mcp_servers=servers) as app:
        client = app.as_user("t", "u")
        assert await say(client, 'add {"a": 2, "b": 3}') == "ok: 5"
        refused = await say(client, "refuse")
        assert refused.startswith("error: ") and "out of stock" in refused
        waiting = await client.ask("secret")
        await client.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
        assert (await client.wait(waiting.operation_id)).text == "ok: k1"
        pid = int((await say(client, "process_id")).removeprefix("ok: "))
    assert not is_running(pid)


@pytest.mark.slow
async def test_a_server_that_dies_gives_an_error_and_is_started_again(connect):
    client = await connect({"test": STDIO})
    assert await say(client, "die") == "error: The MCP server test went away during die, which may have taken effect."
    pid = int((await say(client, "process_id")).removeprefix("ok: "))
    os.kill(pid, signal.SIGKILL)
    await asyncio.to_thread(wait_until, lambda: not is_running(pid))
    assert await say(client, 'add {"a": 1, "b": 1}') == "ok: 2"


@pytest.mark.slow
async def test_an_http_server_gets_its_headers_and_may_come_and_go(connect):
    port = free_port()
    client = await connect({"web": {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer k"}}})
    assert await say(client, "?") == "none"
    with http_server(port):
        assert await say(client, "secret") == "ok: Bearer k"
        assert (await say(client, "die")).startswith("error: The MCP server web went away")
    assert (await say(client, "secret")).startswith("error: ")
    with http_server(port):
        assert await say(client, "secret") == "ok: Bearer k"


@pytest.mark.slow
async def test_tools_are_chosen_and_named_and_a_slow_call_ends(connect):
    one = {**STDIO, "tools": ["hang"], "timeout": 0.05}
    client = await connect({"a": one, "b": one, "off": {**STDIO, "disabled": True}})
    assert await say(client, "?") == "hang b_hang"
    assert (await say(client, "b_hang")).startswith("unknown: ")


@pytest.mark.slow
async def test_a_misspelt_name_in_needs_approval_guards_every_tool(connect):
    client = await connect({"test": {**STDIO, "needs_approval": ["Secret"]}})
    assert (await client.ask("secret")).status == "waiting"


async def test_servers_that_never_start_or_never_answer_do_not_stop_turns(connect):
    mute = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"], "connect_timeout": 0.2}
    client = await connect({"missing": {"command": "no-such-program"}, "mute": mute})
    assert [await say(client, "?") for _ in range(2)] == ["none", "none"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_takes_keys_from_the_environment(tmp_path, monkeypatch, encoding):
    from turnlog.adapters.mcp.config import read_servers

    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"s": {"command": "x", "env": {"KEY": "${MY_KEY}"}}}}), encoding)
    with pytest.raises(ConfigurationError, match="MY_KEY is not set"):
        read_servers(path)
    monkeypatch.setenv("MY_KEY", "k")
    assert read_servers(path)["s"].env == {"KEY": "k"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('{"s": {}}', "either a command or a url"),
        ('{"s": {"command": "x", "need_approval": true}}', "s.need_approval"),
        ('{"s": "ftp://user:hunter2@host"}', "s.url"),
        ('{"s": ', "TURNLOG_MCP_SERVERS"),
        ("[]", "name as its key"),
        ("absent.json", "absent.json"),
    ],
)
async def test_a_wrong_setting_is_refused_by_name(sqlite_dsn, monkeypatch, value, cause):
    monkeypatch.setenv("TURNLOG_MCP_SERVERS", value)
    with pytest.raises(ConfigurationError, match=cause) as refused:
        async with Turnlog(sqlite_dsn):
            pass
    assert "hunter2" not in str(refused.value)
