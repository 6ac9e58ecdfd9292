"""A site's searches and their parameters."""

import contextlib
import difflib
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from turnlog.adapters.wdk.replies import expected_shape, read_search
from turnlog.adapters.wdk.sites import SiteAddress
from turnlog.adapters.wdk.transport import Transport
from turnlog.domain.strategy.errors import InvalidEditError, SearchNotFoundError, WdkError, quoted
from turnlog.domain.strategy.parameters import Search, encode

_LIST_LIFE_SECONDS = 3600
_LISTS_KEPT = 64

SearchLists = dict[tuple[str, str], tuple[float, Sequence[Search]]]
"""By service and record type, with their expiry. They are megabytes to fetch, and the same for every user."""


class SiteSearches:
    def __init__(self, transport: Transport, site: SiteAddress, lists: SearchLists) -> None:
        self._transport, self._site, self._lists = transport, site, lists
        self._specs: dict[tuple[str, str], Search] = {}
        """Not shared, since a vocabulary may list a user's own datasets."""

    async def record_types(self) -> list[str]:
        reply = await self._transport.request("GET", "/record-types")
        with expected_shape():
            return [item if isinstance(item, str) else item["urlSegment"] for item in reply]

    async def listed(self, record_type: str | None) -> Sequence[Search]:
        record_type = self._settled(record_type)
        key = self._site.service, record_type
        expiry, searches = self._lists.get(key, (0, ()))
        if expiry > time.monotonic():
            return searches
        try:
            reply = await self._transport.request("GET", _path(record_type))
        except WdkError as error:
            if error.status != 404:
                raise
            raise SearchNotFoundError(
                f"There is no record type {quoted(record_type)}. Call get_record_types."
            ) from None
        with expected_shape():
            searches = [read_search(item, record_type) for item in reply]
        if len(self._lists) >= _LISTS_KEPT:
            del self._lists[next(iter(self._lists))]
        self._lists[key] = time.monotonic() + _LIST_LIFE_SECONDS, searches
        return searches

    async def describe(self, name: str, record_type: str | None, values: Mapping[str, Any]) -> Search:
        settled = self._settled(record_type)
        search = await self._spec(name, settled)
        if search is None and record_type == "gene":
            search = await self._spec(name, settled := "gene")
        if search is None:
            raise await self._not_found(name, self._settled(record_type))
        return await self._in_context(search, settled, values)

    def _settled(self, record_type: str | None) -> str:
        """Searches for genes are kept under `transcript`."""
        return "transcript" if record_type == "gene" else record_type or self._site.usual_record_type

    async def _spec(self, name: str, record_type: str) -> Search | None:
        if (record_type, name) not in self._specs:
            try:
                reply = await self._transport.request("GET", _path(record_type, name))
            except WdkError as error:
                if error.status == 404:
                    return None
                raise
            with expected_shape():
                self._specs[record_type, name] = read_search(reply["searchData"], record_type)
        return self._specs[record_type, name]

    async def _in_context(self, search: Search, record_type: str, values: Mapping[str, Any]) -> Search:
        """Refresh the vocabularies that depend on given values, a level at a time."""
        context: dict[str, str] = {}
        for _ in search.parameters:
            known = dict(context)
            for parameter in search.parameters:
                if parameter.dependents and parameter.name in values:
                    # Its own vocabulary may not be refreshed yet. If the value is truly wrong, encoding says so later.
                    with contextlib.suppress(InvalidEditError):
                        known[parameter.name] = encode(parameter, values[parameter.name]) or ""
            if known == context:
                break
            context = known
            path = _path(record_type, search.name)
            reply = await self._transport.request("POST", path, {"contextParamValues": context})
            with expected_shape():
                search = read_search(reply["searchData"], record_type)
        return search

    async def _not_found(self, name: str, record_type: str) -> SearchNotFoundError:
        names: dict[str, str] = {}
        with contextlib.suppress(WdkError, SearchNotFoundError):
            names = {search.name.casefold(): search.name for search in await self.listed(record_type)}
        return SearchNotFoundError(
            f"{self._site.id} has no search {quoted(name)} for the record type {quoted(record_type)}. "
            "Find its exact name with search_for_searches.",
            searchName=name,
            recordTypeHint=self._site.usual_record_type,
            similar=[names[close] for close in difflib.get_close_matches(name[:200].casefold(), names, n=5)],
        )


def _path(record_type: str, name: str | None = None) -> str:
    path = f"/record-types/{_segment(record_type)}/searches"
    return path if name is None else f"{path}/{_segment(name)}?expandParams=true"


def _segment(text: str) -> str:
    """A model's text stays one segment of the path, even if it is `..`."""
    return quote(text[:300], safe="", errors="replace").replace(".", "%2E") or "-"
