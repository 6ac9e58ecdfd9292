"""One opening of an application, on an event loop in a thread of its own."""

import asyncio
import os
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from anyio.from_thread import BlockingPortal

from turnlog.blocking.calls import Calls
from turnlog.blocking.pausing import Pauser
from turnlog.domain.errors import ConfigurationError
from turnlog.internals import Internals

_around: "ContextVar[Portal | None]" = ContextVar("turnlog_portal", default=None)


class Portal:
    def __init__(self, inside: Internals, previous: "Portal | None") -> None:
        """`previous` is the application's last opening, which may still be closing."""
        self.inside = inside
        self.holders = 0
        self._previous = previous
        self._pid = os.getpid()
        self._has_application = False
        # Each call reads these two, and not the futures, whose locks a signal's handler could leave held.
        self._calls: Calls | None = None
        self._is_stopped = False
        self._opened: Future[Calls] = Future()
        self._stop: Future[None] = Future()
        self.ended: Future[None] = Future()
        self.pauser = Pauser(self.ended)
        # A daemon, since Python would otherwise wait for it. Its work must not inherit the first caller's context.
        self._thread = threading.Thread(target=Context().run, args=(self._run,), name="turnlog-portal", daemon=True)

    @staticmethod
    def around(inside: Internals) -> "Portal | None":
        """The portal that runs the calling code, if that is one of this application's tools or callbacks."""
        portal = _around.get()
        return portal if portal and portal.inside is inside and not portal.is_inherited else None

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    @property
    def is_usable(self) -> bool:
        return not self.is_inherited and not self._is_stopped

    @property
    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def start(self) -> None:
        self._thread.start()

    def calls(self) -> Calls:
        """Waits until the application is open, or raises what kept it from opening."""
        if self.is_this_thread:
            raise ConfigurationError(
                "A blocking call on the application's own event loop would wait for itself. "
                "In an async tool or callback, await the application's method instead."
            )
        if self._calls:
            return self._calls
        if error := self._opened.exception():
            self._thread.join()
            raise error
        return self._opened.result()

    def stop(self) -> None:
        self._is_stopped = True
        with suppress(InvalidStateError):
            self._stop.set_result(None)

    def join(self) -> None:
        self.ended.result()
        self._thread.join()

    def disown(self) -> object:
        """In a forked child, leave the application closed. What this gives is the parent's, and must be kept."""
        return self, self.inside.disown() if self._has_application else None

    def _run(self) -> None:
        try:
            failure = self._run_loop()
        except BaseException as error:
            failure = error
        self.stop()
        if failure and self._opened.done():
            self.ended.set_exception(failure)
            return
        self.ended.set_result(None)
        if failure:
            self._opened.set_exception(failure)

    def _run_loop(self) -> BaseException | None:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            loop.set_task_factory(self._marked_task)
            main = loop.create_task(self._main())
            while not main.done():
                # asyncio stops the loop when any task raises one of these. Whoever awaits that task gets it too.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(main)
            return main.result()

    def _marked_task(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> "asyncio.Task[Any]":
        """A turn starts with an empty context, so each task is marked. Its threads inherit the mark."""
        if (context := options.pop("context", None)) is None:
            context = copy_context()
        if context.get(_around) is not self:
            context.run(_around.set, self)
        return asyncio.Task(work, loop=loop, context=context, **options)

    async def _main(self) -> BaseException | None:
        """It returns its error, which the portal's task group would wrap in an `ExceptionGroup`."""
        async with BlockingPortal() as portal:
            self.pauser.attach()
            calls = Calls(portal)
            try:
                await self._keep_open(calls)
            except BaseException as error:
                return error
            finally:
                await calls.aclose()  # Only now, since the turns that drain may have tools that call.
        return None

    async def _keep_open(self, calls: Calls) -> None:
        if self._previous:
            with suppress(Exception):
                await asyncio.wrap_future(self._previous.ended)
            self._previous = None
        if self.inside.is_open:
            raise ConfigurationError(
                "The application is already open on another event loop, by `async with` or a router. "
                "Await its methods there, or make a second Turnlog on the same database for app.sync()."
            )
        self._has_application = True
        try:
            async with self.inside:
                self._calls = calls
                self._opened.set_result(calls)
                await asyncio.wrap_future(self._stop)
        finally:
            self._has_application = False
