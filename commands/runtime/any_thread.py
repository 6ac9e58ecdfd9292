"""A coroutine function that sync code may just call."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any, NoReturn, Self


class FromAnyThread(partial[Coroutine[Any, Any, None]]):
    """Its work always runs on `loop`. Being a `partial`, it still passes `inspect.iscoroutinefunction`."""

    _loop: asyncio.AbstractEventLoop | None

    def __new__(
        cls, work: Callable[..., Coroutine[Any, Any, None]], loop: asyncio.AbstractEventLoop | None = None
    ) -> Self:
        """With no `loop`, it runs on the caller's, or on a new one."""
        self = super().__new__(cls, work)
        self._loop = loop
        return self

    def __deepcopy__(self, _: object) -> Self:
        """As for a function."""
        return self

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Coroutine[Any, Any, None]:
        work = self.func(*arguments, **keywords)
        try:
            here = asyncio.get_running_loop()
        except RuntimeError:  # Sync code can't await, so the call itself does the work.
            asyncio.run_coroutine_threadsafe(work, self._loop).result() if self._loop else asyncio.run(work)
            return _Finished()
        return work if self._loop is None or self._loop is here else _on(self._loop, work)


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, None]) -> None:
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class _Finished(Coroutine[Any, Any, None]):
    """Stands for a coroutine whose work is done, so it may be awaited, run or dropped."""

    def send(self, value: object) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, *_: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        """Nothing is left to stop."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
