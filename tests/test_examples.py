import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import environment
from tests.support.needs import missing
from tests.support.strict_provider import Call, StrictProvider
from tools import release

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
PRINTS = {
    "ag_ui_server.py": ["RUN_STARTED", '"type":"interrupt"', "Refunded order 17.", '"type":"success"'],
    "ai_sdk_server.py": ["tool-approval-request", "Refunded order 17.", "[DONE]"],
    "attachments.py": ["I got receipt.pdf (application/pdf"],
    "knowledge_base.py": ["event: docs.cited", "'Returns': 1", "'Shipping': 1", "Complaints: ['Too short']"],
    "langgraph_agent.py": ["assistant_message Order 17 ships today.", "message_end"],
    "langgraph_events.py": ["tool_call_end", "Order 17 ships today.", "message_end"],
    "mcp_tools.py": ["Order 17 ships today."],
    "openai_responses.py": ["It ships today.", "Sent to the Responses API"],
    "otel_spans.py": ['"name": "chat mock"', "turnlog_time_to_first_token_seconds_count 1.0"],
}


def examples():
    """Today's, and each of the last release's that has since changed or gone."""
    today = {path.name: path.read_bytes() for path in EXAMPLES}
    try:
        released = {Path(path).name: source for path, source in release.files("examples").items()}
    except release.ReleaseMissing as error:
        released = {"examples": error}
    return [pytest.param(path, id=path.name) for path in EXAMPLES] + [
        pytest.param((name, source), id=f"released-{name}")
        for name, source in released.items()
        if source != today.get(name)
    ]


@pytest.fixture(params=examples())
def example(request, tmp_path_factory):
    if isinstance(request.param, Path):
        return request.param
    name, source = request.param
    if isinstance(source, release.ReleaseMissing):
        missing(str(source))
    path = tmp_path_factory.mktemp("released") / name
    path.write_bytes(source)
    return path


@pytest.mark.slow
def test_an_example_runs_in_an_empty_folder_and_leaves_at_most_its_database(example, tmp_path):
    with StrictProvider([Call("order_status", {"order_id": "17"})], "It ships today.") as provider:
        done = subprocess.run(
            [sys.executable, example],
            cwd=tmp_path,
            env=environment(provider.env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
    assert (done.returncode, provider.rejections) == (0, []), done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.strip()
    assert [text for text in PRINTS.get(example.name, ()) if text not in done.stdout] == [], done.stdout
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".db"] == []
