"""Strategies, experiments and mentions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from pydantic import SecretStr

from turnlog.adapters.catalog.backend import CatalogBackend
from turnlog.adapters.catalog.folder import SAMPLE_CATALOG, CatalogFolder
from turnlog.adapters.wdk.sites import SITES, address_of
from turnlog.commands.agent.context import TurnContext
from turnlog.commands.ports.search import SearchBackend, Site
from turnlog.commands.runtime.concurrency import call
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.extraction import Extraction
from turnlog.commands.strategy.mentions import Mentions
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.site_sync import SiteSync
from turnlog.commands.strategy.strategies import Strategies
from turnlog.commands.strategy.tools import strategy_domain
from turnlog.domain.options import Mention
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.state import LOCAL_SITE
from turnlog.features.base import AppBase, ClientBase, Runtime
from turnlog.projections.mentions import MentionsProjector
from turnlog.projections.ports import ReadModels
from turnlog.projections.strategies.projector import StrategiesProjector
from turnlog.settings.strategy import StrategySettings

if TYPE_CHECKING:
    from turnlog.adapters.wdk.service import WdkService


class Backends:
    def __init__(self, settings: StrategySettings) -> None:
        self._settings = settings
        self._catalog = CatalogBackend(CatalogFolder((settings.catalog or SAMPLE_CATALOG).expanduser().absolute()))
        self._wdk: WdkService | None = None

    def sites(self) -> Sequence[Site]:
        catalog = "The operator's lists of ids" if self._settings.catalog else "Made-up sample lists, not real genes"
        return [Site(LOCAL_SITE, catalog), *(Site(site_id, about) for site_id, (_, about) in SITES.items())]

    def open(self, site_id: str | None, context: TurnContext) -> SearchBackend:
        if site_id is None:
            return self._catalog
        settings = self._settings
        site = address_of(site_id, settings.wdk_url)
        if self._wdk is None:
            from turnlog.adapters.wdk.service import WdkService
            from turnlog.adapters.wdk.transport import Patience

            self._wdk = WdkService(
                Patience(settings.wdk_timeout_seconds, settings.wdk_retry_seconds, settings.wdk_wait_seconds)
            )

        async def token() -> str | None:
            given = await call(settings.wdk_token, context) if callable(settings.wdk_token) else settings.wdk_token
            return given.get_secret_value() if isinstance(given, SecretStr) else given

        return self._wdk.open(site, token)

    async def close(self) -> None:
        if self._wdk:
            await self._wdk.close()


class StrategyApp(AppBase):
    _repository: StrategyRepository

    def _install(self, runtime: Runtime) -> None:
        super()._install(runtime)
        services, backends = runtime.services, Backends(self._settings)
        self._repository = StrategyRepository(services.log, services.conversations, backends, self._settings.max_steps)
        extraction = Extraction(self._repository, self._settings.extractors)
        runtime.read_models.add(StrategiesProjector())
        runtime.read_models.add(MentionsProjector())
        self._setup.domains["strategy"] = strategy_domain(self._repository, extraction)
        services.hooks.on_result.append(extraction.on_result)
        services.hooks.context.append(Mentions(runtime.read_models, services.config.max_mentions).turn_context)
        services.hooks.on_close.append(backends.close)


class StrategyClient(ClientBase):
    @property
    def strategies(self) -> Strategies:
        return Strategies(*self._strategy_parts())

    @property
    def experiments(self) -> Experiments:
        return Experiments(*self._strategy_parts())

    async def build_mention_context(self, mentions: Iterable[Mention | Mapping[str, Any]] | None) -> str:
        """The Markdown for those of these strategies and experiments that are this user's; "" if none is."""
        runtime = self._open
        resolver = Mentions(runtime.read_models, runtime.services.config.max_mentions)
        return await resolver.build_context(self._owner, mentions)

    @property
    def _site_sync(self) -> SiteSync:
        return SiteSync(*self._strategy_parts())

    def _strategy_parts(self) -> tuple[StrategyRepository, ReadModels, Owner]:
        read_models = self._open.read_models
        return cast(StrategyApp, self._app)._repository, read_models, self._owner
