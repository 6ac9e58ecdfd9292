"""Python writes and reads NaN and the infinities as JSON, and the log holds null for them."""

import math

from turnlog import tool


async def test_a_request_that_holds_one_matches_its_digest(make_app):
    @tool
    def find(most: float = math.inf, word: str = "NaN") -> str:
        """Looks."""

    app = await make_app(model="mock", tools=[find])
    client = app.as_user("t", "u")
    for message in ("To Infinity", "And beyond"):
        answer = await client.ask(message, "chat")
        assert answer.status == "completed"
    assert "To Infinity" in str(await app.request(answer.operation_id))
    assert not (await app.verify()).problems
