"""Which model, prompt, tools and agent a turn gets."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, Protocol, cast

from cachetools import LRUCache

from turnlog.commands.agent.context import TurnContext, handed_out
from turnlog.commands.agent.fallback import Fallback, chain_of
from turnlog.commands.agent.guards import Guards
from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.tools import Tool
from turnlog.commands.agent.typed_answer import TypeCheck, type_errors
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.callbacks import call
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.base import Event
from turnlog.domain.host_events import HostEvents
from turnlog.domain.turn.usage import TokenCounts

Callback = Callable[[TurnContext], Any]


class Agent(Protocol):
    """Answers a turn in place of the built-in loop. turnlog emits the turn's opening and closing events."""

    def run(self, ctx: TurnContext, /) -> AsyncIterator[Event | str]: ...


@dataclass
class Setup:
    """How the application wants its turns answered. A callback may be sync or async."""

    model: str | Model | Fallback | Callback = "mock"
    system_prompt: str | Callback = ""
    tools: Sequence[Tool] | Callback = ()
    domain: str = "generic"
    domains: dict[str, Domain] = field(default_factory=lambda: {"generic": Domain("generic")})
    before_model_call: Callback | None = None
    create_agent: Callback | None = None
    resolve_model_id: Callback | None = None
    events: HostEvents = field(default_factory=HostEvents)
    mentions: Mapping[str, Callable[[TurnContext, str], Any]] = field(default_factory=dict)
    guards: Guards = field(default_factory=Guards)
    type_checks: MutableMapping[str, TypeCheck] = field(default_factory=lambda: LRUCache(10_000))
    """By turn, the validators of its `output_type`. Only the process that accepted the turn has them."""

    def keep_type(self, operation_id: str, output_type: object) -> None:
        if output_type is not None and not isinstance(output_type, Mapping):
            self.type_checks[operation_id] = partial(type_errors, output_type)

    @property
    def fixed_models(self) -> list[str | Model]:
        """All that the application and its domains name, as far as no callback chooses."""
        given = [None if self.chooses_model else self.model, *(domain.model for domain in self.domains.values())]
        return [model for item in given if item is not None for model in chain_of(item)]

    @property
    def has_one_model(self) -> bool:
        """Otherwise the model of a conversation's last turn says nothing of the next one's, unless it was asked for."""
        has_more = isinstance(self.model, Fallback) or any(domain.model for domain in self.domains.values())
        return not (self.chooses_model or has_more)

    @property
    def chooses_model(self) -> bool:
        """Whether `model` is a callback."""
        return callable(self.model) and not hasattr(self.model, "stream")

    def named_domain(self, name: str) -> Domain:
        if name not in self.domains:
            raise ConfigurationError(f"Unknown domain {name[:200]!r}. Use {', '.join(sorted(self.domains))}.")
        return self.domains[name]


class Models:
    def __init__(self, build: Callable[[str], Model], providers: Collection[str], given: Sequence[Model] = ()) -> None:
        self._build = build
        self._providers = providers
        self._given = {model.id: model for model in given}
        self._built: LRUCache[str, Model] = LRUCache(64)
        self._roots: dict[str, Model] = {}
        """One built model for each provider, whose client the others share."""

    async def chain(self, setup: Setup, context: TurnContext) -> tuple[str | Model, ...]:
        """The application's model for this turn, and then its backups."""
        if (domain := setup.domains.get(context.domain)) and domain.model:
            return chain_of(domain.model)
        return chain_of(
            await call(cast(Callback, setup.model), handed_out(context)) if setup.chooses_model else setup.model
        )

    async def default(self, setup: Setup, context: TurnContext) -> str | Model:
        return (await self.chain(setup, context))[0]

    def member(self, chain: Sequence[str | Model], place: int) -> Model:
        model = chain[place]
        return self.resolve(model if place else None, chain[0]) if isinstance(model, str) else model

    @property
    def given_ids(self) -> Collection[str]:
        return self._given.keys()

    def is_given(self, model_id: str) -> bool:
        """Whether the application offers a model object with this id."""
        return model_id in self._given

    def resolve(self, wanted: str | None, default: str | Model) -> Model:
        """A model of the default's provider uses its client, and so the key of the tenant that it was made for."""
        own = (default if isinstance(default, str) else default.id).partition("/")[0]
        if wanted and wanted != own and wanted in self._providers and (given := self._given_for(wanted)):
            return given
        if isinstance(default, str):
            named = wanted and wanted.partition("/")[0] in self._providers
            return self.named(wanted) if wanted and named else self.resolve(wanted, self.named(default))
        if wanted is None or wanted == default.id:
            return default
        if wanted in self._given:
            return self._given[wanted]
        provider, _, name = wanted.partition("/")
        if provider == own:
            return default.sibling(name) if name else default
        if provider in self._providers or "/" not in default.id:
            return self.named(wanted)
        return default.sibling(wanted)

    def price(self, setup: Setup, model_id: str, counts: TokenCounts) -> Decimal | None:
        """For a call that another worker made. None where finding its model would need the user's callback."""
        given = {model.id: model for model in setup.fixed_models if not isinstance(model, str)}
        with suppress(ConfigurationError):
            if model_id in given:
                return given[model_id].price(counts)
            if not setup.chooses_model:
                return self.resolve(model_id, chain_of(setup.model)[0]).price(counts)
        return None

    def named(self, spec: str) -> Model:
        model = self._given.get(spec) or self._built.get(spec)
        if model is None:
            provider, _, name = spec.partition("/")
            root = self._roots.get(provider) or self._given_for(provider)
            model = root.sibling(name) if root and name and "/" in root.id else self._build(spec)
            if root is None:
                self._roots[provider] = model
            self._built[spec] = model
        return model

    def _given_for(self, provider: str) -> Model | None:
        return next((model for model in self._given.values() if model.id.startswith(f"{provider}/")), None)

    async def aclose(self) -> None:
        for model in self._roots.values():
            await model.aclose()
