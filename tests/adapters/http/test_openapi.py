"""The routes are a contract. After a change that is meant, run: python -m tests.adapters.http.test_openapi"""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import SECRET, token
from tests.support.strict_provider import StrictProvider
from tests.support.turns import assert_sound
from turnlog import Turnlog
from turnlog.application import internals
from turnlog.serving import service

GOLDEN = Path(__file__).with_name("routes.txt")


def routes():
    """A line a route: its statuses, then its parameters and the fields of its body."""
    app = Turnlog(auth_secret=SECRET)
    document = service(app, internals(app)).openapi()

    def fields(schema):
        if "$ref" in schema:
            return list(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"])
        return [name for option in schema.get("anyOf", ()) for name in fields(option)]

    lines = []
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            statuses = [status for status in operation["responses"] if "X" not in status]
            names = [f"{item['in']}:{item['name']}" for item in operation.get("parameters", ()) if item["in"] != "path"]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            lines.append(" ".join([path, method.upper(), *sorted(statuses), *sorted(names), *sorted(fields(body))]))
    return "".join(f"{line}\n" for line in sorted(lines))


def test_the_routes_are_those_that_were_promised():
    assert routes() == GOLDEN.read_text()


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_schemathesis_finds_no_fault(dsn, launch, make_app, tmp_path):
    # Any site that a made-up request names is sent to a loopback server, whose refusals come back as 502.
    with StrictProvider() as no_site:
        server = await launch("--dsn", dsn, wdk_url=no_site.url, wdk_retry_seconds=0.001, turns_per_minute=0)
        await server.api.ask("Hello", "0")
        (tmp_path / "schemathesis.toml").write_text(
            '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "502"]\n'
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--no-color"]
        command += ["--header", f"Authorization: Bearer {token(admin=True)}", "--phases", "fuzzing"]
        command += ["--checks", "not_a_server_error,content_type_conformance,response_schema_conformance"]
        command += ["--max-examples", "12", "--seed", "1", "--suppress-health-check", "all", "--warnings", "off"]
        done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr + server.output
    await assert_sound(await make_app(worker=False))


if __name__ == "__main__":
    GOLDEN.write_text(routes())
