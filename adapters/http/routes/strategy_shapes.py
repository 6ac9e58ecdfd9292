"""The JSON of the strategy routes, as PathFinder's client reads it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from turnlog.adapters.http.wire import Wire, camel
from turnlog.domain.strategy.state import LOCAL_SITE
from turnlog.domain.strategy.views import present
from turnlog.projections.strategies.views import StrategySummary, StrategyView
from turnlog.projections.streams.views import MessageView, ToolCallView

Plan = Annotated[dict[str, Any], Field(description="A plan, with a `root`; or a graph, with `steps` and `edges`.")]
RemoteId = Annotated[int, Field(gt=0, lt=2**53)]
Notes = Annotated[
    list[str] | None, Field(description="What this call's count has to tell, such as that a file holds no ids.")
]


class NewStrategy(Wire):
    name: str | None = None
    site_id: str | None = None
    plan: Plan


class StrategyChanges(Wire):
    name: str | None = None
    description: str | None = None
    plan: Plan | None = None
    wdk_strategy_id: RemoteId | None = Field(None, description="Null drops the link to the site's copy.")
    is_saved: bool | None = None


class StrategyToOpen(Wire):
    """Ours by its id; or a site's, which is imported; or else a new one."""

    strategy_id: str | None = None
    wdk_strategy_id: RemoteId | None = None
    site_id: str | None = None


class OpenedStrategy(Wire):
    strategy_id: str


class TrialPlan(Wire):
    site_id: str | None = None
    plan: Plan


class StepCounts(Wire):
    counts: dict[str, int | None]
    notes: Notes = None


class ResultIds(Wire):
    ids: list[str]
    notes: Notes = None


class StrategyStep(Wire):
    id: str
    kind: Literal["search", "transform", "combine"]
    display_name: str
    search_name: str | None = None
    record_type: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    operator: str | None = None
    colocation_params: dict[str, Any] | None = None
    primary_input_step_id: str | None = None
    secondary_input_step_id: str | None = None
    result_count: int | None = None
    wdk_step_id: int | None = None
    filters: list[dict[str, Any]] | None = None
    analyses: list[dict[str, Any]] | None = None
    reports: list[dict[str, Any]] | None = None
    validation_error: str | None = None


class Strategy(Wire):
    """In a list it has no steps and no messages."""

    id: str
    name: str
    title: str
    description: str | None
    site_id: str
    record_type: str | None
    steps: list[StrategyStep] = Field(default_factory=list)
    root_step_id: str | None
    step_count: int
    result_count: int | None
    wdk_strategy_id: int | None
    wdk_url: str | None
    is_saved: bool
    created_at: datetime
    updated_at: datetime
    dismissed_at: datetime | None
    cursor: int = Field(description="Pass the last one's as `before` for the next page.")
    messages: list[dict[str, Any]] | None = None
    thinking: dict[str, Any] | None = Field(None, description="The calls that have started and not ended.")
    model_id: str | None = None
    notes: Notes = None


def summary(view: StrategySummary, **more: Any) -> Strategy:
    derived = {
        "title": view.name,
        "site_id": view.site_id or LOCAL_SITE,
        "dismissed_at": view.updated_at if view.dismissed else None,
    }
    return Strategy.model_validate({**vars(view), **derived, **more})


def summaries_json(views: Sequence[StrategySummary]) -> str:
    return f"[{','.join(summary(view).model_dump_json() for view in views)}]"


def detail(view: StrategyView, messages: Sequence[MessageView], open_calls: Sequence[ToolCallView]) -> Strategy:
    return summary(
        view,
        notes=view.notes or None,
        steps=[step_shape(step) for step in view.graph["steps"]],
        messages=[_message(message) for message in messages] or None,
        thinking={"toolCalls": [_call(call) for call in open_calls]} if open_calls else None,
        model_id=next((message.model for message in reversed(messages) if message.model), None),
    )


def step_shape(step: dict[str, Any]) -> dict[str, Any]:
    """A snapshot's step as a strategy's."""
    # The client refuses the whole strategy over a filter without this flag, which WDK lets be absent.
    filters = [{"disabled": False, **item} for item in step.get("filters", ())]
    return {**step, "resultCount": step.get("estimatedSize"), "filters": filters or None}


def _message(message: MessageView) -> dict[str, Any]:
    return present(
        role=message.role,
        content=message.text,
        timestamp=message.created_at,
        status=message.status,
        operationId=message.operation_id,
        author=message.author,
        mentions=[camel(mention) for mention in message.mentions] or None,
        modelId=message.model,
        reasoning=message.reasoning or None,
        toolCalls=[_call(call) for call in message.tool_calls] or None,
        citations=message.citations or None,
        planningArtifacts=message.planning_artifacts or None,
        tokenUsage=_usage(message),
        rating=message.rating,
        ratingComment=message.rating_comment or None,
    )


def _call(call: ToolCallView) -> dict[str, Any]:
    return present(id=call.id, name=call.name, arguments=call.arguments, result=call.result)


def _usage(message: MessageView) -> dict[str, Any] | None:
    if (used := message.usage) is None:
        return None
    return present(
        promptTokens=used.input_tokens,
        completionTokens=used.output_tokens,
        totalTokens=used.input_tokens + used.output_tokens,
        cachedTokens=used.cache_read_tokens,
        toolCallCount=len(message.tool_calls),
        llmCallCount=used.calls,
        estimatedCostUsd=None if used.cost_usd is None else float(used.cost_usd),
    )
