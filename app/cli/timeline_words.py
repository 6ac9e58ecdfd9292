"""How the timeline writes values, figures and times."""

import json
from dataclasses import dataclass
from datetime import datetime

from turnlog.cli.reading import dollars
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.domain.events import turn
from turnlog.domain.jsonable import jsonable
from turnlog.projections.columns import Tokens, call_of, one_call
from turnlog.projections.usage import overall

_LONGEST_DETAIL = 300
_BOOKKEEPING = frozenset(
    {"message_start", "tool_call_delta", "model_response", "turn_queued", "turn_finished", "turn_parked"}
    | {"approval_opened", "approval_answered", "batch_opened", "call_opened", "call_resolved"}
)


@dataclass(frozen=True)
class Words:
    full: bool
    """Cut nothing short, and leave no event out."""

    def hides(self, item: ReplayedEvent) -> bool:
        return not self.full and item.type in _BOOKKEEPING

    def clip(self, text: str) -> str:
        if self.full or len(text) <= _LONGEST_DETAIL:
            return text
        return f"{text[:_LONGEST_DETAIL]}... ({len(text):,} characters; see --full)"

    def plain(self, item: ReplayedEvent) -> str:
        data = item.data
        return self.clip(f"{item.type} {as_json(data)}" if data else item.type)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=jsonable)


def tokens(*events: turn.UsageEvent) -> Tokens:
    return overall(one_call(call_of(event)) for event in events)


def bill(used: Tokens) -> str:
    if not used.calls:
        return "no usage"
    cached = f" ({used.cache_read_tokens:,} from the cache)" if used.cache_read_tokens else ""
    about = "about " if used.estimated_calls else ""
    cost = "cost unknown" if used.cost_usd is None else f"cost {dollars(used)}"
    return f"{about}{used.input_tokens:,} tokens in{cached}, {used.output_tokens:,} out, {cost}"


def seconds(start: datetime, end: datetime) -> str:
    seconds = (end - start).total_seconds()
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
