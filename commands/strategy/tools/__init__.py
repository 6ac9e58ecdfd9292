"""The domain `strategy`: its prompt and its tools."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.tools import Tool
from turnlog.commands.strategy.extraction import Extraction
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.tools.discovery import DiscoveryTools
from turnlog.commands.strategy.tools.editing import EDITING_TOOLS
from turnlog.commands.strategy.tools.results import RESULT_TOOLS
from turnlog.commands.strategy.tools.wrapping import as_tool

STRATEGY_DOMAIN = "strategy"
PROMPT = """\
You help biologists build a search strategy: a graph of searches, transforms and set operations whose one output \
answers their question. The graph is kept between messages, and the user can edit it too, so call \
list_current_steps when you are unsure of it.

- Never guess a search or a parameter. Find them with search_for_searches and get_search_parameters.
- Create each search as a step. Combine two steps by creating a third with both inputs and an operator. \
Only a root, which is a step that nothing consumes yet, can be an input.
- End with exactly one root, then call build_strategy for the counts.
- Report only counts and ids that a tool gave you. Point out a step with no results.
- When a tool fails, its message says how to mend the call.
- Ask before you clear the strategy. Give a new conversation a short title."""


def strategy_domain(repository: StrategyRepository, extraction: Extraction) -> Domain:
    functions = (*DiscoveryTools(repository).all(), *EDITING_TOOLS, *RESULT_TOOLS)
    return Domain(
        STRATEGY_DOMAIN, PROMPT, _OnFirstUse(lambda: [as_tool(item, repository, extraction) for item in functions])
    )


class _OnFirstUse(Sequence[Tool]):
    """Making the tools' schemas would slow the start of every application, though most never use this domain."""

    def __init__(self, make: Callable[[], list[Tool]]) -> None:
        self._tools = functools.cache(make)

    def __getitem__(self, index: Any) -> Any:
        return self._tools()[index]

    def __len__(self) -> int:
        return len(self._tools())
