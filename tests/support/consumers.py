"""An application with consumers, and ways to feed and watch them."""

from tests.support.documents import Cited
from tests.support.turns import eventually
from turnlog import Turnlog


def host(dsn, handlers, *, types=("docs.cited",), start="end", timeout=600, **arguments):
    app = Turnlog(dsn, **{"events": [Cited], "retry_seconds": 0.01, "drain_seconds": 0, **arguments})
    for name, handler in handlers.items() if isinstance(handlers, dict) else [("crm", handlers)]:
        app.consumer(name, types=types, start=start, timeout=timeout)(handler)
    return app


class Seen(list):
    async def __call__(self, logged):
        self.append(logged.event.quote)

    async def become(self, *words):
        await eventually(lambda: len(self) >= len(words))
        assert self == list(words)


async def cite(app, *words, **names):
    client = app.as_user("t", "u")
    return [(await client.record(Cited(document_id=1, quote=word), **names)).position for word in words]


async def status_when(app, **wanted):
    async def found():
        [status] = (await app.status()).consumers
        return all(getattr(status, name) == value for name, value in wanted.items()) and status

    return await eventually(found)
