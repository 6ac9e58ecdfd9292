"""Build (kinases UNION proteases) MINUS membrane on the made-up sample catalog, score it, and mention it.

Run it with: python examples/strategy.py
A script stands in for the model, so it needs no key. With a real one, pass `model="anthropic"` and just ask.
"""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from turnlog import Turnlog
from turnlog.events import ExtensionEvent, TextDeltaEvent
from turnlog.testing import ScriptedModel, ToolCall

QUESTION = "Which kinases and proteases are not in a membrane?"


def combine(left: dict[str, Any], operator: str, right: dict[str, Any], name: str) -> ToolCall:
    inputs = {"primary_input_step_id": left["stepId"], "secondary_input_step_id": right["stepId"]}
    return ToolCall("create_step", {**inputs, "operator": operator, "display_name": name})


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    results = [json.loads(part.result) for item in request.messages if item.role == "tool" for part in item.parts]
    match results:
        case []:
            for search in ("kinases", "proteases", "membrane"):
                yield ToolCall("create_step", {"search_name": search})
        case [kinases, proteases, _]:
            yield combine(kinases, "UNION", proteases, "Enzymes")
        case [_, _, membrane, enzymes]:
            yield combine(enzymes, "MINUS", membrane, "Soluble enzymes")
            yield ToolCall("build_strategy")
        case [*_, built]:
            yield f"{built['resultCount']} of them."


async def show_strategy(dsn: str) -> None:
    async with Turnlog(dsn, name="strategy-demo", model=ScriptedModel(script), domain="strategy") as app:
        client = app.as_user("demo", "ada")
        print(f"> {QUESTION}  (the catalog is made up)")
        operation_id, stream_id = await client.start_chat_stream(QUESTION)
        async for item in client.subscribe(operation_id):
            match item.event:
                case ExtensionEvent(name="strategy_update", payload={"step": step}):
                    kind = step.get("operator", "search")
                    print(f"  + {step['displayName']:<16} {kind:<7} {step['estimatedSize']} genes")
                case TextDeltaEvent(text=text):
                    print(text)

        experiment = await client.experiments.evaluate(
            stream_id,
            positive_controls=[f"DEMO_{number:04d}" for number in range(5, 11)],
            negative_controls=[f"DEMO_{number:04d}" for number in range(35, 41)],
        )
        print("\nWhat a model is told when the user @-mentions its evaluation:\n")
        print(await client.build_mention_context([{"type": "experiment", "id": experiment.id, "displayName": ""}]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(show_strategy(str(Path(folder) / "chat.db")))
