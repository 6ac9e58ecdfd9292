"""A model that does what a message says, and ways to look for a word in everything that is stored."""

import io
import json
from pathlib import Path

from tests.support.inside import sql_store
from tests.support.memory import block, fact
from tests.support.turns import stall, until
from turnlog import Attachment, Refused, tool
from turnlog.events import UsageEvent
from turnlog.testing import ScriptedModel, ToolCall


@tool
def look_up(word: str) -> str:
    """Look a word up."""
    return f"found {word}"


@tool(needs_approval=True)
def refund(word: str) -> str:
    """Pay back."""
    return f"refunded {word}"


class Parrot:
    """Repeats a message, after obeying its first word: `look`, `refund`, `step`, `learn`, `stall` or `refuse`."""

    def __init__(self):
        self.requests = []
        self.model = ScriptedModel(self._script)
        self.arguments = {"model": self.model, "tools": [look_up, refund]}

    @property
    def last_seen(self):
        """The users' messages in the newest request."""
        return [message.parts[-1].text for message in self.requests[-1].messages if message.role == "user"]

    async def _script(self, request):
        self.requests.append(request)
        yield UsageEvent(input_tokens=10, output_tokens=3, cost_usd="0.25")
        last = request.messages[-1]
        if request.purpose == "summary":
            yield f"Earlier: {last.text[:60]}"
            return
        if last.role == "tool":
            yield "Done."
            return
        text = last.parts[-1].text
        match text.split():
            case ["look", word]:
                yield ToolCall("look_up", {"word": word})
            case ["refund", word]:
                yield ToolCall("refund", {"word": word})
            case ["step", search]:
                yield ToolCall("create_step", {"search_name": search})
            case ["learn", key, name]:
                yield f"Noted.{block(fact(key, name))}"
            case ["stall", *_]:
                yield f"Thinking of {text}"
                await stall()
            case ["refuse", *_]:
                raise Refused("No.")
            case _:
                yield f"re: {text[:200]}"


def picture(word):
    return Attachment(b"GIF89a" + word.encode() * 9, name=f"{word}.gif")


async def converse(client, stream_id, *messages, **arguments):
    return [(await client.ask(message, stream_id, **arguments)).operation_id for message in messages]


async def live_a_life(client, word):
    """Put a word into every kind of thing that is stored."""
    stream = f"stream-{word}"
    extras = {"attachments": [picture(word)], "metadata": {word: word}, "idempotency_key": word, "site_id": word}
    await converse(client, stream, f"hello {word}", **extras)
    turns = await converse(client, stream, f"look {word}", f"learn pet {word}", f"refuse {word}")
    await converse(client, stream, *[f"{word} " * 250] * 5, context_size=3_500)
    for number in range(64):  # Enough for a snapshot.
        await client.rename(stream, f"{word} {number}")
    await converse(client, await client.fork(turns[1], new_stream_id=f"fork-{word}"), f"more {word}")
    await client.memory.remember(f"I was born in {word}")
    strategy = await client.strategies.create({"root": {"searchName": "kinases"}}, name=word)
    await client.experiments.evaluate(strategy.id, ["DEMO_0005"], [word])
    assert (await client.ask(f"refund {word}", f"waiting-{word}")).status == "waiting"
    running, _ = await client.start_chat_stream(f"stall {word}", stream)
    await until(client, running, "assistant_delta")
    await client.start_chat_stream(f"queued {word}", stream)
    assert await client.memory.recall(word)
    return running


async def asked(client, stream_id):
    return [message.text for message in await client.messages(stream_id) if message.role == "user"]


async def exported(app, subject=None, **scope):
    file = io.BytesIO()
    await app.export(subject, to=file, **scope)
    return file.getvalue()


def events_in(export):
    return [json.loads(line) for line in export.splitlines()[1:-1]]


def tables_holding(app, word):
    with sql_store(app).reading() as sql:
        if sql.dialect == "sqlite":
            tables = sql.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        else:
            tables = sql.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        assert len(tables) >= 5
        return sorted(name for (name,) in tables if word in repr(sql.rows(f"SELECT * FROM {name}")))


def files_holding(folder, word):
    return sorted(file.name for file in Path(folder).glob("*.db*") if word.encode() in file.read_bytes())
