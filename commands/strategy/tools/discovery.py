"""The tools that find searches or title the conversation. Their docstrings are written for the model."""

import asyncio
from typing import Annotated, Any

from pydantic import Field

from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.tools.editing import Parameters
from turnlog.commands.strategy.tools.wrapping import Reply, ToolFunction
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import InvalidEditError
from turnlog.domain.strategy.parameters import Parameter, Search
from turnlog.domain.strategy.ranking import rank_searches
from turnlog.domain.strategy.state import LOCAL_SITE, site_or_none
from turnlog.domain.strategy.views import present

_OPTIONS_SHOWN = 50
_DATASET_HELP = "Give a list of ids."


class DiscoveryTools:
    def __init__(self, repository: StrategyRepository) -> None:
        self._repository = repository

    def all(self) -> tuple[ToolFunction, ...]:
        return (
            self.list_sites,
            get_record_types,
            search_for_searches,
            get_search_parameters,
            self.set_conversation_title,
        )

    async def list_sites(self, editor: StrategyEditor) -> Reply:
        """List the sites, and say which one this strategy runs on. Only the user can choose another."""
        sites = [site._asdict() for site in self._repository.backends.sites()]
        return Reply({"currentSiteId": editor.site_id or LOCAL_SITE, "sites": sites})

    async def set_conversation_title(self, editor: StrategyEditor, title: str) -> Reply:
        """Give the conversation a short title."""
        await self._repository.retitle(editor, title)
        return Reply({"conversationTitle": title.strip()})


async def get_record_types(editor: StrategyEditor, site_id: str | None = None) -> Reply:
    """List the kinds of record that can be searched. On a WDK site, searches for genes are under `transcript`."""
    _check_site(editor, site_id)
    return Reply({"recordTypes": list(await editor.backend.record_types())})


async def search_for_searches(
    editor: StrategyEditor,
    query: str = "",
    record_type: str | None = None,
    limit: Annotated[int, Field(ge=1, le=100)] = 10,
    site_id: str | None = None,
) -> Reply:
    """Find searches by keywords, best first. An empty query lists them."""
    _check_site(editor, site_id)
    searches = await editor.backend.searches(record_type)
    found = await asyncio.to_thread(rank_searches, query, searches)
    told: dict[str, Any] = {"searches": [_search(search) for search in found[:limit]], "matches": len(found)}
    if not found:
        told["hint"] = f"None of the {len(searches)} searches matches. Try other words, or an empty query."
    return Reply(told)


async def get_search_parameters(
    editor: StrategyEditor,
    search_name: str,
    record_type: str | None = None,
    query: str = "",
    parameters: Parameters | None = None,
    site_id: str | None = None,
) -> Reply:
    """Describe a search's parameters. `query` narrows long lists of options to those with these words.
    `parameters` gives values already chosen, on which other parameters' options may depend.
    Choosing a group in a tree of options, such as a genus, chooses all that is under it."""
    _check_site(editor, site_id)
    search = await editor.backend.describe(search_name, record_type, parameters or {})
    shown = [item for item in search.parameters if item.type != "input-step" and (item.visible or item.required)]
    described = await asyncio.to_thread(lambda: [_parameter(item, query) for item in shown])
    return Reply({**_search(search), "searchName": search.name, "parameters": described})


def _check_site(editor: StrategyEditor, site_id: str | None) -> None:
    if site_id and site_or_none(site_id) != editor.site_id:
        raise InvalidEditError(
            f"This strategy runs on {editor.site_id or LOCAL_SITE}, not {quoted(site_id)}. Leave site_id out, "
            "or ask the user to start a conversation on that site."
        )


def _search(search: Search) -> dict[str, Any]:
    return present(
        name=search.name,
        displayName=search.display_name,
        summary=search.summary or None,
        notes=[search.report] if search.report else None,
        recordType=search.record_type,
        transforms=search.input_types or None,
    )


def _parameter(parameter: Parameter, query: str) -> dict[str, Any]:
    terms, words = parameter.terms, query.casefold().split()
    matching = [term for term in terms if all(word in f"{term.value} {term.display}".casefold() for word in words)]
    shown = (matching or terms)[:_OPTIONS_SHOWN]
    return present(
        name=parameter.name,
        displayName=parameter.display_name,
        type=parameter.type,
        required=parameter.required,
        default=parameter.default[:200] if parameter.default not in ("", "[]") else None,
        help=_DATASET_HELP if parameter.type == "input-dataset" else parameter.help or None,
        options=[term.value for term in shown] or None,
        labels={term.value: term.display for term in shown if term.display != term.value} or None,
        optionsLeftOut=len(terms) - len(shown) or None,
        decidesOptionsOf=parameter.dependents or None,
    )
