"""What each feature's part of `Turnlog` and `Client` may rely on. All of it is internal."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from turnlog.commands.agent.models import Setup
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.services import Services
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.owner import Owner
from turnlog.projections.engine import ProjectionEngine
from turnlog.projections.ports import Projector
from turnlog.settings import Settings


@dataclass(frozen=True)
class Runtime:
    """The parts that exist while an application is open."""

    services: Services
    worker: Worker
    read_models: ProjectionEngine
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


def _current_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class AppBase:
    _settings: Settings
    _setup: Setup
    _models: Sequence[Model]
    _projectors: Sequence[Projector]
    _runtime: Runtime | None = None

    if TYPE_CHECKING:  # `Turnlog` has these.

        async def __aenter__(self) -> Self: ...

        async def __aexit__(self, *_: object) -> None: ...

        def _derive(self, *, own_turns_only: bool = False, **changes: Any) -> "AppBase": ...

    def _install(self, runtime: Runtime) -> None:
        """Add this feature's projectors, hooks and domains, at each opening. Overrides call this first."""

    async def _prepare(self) -> None:
        """Do this feature's slow work, after `_install` and before any turn runs. Overrides call this first."""

    @property
    def _open(self) -> Runtime:
        if self._runtime is None:
            raise ConfigurationError("The application is not open. Use it inside `async with app:`.")
        if _current_loop() not in (None, self._runtime.loop):
            raise ConfigurationError(
                "The application was opened on another event loop. Open one for each loop, "
                "or send the call there with asyncio.run_coroutine_threadsafe."
            )
        return self._runtime


class ClientBase:
    def __init__(self, app: AppBase, owner: Owner) -> None:
        self._app = app
        self._owner = owner

    @property
    def tenant_id(self) -> str:
        return self._owner.tenant_id

    @property
    def user_id(self) -> str:
        return self._owner.user_id

    @property
    def _open(self) -> Runtime:
        return self._app._open
