"""The real JavaScript clients against a running server. The scenes are in the .mjs files beside this one."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.clients.desk import APP
from tests.support.documents import citing
from tests.support.needs import missing, needs_program
from tests.support.service import token
from tests.support.shop import PNG, Shop
from tests.support.turns import assert_sound, eventually
from turnlog.commands.runtime.concurrency import cancel_all

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A copy, so that nothing is installed into the repository."""
    folder = tmp_path_factory.mktemp("clients")
    shutil.copytree(Path(__file__).parent, folder, dirs_exist_ok=True)
    command = [needs_program("npm"), "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    installed = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    if installed.returncode:
        missing(f"npm could not install the clients: {installed.stderr[-500:]}")
    return folder


async def play(scenes, project, service, **variables):
    env = {**os.environ, "API": f"{service.url}/api/v1", "TOKEN": token(), **variables}
    command = [needs_program("node"), "--test-reporter=tap", scenes]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=project, env=env, capture_output=True, text=True, timeout=170
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^# pass [1-9]", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(("scenes", "refunds"), [("ag_ui.test.mjs", [5]), ("ai_sdk.test.mjs", [5, 5, 5])])
async def test_a_real_client_drives_the_server(make_service, project, scenes, refunds):
    shop = Shop()
    service = await make_service(**shop.arguments)
    strategy = await service.app.as_user("t1", "u1").strategies.create({"root": {"searchName": "kinases"}}, name="K")
    await play(scenes, project, service, PNG=PNG, STRATEGY=strategy.id)
    assert shop.refunds == refunds
    await assert_sound(service.app)


@pytest.mark.parametrize("scenes", ["ag_ui_tools.test.mjs", "ai_sdk_tools.test.mjs"])
async def test_a_real_client_runs_its_own_tools_across_a_restart(launch, dsn, make_app, project, tmp_path, scenes):
    server, signal = await launch("--dsn", dsn, "--app", APP, lease_seconds=2), tmp_path / "restart"
    killed = []

    async def restart_when_asked():
        while True:
            await eventually(signal.exists, 400)
            killed.append(server.process.pid)
            await server.restart()
            signal.unlink()

    restarting = asyncio.create_task(restart_when_asked())
    try:
        await play(scenes, project, server, RESTART=str(signal), OPERATOR=token(admin=True))
    finally:
        await cancel_all([restarting])
    assert killed
    await assert_sound(await make_app(worker=False))


async def test_real_clients_get_a_hosts_event_by_name(make_service, project):
    await play("host_events.test.mjs", project, await make_service(**citing()))
