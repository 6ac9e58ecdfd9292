"""A read model of your own: how often each tenant's tools ran, and how they ended.

python examples/custom_projector.py
cd examples && turnlog rebuild tool_outcomes --app custom_projector:app
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, ClassVar

from turnlog import Projector, Sql, Table, ToolError, Turnlog, tool
from turnlog.events import ErasedEvent, Logged, ToolCallStartEvent, ToolResultEvent
from turnlog.testing import ScriptedModel, ToolCall


class ToolOutcomes(Projector):
    name = "tool_outcomes"
    version = 1
    types = frozenset({"tool_call_start", "tool_call_end", "erased"})
    tables: ClassVar[Mapping[str, Table]] = {
        "runs": Table(
            "operation_id TEXT, call_id TEXT, tenant_id TEXT, tool TEXT, outcome TEXT",
            indexes=("(operation_id)",),
        )
    }

    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        for logged in events:
            match event := logged.event:
                case ToolCallStartEvent():
                    sql.execute(
                        "INSERT INTO {runs} VALUES (?, ?, ?, ?, 'running')",
                        [logged.originator_id, event.tool_call_id, logged.identity.tenant_id, event.tool_name],
                    )
                case ToolResultEvent():
                    sql.execute(
                        "UPDATE {runs} SET outcome = ? WHERE operation_id = ? AND call_id = ?",
                        [event.outcome, logged.originator_id, event.tool_call_id],
                    )
                case ErasedEvent():
                    for aggregate_id in event.aggregate_ids:
                        sql.execute("DELETE FROM {runs} WHERE operation_id = ?", [aggregate_id])


@tool
def order_status(order_id: str) -> str:
    """Where an order is."""
    if order_id != "17":
        raise ToolError(f"There is no order {order_id}.")
    return "Shipped."


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    last = request.messages[-1]
    yield ToolCall("order_status", {"order_id": last.text}) if last.role == "user" else last.text


app = Turnlog(model=ScriptedModel(script), tools=[order_status], projectors=[ToolOutcomes()])


async def main() -> None:
    async with app:
        client = app.as_user(tenant_id="shop", user_id="u1")
        for order_id in ("17", "18", "17"):
            await client.ask(order_id)
        statement = "SELECT tool, outcome, count(*) FROM {runs} WHERE tenant_id = ? GROUP BY 1, 2 ORDER BY 1, 2"
        for row in await app.query("tool_outcomes", statement, ["shop"]):
            print(*row)


if __name__ == "__main__":
    asyncio.run(main())
