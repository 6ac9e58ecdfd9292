"""A site's searches and their parameters."""

import contextlib
import difflib
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from cachetools import Cache

from turnlog.adapters.wdk.replies import expected_shape, read_search, suppress_status
from turnlog.adapters.wdk.sites import SiteAddress
from turnlog.adapters.wdk.transport import Transport
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import InvalidEditError, SearchNotFoundError, WdkError
from turnlog.domain.strategy.parameters import Search, encode

SearchLists = Cache[tuple[str, str], Sequence[Search]]
"""Each site's searches, by service and record type. They are megabytes to fetch, and the same for every user."""


class SiteSearches:
    def __init__(self, transport: Transport, site: SiteAddress, lists: SearchLists) -> None:
        self._transport, self._site, self._lists = transport, site, lists
        self._specs: dict[tuple[str, str], Search] = {}
        """Cached for this user alone, since a vocabulary may list a user's own datasets."""

    async def record_types(self) -> list[str]:
        reply = await self._transport.request("GET", "/record-types")
        with expected_shape():
            return [item if isinstance(item, str) else item["urlSegment"] for item in reply]

    async def listed(self, record_type: str | None) -> Sequence[Search]:
        record_type = self._wdk_record_type(record_type)
        key = self._site.service, record_type
        if (searches := self._lists.get(key)) is not None:
            return searches
        with suppress_status(404):
            reply = await self._transport.request("GET", _path(record_type))
            with expected_shape():
                searches = self._lists[key] = [read_search(item, record_type) for item in reply]
            return searches
        raise SearchNotFoundError(f"There is no record type {quoted(record_type)}. Call get_record_types.")

    async def describe(self, name: str, record_type: str | None, values: Mapping[str, Any]) -> Search:
        wdk_type = self._wdk_record_type(record_type)
        search = await self._spec(name, wdk_type)
        if search is None and record_type == "gene":
            search = await self._spec(name, wdk_type := "gene")
        if search is None:
            raise await self._not_found(name, self._wdk_record_type(record_type))
        return await self._in_context(search, wdk_type, values)

    def _wdk_record_type(self, record_type: str | None) -> str:
        """Searches for genes are kept under `transcript`."""
        return "transcript" if record_type == "gene" else record_type or self._site.usual_record_type

    async def _spec(self, name: str, record_type: str) -> Search | None:
        if (record_type, name) not in self._specs:
            with suppress_status(404):
                reply = await self._transport.request("GET", _path(record_type, name))
                with expected_shape():
                    self._specs[record_type, name] = read_search(reply["searchData"], record_type)
        return self._specs.get((record_type, name))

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
    """Escape a model's text so that it stays one path segment, even if it is `..`."""
    return quote(text[:300], safe="", errors="replace").replace(".", "%2E") or "-"
