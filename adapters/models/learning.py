"""What a server's refusals have shown about how to write requests for it."""

import threading
from collections.abc import Hashable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from cachetools import TTLCache

from turnlog.domain.text import canonical_json

ANY_VALUE = object()
_REMEMBERED_SECONDS = 600
_MOST_REMEMBERED = 1024

Company = tuple[Hashable, ...]
"""What else a request asked for."""


class _Key(NamedTuple):
    model: str
    name: str
    """What is adjusted."""
    refused: str | None
    """The one value that was refused, if others may be fine."""
    company: Company | None
    """That of the refused request, if the adjustment is only for others like it."""


class LearnedAdjustments:
    """A refusal may be a passing fault, or be misread. So an adjustment is on trial until a request with it has worked,
    and it is forgotten after ten minutes, when the usual request gets another try.
    """

    def __init__(self) -> None:
        self._on_trial: TTLCache[_Key, Any] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS, monotonic)
        self._proven: TTLCache[_Key, Any] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS, monotonic)
        self._lock = threading.Lock()
        """A large request is prepared in a thread."""

    def propose(self, model: str, name: str, value: Any, instead_of: Any, company: Company | None) -> None:
        refused = None if instead_of is ANY_VALUE else canonical_json(instead_of)
        with self._lock:
            self._on_trial[_Key(model, name, refused, company)] = value

    def changes(self, model: str, usual: Mapping[str, Any], company: Company | None = None) -> dict[str, Any]:
        """The values to use in place of some of these."""
        known = self._snapshot(self._proven) | self._snapshot(self._on_trial)
        keys = (
            _Key(model, name, refused, among)
            for name, value in usual.items()
            for refused in (None, canonical_json(value))
            for among in (None, company)
        )
        return {key.name: known[key] for key in keys if key in known} if known else {}

    def on_trial(self, model: str, adjustments: Mapping[str, Any], company: Company | None = None) -> set[str]:
        return {key.name for key in self._trials_among(model, adjustments, company)}

    def settle(self, model: str, adjustments: Mapping[str, Any], company: Company, *, worked: bool) -> None:
        """End the trials that a request with these adjustments took part in."""
        for key, value in self._trials_among(model, adjustments, company).items():
            with self._lock:
                self._on_trial.pop(key, None)
                if worked:
                    self._proven[key] = value

    def _trials_among(self, model: str, adjustments: Mapping[str, Any], company: Company | None) -> dict[_Key, Any]:
        return {
            key: value
            for key, value in self._snapshot(self._on_trial).items()
            if key.model == model and key.company in (None, company) and (key.name, value) in adjustments.items()
        }

    def _snapshot(self, cache: "TTLCache[_Key, Any]") -> dict[_Key, Any]:
        with self._lock, cache.timer:  # Holds the cache's clock still, so that nothing expires while it is read.
            return dict(cache)
