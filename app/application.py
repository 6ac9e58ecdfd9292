"""The application that a backend embeds."""

import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from turnlog import wiring
from turnlog.client import Client
from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.models import Agent, Callback, Setup
from turnlog.commands.agent.tools import Tool, as_tools
from turnlog.commands.ports.model import Model
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.owner import check_owner
from turnlog.features.debugging import DebuggingApp
from turnlog.features.http import HttpApp
from turnlog.features.integrations import IntegrationsApp
from turnlog.features.lifecycle import LifecycleApp
from turnlog.features.memory import MemoryApp
from turnlog.features.read_models import OperatorReads
from turnlog.features.strategy import StrategyApp
from turnlog.features.turns import TurnsApp
from turnlog.projections.ports import Projector
from turnlog.settings import read_settings


class Turnlog(TurnsApp, LifecycleApp, DebuggingApp, HttpApp, IntegrationsApp, MemoryApp, StrategyApp, OperatorReads):
    """A log, and the turns that run on it. Making one does no I/O; use it inside `async with`.

    `model`, `system_prompt` and `tools` may each be a callback that takes the turn's context. `models` are further
    ones that a turn may name. With `worker=False` it accepts and streams turns, but runs none. Any setting can be given
    as a keyword.
    """

    def __init__(
        self,
        dsn: str | os.PathLike[str] | None = None,
        *,
        model: str | Model | Callback | None = None,
        models: Sequence[Model] = (),
        tools: Sequence[Tool | Callable[..., Any]] | Callback = (),
        system_prompt: str | Callback = "",
        before_model_call: Callback | None = None,
        agent: Agent | None = None,
        domain: str = "generic",
        domains: Sequence[Domain] = (),
        projectors: Sequence[Projector] = (),
        worker: bool = True,
        create: bool = True,
        **settings: Any,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name not in ("self", "settings")}
        self._arguments.update(settings)
        given = {name: value for name, value in settings.items() if value is not None}
        self._settings = read_settings(**given, **({} if dsn is None else {"dsn": os.fspath(dsn)}))
        self._setup = Setup(
            model=self._settings.model if model is None else model,
            system_prompt=system_prompt or "",
            tools=_listed(tools),
            domain=domain,
            before_model_call=before_model_call,
            create_agent=None if agent is None else _giving(agent),
        )
        self._domains = [Domain(item.name, item.prompt, _distinct(as_tools(item.tools))) for item in domains]
        self._models = models
        self._projectors = projectors
        self._runs_turns = worker
        self._create = create
        self._own_turns_only = False
        self._stack: AsyncExitStack | None = None

    def configure(
        self, *, create_agent_fn: Callback | None = None, resolve_model_id_fn: Callback | None = None
    ) -> None:
        """Swap the agent, or the rule that gives a turn's model. Each callback takes the turn's context."""
        self._setup.create_agent = create_agent_fn or self._setup.create_agent
        self._setup.resolve_model_id = resolve_model_id_fn or self._setup.resolve_model_id

    def as_user(self, tenant_id: str, user_id: str) -> Client:
        return Client(self, check_owner(tenant_id, user_id))

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise ConfigurationError("The application is already open.")
        setup, stack = self._setup, AsyncExitStack()
        self._stack = stack
        try:
            models = wiring.make_models(setup, self._models, runs_turns=self._runs_turns)
            self._runtime = runtime = await wiring.assemble(
                stack, self._settings, setup, models, create=self._create, own_only=self._own_turns_only
            )
            self._install(runtime)
            await self._prepare()
            setup.domains.update({domain.name: domain for domain in self._domains})
            setup.named_domain(setup.domain)
            wiring.start(stack, runtime, runs_turns=self._runs_turns)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """Let running turns finish for `drain_seconds`, and hand the rest over to other workers or a restart."""
        stack, self._stack = self._stack, None
        try:
            if stack:
                await stack.aclose()
        finally:
            self._runtime = None

    def _derive(self, *, own_turns_only: bool = False, **changes: Any) -> "Turnlog":
        """A new, closed application like this one, with some arguments changed."""
        other = Turnlog(**{**self._arguments, **changes})
        if "agent" not in changes:
            other._setup.create_agent = self._setup.create_agent
        other._setup.resolve_model_id = self._setup.resolve_model_id
        other._own_turns_only = own_turns_only
        return other


def _giving(agent: Agent) -> Callback:
    if not callable(getattr(agent, "run", None)):
        hint = " For a graph, pass LangGraphAgent(graph)." if hasattr(agent, "astream_events") else ""
        raise ConfigurationError(f"agent must be an object with run(ctx), not {type(agent).__name__}.{hint}")

    async def create_agent(_: object) -> Agent:
        return agent

    return create_agent


def _listed(tools: Sequence[Tool | Callable[..., Any]] | Callback | None) -> Sequence[Tool] | Callback:
    if isinstance(tools, Tool):
        return [tools]
    return tools if callable(tools) else _distinct(as_tools(tools or ()))


def _distinct(tools: list[Tool]) -> list[Tool]:
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigurationError(f"Two tools are called {twice}. Rename one with @tool(name=...).")
    return tools
