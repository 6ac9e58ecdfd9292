"""Each module has `opened(stores)`, which gives a function that runs one turn and subscribes to it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib import import_module

from benchmarks.workload import Turn

Run = Callable[[Turn], Awaitable[None]]


@dataclass(frozen=True)
class Stores:
    dsn: str
    """A SQLite file's path, or a PostgreSQL URL."""
    redis_url: str = ""

    @property
    def on_postgres(self) -> bool:
        return self.dsn.startswith("postgresql://")


@dataclass(frozen=True)
class Opened:
    run: Run
    settle: Callable[[], Awaitable[object]] | None = None
    """Finishes what the system does in the background. It counts in the time."""


def open_system(name: str, stores: Stores) -> AbstractAsyncContextManager[Opened]:
    """A name is a module's, and perhaps a variant after a colon."""
    module, *variant = name.split(":")
    opened: AbstractAsyncContextManager[Opened] = import_module(f"{__name__}.{module}").opened(stores, *variant)
    return opened
