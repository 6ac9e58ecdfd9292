import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import jwt
import pytest

from tests.support.needs import needs_program
from tools.servers import accepts


@pytest.mark.slow
def test_up_gives_two_servers_on_one_log_and_down_stops_everything(tmp_path):
    needs_program("postgres"), needs_program("redis-server")

    def make(action):
        command = [sys.executable, "-m", "tools.cluster", action, "--folder", tmp_path]
        return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    try:
        banner = make("up")
        assert make("up") == banner
        first, second = re.findall(r"http://[\d.:]+", banner)
        settings = (tmp_path / "env").read_text()
        token = jwt.encode({"sub": "u", "exp": time.time() + 600}, re.search("SECRET=(.+)", settings)[1], "HS256")
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http:
            operation_id = http.post(f"{first}/api/v1/chat", json={"message": "hello"}).json()["operationId"]
            assert "Responding to: hello" in http.get(f"{second}/api/v1/operations/{operation_id}/subscribe").text
    finally:
        make("down")
    ports = [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", banner + settings)]
    assert [accepts(port) for port in ports] == [False] * 4
    assert make("down") == "Nothing is up.\n"
