"""What stands behind a `Turnlog`: its arguments and, while it is open, its parts.

This is the one internal interface. The CLI, `turnlog.chat` and the host reach it through `application.internals(app)`.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from turnlog import wiring
from turnlog.adapters.http.rate_limit import UserLimits
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.guards import Guards
from turnlog.commands.agent.models import Agent, Callback, Setup
from turnlog.commands.agent.tools import Tool, as_tools
from turnlog.commands.mentions import check_resolvers
from turnlog.commands.runtime.callbacks import check_callback
from turnlog.commands.runtime.delivery import Consumer
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ClosedError, ConfigurationError, MissingExtraError
from turnlog.domain.host_events import HostEvents
from turnlog.domain.wording import a_type
from turnlog.settings import SettingArguments, Settings, literal_variables, misspelt_variables, read_settings
from turnlog.wiring import Arguments, Components

if TYPE_CHECKING:
    from turnlog.adapters.http.tokens import Tokens

_PACKAGES = {"fastapi": "fastapi", "uvicorn": "uvicorn", "jwt": "pyjwt"}


class Internals:
    def __init__(self, arguments: Arguments, settings: Settings | None = None) -> None:
        """`settings` stand in for those of the arguments and the environment, which are slow to read."""
        self.arguments = arguments
        given = {name: value for name, value in arguments.settings.items() if value is not None}
        dsn = {} if arguments.dsn is None else {"dsn": os.fspath(arguments.dsn)}
        self.settings = settings or read_settings(**given, **dsn)
        self.setup = Setup(
            model=self.settings.model if arguments.model is None else arguments.model,
            system_prompt=arguments.system_prompt or "",
            tools=_listed(arguments.tools),
            domain=arguments.domain,
            before_model_call=arguments.before_model_call,
            create_agent=None if arguments.agent is None else _giving(arguments.agent),
            events=HostEvents(arguments.events, self.settings.max_event_bytes, _warn_of_unreadable),
            mentions=check_resolvers(arguments.mentions),
            guards=Guards.of(self.settings.guard_timeout_seconds, **arguments.guards),
        )
        _check_callbacks(self.setup)
        if callable(self.settings.wdk_token):
            check_callback("wdk_token", self.settings.wdk_token, "ctx")
        self.domains = {item.name: replace(item, tools=_distinct(as_tools(item.tools))) for item in arguments.domains}
        self.user_limits = UserLimits(self.settings)
        self._stack: AsyncExitStack | None = None
        self._open: tuple[Components, asyncio.AbstractEventLoop] | None = None
        self._was_open = False

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def parts(self) -> Components:
        if self._open is None:
            error = ClosedError if self._was_open else ConfigurationError
            raise error("The application is not open. Use it inside `async with app:`.")
        if _current_loop() not in (None, self._open[1]):
            raise ConfigurationError(
                "The application was opened on another event loop. Open one for each loop, "
                "or send the call there with asyncio.run_coroutine_threadsafe."
            )
        return self._open[0]

    def add_consumer(self, consumer: Consumer) -> None:
        if self._stack is not None:
            raise ConfigurationError(f"Add the consumer {consumer.name} before the application opens.")
        if self.arguments.consumers.setdefault(consumer.name, consumer) is not consumer:
            raise ConfigurationError(f"Two consumers are named {consumer.name}.")

    @cached_property
    def tokens(self) -> "Tokens":
        needs_server_extra("A token", "jwt")
        from turnlog.adapters.http.tokens import Tokens

        return Tokens(self.settings)

    def derive(self, **changes: Any) -> "Internals":
        """A closed application like this one, with some arguments or settings changed."""
        settings = {name: changes.pop(name) for name in changes.keys() & SettingArguments.__optional_keys__}
        other = Internals(
            replace(self.arguments, settings=cast(SettingArguments, {**self.arguments.settings, **settings}), **changes)
        )
        if "agent" not in changes:
            other.setup.create_agent = self.setup.create_agent
        other.setup.resolve_model_id = self.setup.resolve_model_id
        return other

    def disown(self) -> object:
        """In a forked child: count as closed, without closing anything. It gives the parts, which are the parent's."""
        parents, self._stack, self._open = (self._stack, self._open), None, None
        return parents

    async def __aenter__(self) -> Components:
        if self._stack is not None:
            raise ConfigurationError("The application is already open.")
        for advice in misspelt_variables():
            get_logger().warning("unknown_setting", advice=advice)
        for advice in literal_variables(self.settings):
            get_logger().warning("setting_has_odd_value", advice=advice)
        given, setup = self.arguments, self.setup
        self._stack = stack = AsyncExitStack()
        try:
            parts = await wiring.build(stack, given, self.settings, setup)
            setup.domains.update(self.domains)
            setup.named_domain(setup.domain)
            parts.start(stack, runs_turns=given.worker)
        except BaseException:
            await self.__aexit__()
            raise
        self._open, self._was_open = (parts, asyncio.get_running_loop()), True
        return parts

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        try:
            if stack:
                await stack.aclose()
        finally:
            self._open = None


def needs_server_extra(feature: str, *modules: str) -> None:
    if missing := [_PACKAGES[module] for module in modules if find_spec(module) is None]:
        raise MissingExtraError(feature, *missing)


def _warn_of_unreadable(name: str) -> None:
    get_logger().warning(
        "event_unreadable", type=name, advice="It is given as plain data. See why with: turnlog verify"
    )


def _current_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _check_callbacks(setup: Setup) -> None:
    if not isinstance(setup.model, str | Fallback) and not hasattr(setup.model, "stream"):
        check_callback("model, unless it is a name or a model object,", setup.model, "ctx")
    if not isinstance(setup.system_prompt, str):
        check_callback("system_prompt, unless it is text,", setup.system_prompt, "ctx")
    if callable(setup.tools):
        check_callback("tools, unless it is a list,", setup.tools, "ctx", may_yield=True)
    if setup.before_model_call is not None:
        check_callback("before_model_call", setup.before_model_call, "ctx")


def _giving(agent: Agent) -> Callback:
    if not callable(getattr(agent, "run", None)):
        hint = " For a graph, pass LangGraphAgent(graph)." if hasattr(agent, "astream_events") else ""
        raise ConfigurationError(f"agent must be an object with run(ctx), not {type(agent).__name__}.{hint}")

    check_callback("An agent's run", agent.run, "ctx", may_yield=True)

    async def create_agent(_: object) -> Agent:
        return agent

    return create_agent


def _listed(tools: Sequence[Tool | Callable[..., Any]] | Callback | None) -> Sequence[Tool] | Callback:
    if isinstance(tools, Tool):
        return [tools]
    if tools and not callable(tools) and not isinstance(tools, Iterable):
        raise ConfigurationError(f"tools is a list of tools, or a callback that gives one, not {a_type(tools)}.")
    return tools if callable(tools) else _distinct(as_tools(tools or ()))


def _distinct(tools: list[Tool]) -> list[Tool]:
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigurationError(f"Two tools are called {twice}. Rename one with @tool(name=...).")
    return tools
