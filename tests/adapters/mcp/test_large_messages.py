"""An MCP server's message past `max_message_bytes` fails that call alone."""

import pytest

from tests.adapters.mcp.test_results import tools_of  # noqa: F401


@pytest.mark.parametrize(
    ("path", "outcome", "cause"),
    [("/mcp", "unknown", "more than 3,000,000 bytes (max_message_bytes)"), ("/sse", "error", "may have taken effect")],
)
async def test_a_result_arrives_within_the_limit_and_not_past_it(tools_of, odd_server, path, outcome, cause):  # noqa: F811
    tools = await tools_of({"odd": {"url": odd_server + path, "max_message_bytes": 3_000_000}})
    assert len((await tools["reply"].run(None, {"size": 2_999_000})).result) == 2_999_000
    refused = await tools["reply"].run(None, {"size": 3_000_000})
    assert refused.outcome == outcome and cause in refused.result
    assert (await tools["reply"].run(None, {"texts": ["Hi"]})).result == "Hi"
