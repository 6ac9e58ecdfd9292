import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import Result, environment
from tests.support.strict_provider import Call, StrictProvider

DEMO = Path(__file__).resolve().parents[1] / "examples" / "demo.py"


def demo(folder, *args, env=None):
    done = subprocess.run(
        [sys.executable, DEMO, *args], cwd=folder, env=environment(env), capture_output=True, text=True
    )
    return Result(done.returncode, done.stdout, done.stderr)


def test_it_chats_replays_rebuilds_and_builds_a_strategy(tmp_path):
    result = demo(tmp_path).ok()
    assert "Your order left the warehouse on Monday, and arrives tomorrow.\n" in result.out
    for shown in ("tool_call_start", "exactly what the subscriber saw", "The 4 messages", "MINUS"):
        assert shown in result.out
    assert result.err == "" and list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_real_model_gets_the_tools_result(tmp_path):
    with StrictProvider(Call("order_status", {"order_id": "17"}), "It comes tomorrow.", "Order 17.") as provider:
        result = demo(tmp_path, "--model", "anthropic", env=provider.env).ok()
    assert "It comes tomorrow.\n" in result.out and "3 calls" in result.out
    assert "left the warehouse" in provider.requests[2].text


@pytest.mark.slow
def test_a_missing_key_gives_one_line(tmp_path):
    assert "Set ANTHROPIC_API_KEY" in demo(tmp_path, "--model", "anthropic").error()
