"""Which model answers a turn: the one that it names, else the one that its conversation has, else the default."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from turnlog.commands.agent.context import TurnContext, handed_out
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.callbacks import call
from turnlog.domain.batches import batches
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.base import is_reference
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.options import DEFAULT_MODEL, ModelOrigin
from turnlog.domain.turn.aggregate import Turn

_MOCK = "mock"


class ModelChoice(NamedTuple):
    model: Model
    asked: bool = False
    """A turn of the conversation asked for it."""
    notice: str | None = None
    """Why it is not the model that the conversation had."""
    instead_of: str | Model | None = None
    """The default, if this model was only remembered. It takes over should the provider have retired this one."""
    backups: Sequence[Model] = ()
    """Those that take over if it fails."""

    @property
    def origin(self) -> ModelOrigin:
        return _origin(_server(self.model), self.asked)


@dataclass(frozen=True)
class ModelChooser:
    setup: Setup
    models: Models
    store: EventStore

    async def choose(self, context: TurnContext, conversation: Conversation | None, turn: Turn | None) -> ModelChoice:
        """`turn` has a model already if it goes on after a wait or a crash."""
        chain = await self.models.chain(self.setup, context)
        if len(chain) == 1:
            return await self._choose(context, conversation, turn, chain[0])
        primary, *backups = members = [self.models.member(chain, place) for place in range(len(chain))]
        if turn and 0 < turn.fallbacks < len(chain):
            return ModelChoice(members[turn.fallbacks], backups=members[turn.fallbacks + 1 :])
        choice = await self._choose(context, conversation, turn, primary)
        if choice.model.id == primary.id:
            return choice._replace(backups=backups)
        return choice

    async def _choose(
        self, context: TurnContext, conversation: Conversation | None, turn: Turn | None, default: str | Model
    ) -> ModelChoice:
        options, domain = context.options, self.setup.domains.get(context.domain)
        if context.parent_id and domain and domain.model:  # What the user asked for was the parent's model.
            conversation = None
        if turn and turn.request:
            origin = turn.request.origin or ModelOrigin(asked=options.names_model or None)
            named = options.names_model or self.setup.resolve_model_id is not None
            choice = self._keep(turn.request.model, origin, default, named=named)
            if choice.notice and choice.model.id == _MOCK:
                raise ConfigurationError(f"The turn began with {turn.request.model}, which this worker doesn't have.")
            return choice
        if wanted := await self.ruled(context) or options.model_id:
            return ModelChoice(self.models.resolve(wanted, default), asked=options.names_model)
        provider, last = options.provider_override, await self._remembered(context, conversation)
        if last and (provider is None or last[0].startswith(f"{provider}/")):
            choice = self._keep(*last, default, instead=provider)
            return choice._replace(asked=choice.asked or options.names_model)
        return ModelChoice(self.models.resolve(provider, default), asked=options.names_model)

    async def id_for_own_agent(self, context: TurnContext, conversation: Conversation) -> str:
        """The agent makes its own calls, so any name will do but that of a stand-in."""
        options = context.options
        if options.model_id:
            return options.model_id
        provider, last = options.provider_override, await self._remembered(context, conversation)
        is_stand_in = last and (last[0] == _MOCK or (last[1].server == "" and not last[1].own_agent))
        if last and not is_stand_in and (provider is None or last[0].startswith(f"{provider}/")):
            return last[0]
        default = provider or await self.models.default(self.setup, context)
        return default if isinstance(default, str) else default.id

    async def ruled(self, context: TurnContext) -> str | None:
        """What the application's `resolve_model_id_fn` says."""
        rule = self.setup.resolve_model_id
        chosen = await call(rule, handed_out(context)) if rule else None
        if chosen is not None and not isinstance(chosen, str):
            raise ConfigurationError(f"resolve_model_id_fn must give a model's id, not {type(chosen).__name__}.")
        return chosen or None

    def after_retirement(self, choice: ModelChoice) -> ModelChoice | None:
        """What answers once the provider has said that it doesn't know the chosen model."""
        model = choice.instead_of and self.models.resolve(None, choice.instead_of)
        if not model or model.id in (choice.model.id, _MOCK):
            return None
        return ModelChoice(model, notice=f"The provider no longer has {choice.model.id}, so {model.id} answers.")

    def _keep(
        self, name: str, origin: ModelOrigin, default: str | Model, *, named: bool = False, instead: str | None = None
    ) -> ModelChoice:
        """Go on with an earlier model, if it is real and its name would go to the server that it went to then."""
        asked, moved = bool(origin.asked), False
        with suppress(ConfigurationError):
            # A mock or a script that was asked for stays only while the application has no real model either.
            may_stay = named or "/" in name or (asked and not _server(self.models.resolve(None, default)))
            if self.models.is_given(name) or (may_stay and not origin.own_agent):
                model = self.models.resolve(name, default)
                if model.id == name and (origin.server in (None, _server(model)) or self.models.is_given(name)):
                    return ModelChoice(model, asked, instead_of=None if named else default)
                moved = bool(origin.server)
        model = self.models.resolve(instead, default)
        if model.id == name:
            return ModelChoice(model, asked)
        if moved and model.id == _MOCK:
            raise ConfigurationError(
                f"The conversation's model, {name}, was on another server. Name one with model_override."
            )
        return ModelChoice(
            model, notice=f"The conversation's last model, {name}, is not used here, so {model.id} answers."
        )

    async def _remembered(
        self, context: TurnContext, conversation: Conversation | None
    ) -> tuple[str, ModelOrigin] | None:
        """The conversation's model, unless the turn, or the application's own choice, sets it aside."""
        if not conversation or not conversation.model or context.options.model_override == DEFAULT_MODEL:
            return None
        origin = conversation.model_origin
        if not self.setup.has_one_model:
            if origin.asked is None:
                origin = origin.model_copy(update={"asked": await self._was_asked(context, conversation)})
            if not origin.asked:
                return None
        return conversation.model, origin

    async def _was_asked(self, context: TurnContext, conversation: Conversation) -> bool:
        """For turns that did not log it with their model. The next turn does, so this is read once."""
        turn_ids = [entry for entry in conversation.entries_before(context.operation_id) if not is_reference(entry)]
        for batch in batches(turn_ids[::-1], 100):
            found = await self.store.admin.read(partial(_openings, batch))
            if any(opening.options.names_model for opening in found):
                return True
        return False


def _openings(turn_ids: Sequence[str], rows: Rows) -> list[UserMessageEvent]:
    found = rows.read_many(turn_ids, [UserMessageEvent.type]).values()
    return [item.event for events in found for item in events if isinstance(item.event, UserMessageEvent)]


def _server(model: Model) -> str:
    """A digest, since an address may be private. It is empty for a model that has no server."""
    address: str = getattr(model, "server", "")
    return address and hashlib.sha256(address.encode()).hexdigest()[:12]


@lru_cache(maxsize=256)
def _origin(server: str | None, asked: bool) -> ModelOrigin:
    """Shared, since each cached conversation keeps one."""
    return ModelOrigin(server=server, asked=asked)
