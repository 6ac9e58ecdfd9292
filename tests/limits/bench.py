"""A trial of a limit, and what it works with in its capped process."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from tests.support.service import SECRET, served
from tests.support.turns import assert_sound
from turnlog import InvalidInputError, Turnlog
from turnlog.adapters.http.rate_limit import RateLimit
from turnlog.testing import ScriptedModel

CHAT = "chat"


@dataclass(frozen=True)
class Trial:
    attempt: Callable
    """Takes the `Bench` and a size. It raises if something of that size is refused."""
    row: str
    """The first cell of its row in the manual's table."""
    number: int = 0
    """Which of the row's numbers it tries."""
    far: int = 100
    """How many times the limit is far past it."""
    sizes: tuple | None = None
    """For a limit that can't be met exactly: within it, just past it and far past it."""
    arguments: dict = field(default_factory=dict)
    """Of the application."""
    megabytes: int = 400


class Trials(list):
    def of(self, row, **more):
        """Decorates a trial's `attempt`."""
        return lambda attempt: self.append(Trial(attempt, row, **more)) or attempt


class Refusal(Exception):
    """A refusal that did not come as an exception: a problem over HTTP, a failed turn or a tool's error."""


class Bench:
    """One application with one user. Its model answers "OK.", unless a trial gives it a script."""

    def __init__(self, dsn, stack):
        self.dsn, self.stack = dsn, stack
        self._script, self._kept, self._repeats = None, {}, 0

    async def open(self, **arguments):
        async def script(request):
            if self._script is None or request.purpose != "answer":
                yield "OK."
            else:
                async for item in self._script(request):
                    yield item

        arguments = {"model": ScriptedModel(script), "auth_secret": SECRET, "drain_seconds": 0, **arguments}
        self.app = await self.stack.enter_async_context(Turnlog(self.dsn, **arguments))
        self.client = self.app.as_user("t1", "u1")

    async def once(self, make):
        """What `await make()` gave the first time that a trial asked."""
        if make.__code__ not in self._kept:
            self._kept[make.__code__] = await make()
        return self._kept[make.__code__]

    async def api(self):
        return await self.once(lambda: self.stack.enter_async_context(served(self.app)))

    async def request(self, method, path, **more):
        response = await (await self.api()).request(method, path, **more)
        if response.status_code in (413, 422, 429):
            raise Refusal(response.json()["detail"])
        return response.raise_for_status()

    async def ask(self, message="Hello", *, script=None, **arguments):
        self._script = script
        try:
            outcome = await self.client.ask(message, CHAT, **arguments)
        finally:
            self._script = None
        if outcome.error:
            raise Refusal(outcome.error.message)
        return outcome

    async def repeat(self, total, action):
        """Go on with an action until it was tried `total` times in all. Once it is refused, it must stay so."""
        refusal = None
        while self._repeats < total:
            self._repeats += 1
            found = await refusal_of(action())
            assert found or not refusal, f"Number {self._repeats} was accepted after a refusal."
            refusal = found
        if refusal:
            raise Refusal(refusal)


async def refusal_of(attempt):
    try:
        await attempt
    except (Refusal, InvalidInputError) as error:
        return str(error)
    return None


async def run(trial, dsn, sizes):
    """The refusal of each size, or None. The conversation must go on afterwards, and the log be sound."""
    # Its clock stands still in this process. On a slow machine, the first requests would else leave the minute.
    RateLimit.__init__.__defaults__ = (lambda: 0,)
    async with AsyncExitStack() as stack:
        bench = Bench(dsn, stack)
        await bench.open(**trial.arguments)
        found = [await refusal_of(trial.attempt(bench, size)) for size in sizes]
        assert (await bench.ask("And then?")).text == "OK."
        await assert_sound(bench.app)
    return found
