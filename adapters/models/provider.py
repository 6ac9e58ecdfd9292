"""What the models behind an SDK share: one attempt, from a prepared body to a reply or a clear error."""

import asyncio
import copy
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, ClassVar, Protocol, Self, cast
from urllib.parse import urlsplit

from turnlog.adapters.models.connection import Connection
from turnlog.adapters.models.echoes import without_echoes
from turnlog.adapters.models.errors import ProviderFault, model_error
from turnlog.adapters.models.learning import LearnedAdjustments
from turnlog.adapters.models.optional_fields import (
    Amendment,
    amended,
    amendments,
    company_of,
    depends_on_company,
    notices_of,
    optional_fields,
)
from turnlog.adapters.models.pacing import Pacing
from turnlog.adapters.models.policy_blocks import comes_from_policy
from turnlog.adapters.models.prices import Listing, tier_of
from turnlog.adapters.models.refusals import Refusals, quirks_asked_for
from turnlog.adapters.models.stop_reasons import notice_if_unknown
from turnlog.adapters.models.storable import storable
from turnlog.adapters.models.stream_limit import StreamLimit
from turnlog.adapters.models.transcript import Json, Prefix, Quirk, Recipient
from turnlog.adapters.models.typed.asking import SCHEMA_IN, Asking, Place, refuses_field, subject_of
from turnlog.adapters.models.typed.prompt import with_schema
from turnlog.adapters.models.typed.schema import plain_schema
from turnlog.commands.ports.model import ModelItem, ModelReply, ModelRequest, Prepared, RequestSent, as_policy_block
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import (
    ConfigurationError,
    ContextOverflowError,
    ModelError,
    RequestAmendedError,
    RequestRejectedError,
)
from turnlog.domain.events.turn import DELTAS
from turnlog.domain.files import files_in
from turnlog.domain.turn.usage import TokenCounts

OWN_KEYS = frozenset({"model", "system", "instructions", "messages", "input", "tools", "stream"})


class StreamReader(Protocol):
    """Turns the events of one provider stream into model items."""

    def feed(self, event: Json) -> Iterable[ModelItem]: ...

    @property
    def complete(self) -> bool:
        """Whether the reply came to its end. The SDKs raise nothing when a stream stops half way."""

    def has_ended(self) -> bool:
        """Whether its very last event has come. The usage may follow a reply that is `complete`."""

    def finish(self) -> Iterable[ModelItem]:
        """Yield any items that were held back, and then the `ModelReply`."""


@dataclass(frozen=True)
class Endpoint:
    resource: str
    required: tuple[str, ...]
    """The body's keys that the SDK wants as named arguments."""
    fold: StreamReader


class ProviderModel(ABC):
    default_window: ClassVar[int]
    _base_model_checked: bool

    def __init__(
        self,
        provider: str,
        name: str,
        base_model: str | None,
        connection: Connection,
        context_window: int | None,
        media_types: Collection[str] | None,
        extra_body: Mapping[str, Any] | None,
    ) -> None:
        if context_window is not None and context_window <= 0:
            raise ConfigurationError("context_window must be a positive number of tokens.")
        self._provider = provider
        self._connection = connection
        self._window = context_window
        self._media_types = media_types
        self._extra_body: Json = plain_json("extra_body", dict(extra_body or {}))
        if clashes := sorted(self._extra_body.keys() & OWN_KEYS):
            raise ConfigurationError(f"extra_body can't set {', '.join(clashes)}: turnlog writes that itself.")
        self._refusals = Refusals()
        self._learned = LearnedAdjustments()
        self._original = self
        self._rename(name, base_model)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"

    @property
    def id(self) -> str:
        """The model's id in the log: `provider/name`."""
        return f"{self._provider}/{self._name}"

    @property
    def server(self) -> str:
        """Where its requests go. A name is only ever sent to the server that it was chosen for."""
        address = urlsplit(self._connection.base_url)
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"

    @property
    def context_window(self) -> int:
        """The most tokens that a call may hold: as given, else from the price table, else the provider's default."""
        return self._window or self._listing.context_window or self.default_window

    def sibling(self, name: str) -> Self:
        """Another model on the same server. It has all of this one's settings but those that describe the model."""
        if name == self._name:
            return self
        if name == self._original._name:
            return cast(Self, self._original)
        other = copy.copy(self)
        other._window = other._media_types = None
        other._rename(name, None)
        return other

    async def load(self) -> None:
        if not (self._listing.is_loaded and self._connection.is_open):
            await asyncio.to_thread(lambda: (self._connection.open(), self._listing.entry))
        if self._base_model and not self._base_model_checked:
            self._base_model_checked = True
            if self._listing.entry is None:
                advice = "The price table lacks it, so its cost and window are unknown. Check its spelling."
                get_logger().warning("base_model_unknown", model=self.id, base_model=self._base_model, advice=advice)

    @abstractmethod
    def prepare(self, request: ModelRequest) -> Prepared: ...

    async def stream(self, prepared: Prepared) -> AsyncGenerator[ModelItem, None]:
        await self.load()
        endpoint = self._endpoint(prepared)
        fold, received = endpoint.fold, False
        limit, pacing = StreamLimit(prepared.request.max_stream_bytes), Pacing()
        has_files = bool(files_in(prepared.request.messages))
        events = self._connection.events(
            endpoint.resource,
            prepared.body,
            endpoint.required,
            limit,
            pacing,
            has_files=has_files,
            has_ended=fold.has_ended,
        )
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, RequestSent):
                        yield event
                        continue
                    received, pacing.in_deltas = True, False
                    for item in fold.feed(event):
                        limit.since_output = 0
                        if type(item) is str or type(item) in DELTAS:
                            pacing.in_deltas = not fold.complete
                        yield item
            if not fold.complete:
                trouble = "ended before the answer was complete" if received else "was empty, so check the base URL"
                raise ModelError(f"{self.id}: the provider's stream {trouble}.", retryable=True)
            self._settle(prepared, worked=True)
            for item in fold.finish():
                if isinstance(item, ModelReply):
                    for notice in notice_if_unknown(item.stop_reason):
                        yield notice
                    item = replace(item, parts=[*map(storable, item.parts)])
                yield item
        except ProviderFault as fault:
            fault.own_words = await asyncio.to_thread(without_echoes, fault.detail, prepared.request)
            refusal = self._error_of(prepared, fault)
            refusal.http_status = fault.effective_status
            raise self._failed(prepared, refusal) from None
        except ModelError as error:
            self._failed(prepared, error)
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            malformed = ModelError(f"{self.id}: the provider's stream is malformed.", retryable=True)
            raise self._failed(prepared, malformed) from error

    def price(self, counts: TokenCounts) -> Decimal | None:
        """The tier that `extra_body` asks for counts unless the reply names another."""
        return self._listing.price(replace(counts, tier={**tier_of(self._extra_body), **counts.tier}))

    async def aclose(self) -> None:
        await self._connection.aclose()

    @abstractmethod
    def _endpoint(self, prepared: Prepared) -> Endpoint: ...

    def _prefix(
        self,
        request: ModelRequest,
        system: str,
        tools: list[Json],
        usual_media: Collection[str],
        usual_quirks: Callable[[Recipient], Iterable[Quirk]],
        adjustments: Json,
    ) -> Prefix:
        """The usual quirks are added to `adjustments`, so that a request that was logged without one reruns without."""
        recipient = self._refusals.recipient(self.id, usual_media if self._media_types is None else self._media_types)
        recipient = replace(recipient, base_model=self._base_model or "")
        if request.adjustments is None:
            adjustments |= {quirk.value: True for quirk in usual_quirks(recipient)}
        quirks = [quirk for quirk in Quirk if adjustments.get(quirk)]
        recipient = replace(recipient, pdf_as_image=bool(adjustments.get("pdf_as_image")), quirks=quirks)
        return Prefix(recipient, system, tools)

    def _asking(
        self, request: ModelRequest, adjustments: Json, path: str, usual: Place, write: Callable[[Json], Json | None]
    ) -> Asking:
        """Choose where the answer's schema goes, and add that to `adjustments`. `write` gives the field at `path`."""
        if request.output_schema is None:
            return Asking(request.system)
        if request.adjustments is None:
            adjustments |= self._learned.changes(self._name, {SCHEMA_IN: subject_of(request)})
            if self._extra_body.get(path.partition(".")[0], True) is None:
                adjustments[SCHEMA_IN] = "prompt"
        place = adjustments.get(SCHEMA_IN, usual)
        schema = None if place == "prompt" else plain_schema(request.output_schema)
        value = None if schema is None else write(schema)
        adjustments[SCHEMA_IN] = place = place if value else "prompt"
        system = request.system if place == "field" else with_schema(request.system, request.output_schema)
        return Asking(system, path, value)

    def _adjustments(self, request: ModelRequest, usual: Json) -> Json:
        """What this model usually needs, as changed by what its server has refused. A rerun gives its own."""
        if request.adjustments is not None:
            return dict(request.adjustments)
        usual = {quirk.value: False for quirk in Quirk} | usual
        named = {"base_model": self._base_model} if self._base_model else {}
        needed = {name: value for name, value in usual.items() if value}
        return named | needed | self._learned.changes(self._name, usual) | self._refusals.adjustments(self.id, request)

    def _with_settings(self, body: Json, options: Json, notices: list[str]) -> Json:
        """Add `extra_body`, and then a turn's options. A key that `extra_body` sets to None is left out."""
        removed = {key for key, value in self._extra_body.items() if value is None}
        asked = [key for key in options if key in removed and key != "include"]  # No turn asks for `include`.
        notices += [left_out(self.id, key, " (its extra_body says so)") for key in asked]
        return {key: value for key, value in (body | self._extra_body | options).items() if key not in removed}

    def _without_refused(self, request: ModelRequest, body: Json, adjustments: Json, notices: list[str]) -> Json:
        """Amend the optional fields that the server has refused, and add to `adjustments` and `notices`."""
        if request.adjustments is None:
            company = company_of(request, body)
            changes = self._learned.changes(self._name, self._optional_fields(body), company)
            adjustments |= changes
            notices += notices_of(self.id, changes, self._learned.on_trial(self._name, changes, company))
        return amended(body, adjustments)

    def _optional_fields(self, body: Json) -> Json:
        """What the host put in `extra_body` is meant, so its refusal fails the turn."""
        return optional_fields({key: value for key, value in body.items() if value != self._extra_body.get(key)})

    def _amendments(self, prepared: Prepared, fault: ProviderFault, error: ModelError) -> Sequence[Amendment]:
        """The changes to the request's form that this failure asks for."""
        if not isinstance(error, RequestRejectedError) or isinstance(error, ContextOverflowError):
            return ()
        # A field is amended once. Its replacement, such as the limit's other name, stands or fails the call.
        done = {*prepared.adjustments, *map(str, prepared.adjustments.values())}
        fields = {path: value for path, value in self._optional_fields(prepared.body).items() if path not in done}
        return list(amendments(fields, fault))

    def _error_of(self, prepared: Prepared, fault: ProviderFault) -> ModelError:
        error = model_error(self.id, fault, self._connection.secrets)
        # First, since such a refusal quotes the schema, whose words may look like any other trouble.
        if refuses_field(prepared.adjustments, fault) and not fault.has_filter_code:
            self._learned.propose(self._name, SCHEMA_IN, "prompt", subject_of(prepared.request), None)
            return RequestAmendedError(str(error))
        if comes_from_policy(fault, error):
            error.retryable = False
            as_policy_block(error)
        if fault.is_moderated:
            return error
        quirks = [Amendment(quirk.value, True) for quirk in quirks_asked_for(prepared, fault)]
        changes = quirks or (() if fault.is_busy else self._amendments(prepared, fault, error))
        for change in changes:
            company = company_of(prepared.request, prepared.body) if depends_on_company(change.name) else None
            self._learned.propose(self._name, *change, company)
        return RequestAmendedError(str(error)) if changes else self._refusals.learn(prepared, fault, error)

    def _failed(self, prepared: Prepared, error: ModelError) -> ModelError:
        if not isinstance(error, RequestAmendedError):
            self._settle(prepared, worked=False)
        return error

    def _settle(self, prepared: Prepared, *, worked: bool) -> None:
        company = company_of(prepared.request, prepared.body)
        self._learned.settle(self._name, prepared.adjustments, company, worked=worked)

    def _rename(self, name: str, base_model: str | None) -> None:
        self._name = _checked_name(name)
        self._base_model = None if base_model is None else _checked_name(base_model)
        self._base_model_checked = False
        self._listing: Listing = Listing(self._name, self._connection.base_url, self._base_model)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ConfigurationError(f"{name!r} is not the name of a model.")
    return name.strip()


def plain_json(name: str, value: Any) -> Any:
    """Copy a setting, and check that it is plain JSON, since it goes into request bodies and so into the log."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{name} must be plain JSON: {error}") from error


def left_out(model: str, option: str, reason: str = "") -> str:
    return f"{model} does not take {option}{reason}, so it was left out."
