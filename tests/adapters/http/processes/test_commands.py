"""serve, worker, token, status and cancel, as an operator types them."""

import asyncio
import re
import signal

import pytest

from tests.adapters.http.processes.kitchen import APP, counted, plan
from tests.support.cli import turnlog
from tests.support.needs import running
from tests.support.service import text_of
from tests.support.turns import assert_sound, eventually
from tools.servers import Postgres
from turnlog import Turnlog
from turnlog.cli.serve import inspector_line


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **env):
        return asyncio.to_thread(turnlog, *arguments, cwd=tmp_path, env={"XDG_STATE_HOME": tmp_path, **env})

    return run


async def test_serve_and_token_work_at_once_with_no_settings(launch, command, tmp_path):
    signed = (await command("token", "--tenant-id", "t", "--user-id", "u")).ok().out.strip()
    server = await launch(auth_secret="", env={"XDG_STATE_HOME": tmp_path})
    assert text_of(await server.client(signed).ask("Hi")) == "[mock] Responding to: Hi"
    link = await eventually(lambda: re.search(rf"{server.url}/#token=(\S+)\n", server.output))
    assert (await server.client(link[1]).read("/me"))["admin"] is True
    assert "Address already in use" in (await command("serve", "--port", server.port)).error()
    assert await server.stop(signal.SIGINT) == 0
    assert len(server.output.splitlines()) == 2


def test_the_link_holds_no_token_beyond_loopback():
    assert "#token" not in inspector_line(Turnlog(), "http://0.0.0.0:8000", on_loopback=False)


@pytest.mark.slow
async def test_wrong_calls_get_one_line(command):
    assert "--user-id" in (await command("token")).error(2)
    assert "hours" in (await command("token", "--admin", "--hours", "nan")).error(2)
    assert "nonsense" in (await command("serve", "--port", 0, "--model", "nonsense")).error(2)
    assert "turnlog.db" in (await command("status")).error()


@pytest.mark.slow
async def test_a_server_accepts_and_a_worker_runs(start, command, dsn, tmp_path):
    server = await start("--no-worker")
    stalled, short = await server.api.start(plan(deltas=2, gate="never")), await server.api.start(plan(deltas=3))
    status = (await command("status", "--dsn", dsn, "--json")).json()
    assert status["turns"] == {"running": 0, "queued": 2, "waiting": 0, "abandoned": 0}
    assert "#token=" not in server.output

    worker = await start(command="worker")
    assert text_of(await server.api.frames(short)) == counted(3)
    await server.api.frames(stalled, until="assistant_delta")
    shown = (await command("status", "--dsn", dsn)).ok().out
    assert "database ok" in shown and "streams" in shown and re.search(rf"{stalled} +running +t1", shown)
    ready = await server.client().read(f"{server.url}/readyz")
    assert (ready["ready"], ready["stores"], ready["turns"]["running"]) == (True, {"database": True}, 1)
    assert {"streams", "usage"} <= {projector["name"] for projector in ready["projectors"]}

    await worker.kill()

    async def abandoned():
        return (await server.api.read(f"{server.url}/readyz"))["turns"]["abandoned"]

    await eventually(abandoned)
    assert "is recorded" in (await command("cancel", stalled, "--dsn", dsn)).ok().out
    await worker.start()
    assert (await server.api.frames(stalled))[-1].data["status"] == "cancelled"
    assert "already over: cancelled" in (await command("cancel", stalled, "--dsn", dsn)).ok().out
    assert "No turn op_0" in (await command("cancel", "op_0", "--dsn", dsn)).error()
    assert await worker.stop() == 0


@pytest.mark.slow
async def test_while_the_database_is_down_a_message_gets_503_and_is_not_kept(launch, command, redis_server, open_app):
    with running(Postgres()) as postgres:
        dsn = postgres.new_database()
        server = await launch("--dsn", dsn, "--app", APP, redis_url=redis_server.url)
        api, readyz = server.api, f"{server.url}/readyz"
        await api.ask("Before", "s")
        redis_server.stop()
        assert (await api.read(readyz))["stores"] == {"database": True, "redis": False}
        postgres.stop()
        posts = [
            api.post("/chat", json={"message": "Lost", "strategyId": stream}) for stream in ("s", "new", None) * 20
        ]
        for response in await asyncio.gather(*posts):
            assert (response.status_code, response.json()["code"]) == (503, "STORE_UNAVAILABLE")
            assert response.headers["retry-after"] and str(postgres.port) not in response.text
        assert [(await api.get(url)).status_code for url in (readyz, f"{server.url}/healthz")] == [503, 200]
        down = await command("status", "--dsn", dsn)
        assert "database unreachable" in down.out and "PostgreSQL" in down.error()
        postgres.start()
        assert (await api.ask("After", "s"))[-1].data["status"] == "completed"
        operator = await open_app(dsn, worker=False)
        assert [turn.text for turn in await operator.log()] == ["After", "Before"]
        await assert_sound(operator)
