import os

from django.db import connection, connections

from turnlog import Turnlog
from turnlog.testing import ScriptedModel, ToolCall


async def script(request):
    if len(request.messages) == 1:
        yield ToolCall("add", {"left": 2, "right": 3})
    else:
        yield f"Answered by {os.getpid()}"


def add(left: int, right: int) -> int:
    """Django refuses a query on an event loop's thread, so this also shows that a sync tool is off it."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT %s + %s", [left, right])
            return cursor.fetchone()[0]
    finally:
        connections.close_all()


def application(*, worker):
    return Turnlog(model=ScriptedModel(script), tools=[add], worker=worker)
