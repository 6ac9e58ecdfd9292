"""How strategies take part in turns, forks, edits and erasure."""

from collections.abc import Sequence
from functools import partial

from turnlog.commands.agent.hooks import BranchPoint, Hooks
from turnlog.commands.agent.models import Setup
from turnlog.commands.strategy.extraction import Extraction
from turnlog.commands.strategy.mentions import MENTION_TYPES, mention_block, selected_steps
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.tools import STRATEGY_DOMAIN, strategy_domain
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.strategy.extractors import AnyExtractor
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of
from turnlog.projections.ports import ReadModels


class StrategyFeature:
    def __init__(
        self, strategies: StrategyRepository, read_models: ReadModels, extractors: Sequence[AnyExtractor]
    ) -> None:
        self._strategies = strategies
        self._read_models = read_models
        self._extraction = Extraction(strategies, extractors)

    def install(self, hooks: Hooks, setup: Setup) -> None:
        setup.domains[STRATEGY_DOMAIN] = strategy_domain(self._strategies, self._extraction)
        hooks.on_result.append(self._extraction.on_result)
        hooks.mentions |= {kind: partial(mention_block, self._read_models, kind) for kind in MENTION_TYPES}
        hooks.context.append(selected_steps)
        hooks.on_fork.append(self._copy)
        hooks.on_rewind.append(self._restore)
        hooks.derived_ids[Strategy.kind] = strategy_id_of

    async def _copy(self, origin: BranchPoint, fork: Conversation) -> Sequence[Aggregate]:
        parent = await self._strategies.as_of(origin)
        return [parent.fork(fork.id, fork.owner, fork.stream_id)] if parent else []

    async def _restore(self, origin: BranchPoint, conversation: Conversation) -> Sequence[Aggregate]:
        strategy = await self._strategies.load(conversation.id)
        if strategy is None:
            return []
        earlier = await self._strategies.as_of(origin)
        strategy.restore(earlier.state if earlier else None)
        return [strategy]
