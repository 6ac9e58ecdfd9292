"""A turn's options as Messages parameters. What a model takes depends on its generation."""

import re

from turnlog.adapters.models.provider import left_out
from turnlog.adapters.models.transcript import Json
from turnlog.domain.options import TurnOptions

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_NEWEST = (99, 0)
_LEAST_BUDGET = 1024
_BUDGET_OF_EFFORT = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 32_000, "max": 32_000}
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def write_options(model: str, base_model: str, options: TurnOptions) -> tuple[Json, list[str]]:
    """The parameters, and a sentence for each option that could not be obeyed."""
    notices = [left_out(model, name) for name in ("temperature", "seed") if getattr(options, name) is not None]
    body = _thinking(model, base_model, options, notices)
    if options.response_tokens is not None:
        body["max_tokens"] = options.response_tokens
    return body, notices


def version_of(base_model: str) -> tuple[int, int]:
    """A name that tells none counts as the newest."""
    found = _VERSION.search(base_model)
    return (int(found[1]), int(found[2] or 0)) if found else _NEWEST


def _thinking(model: str, base_model: str, options: TurnOptions, notices: list[str]) -> Json:
    version = version_of(base_model)
    effort, budget = options.reasoning_effort, options.reasoning_budget
    if effort == "none" or (budget == 0 and effort is None):
        if budget:
            notices.append(left_out(model, "reasoning_budget", " with reasoning_effort none"))
        return _no_thinking(model, base_model, version, notices)
    if budget is not None and version >= (4, 7):
        notices.append(left_out(model, "reasoning_budget", " (use reasoning_effort)"))
        budget = None
    if effort is None and budget is None:
        return {}
    if version < (3, 7):
        notices.append(left_out(model, "reasoning_effort" if effort else "reasoning_budget"))
        return {}
    if budget is not None:
        if effort is not None:
            notices.append(left_out(model, "reasoning_effort", " together with reasoning_budget"))
        return _budgeted(model, budget, options.response_tokens, notices)
    if version < (4, 6):
        return _budgeted(model, _BUDGET_OF_EFFORT[str(effort)], options.response_tokens, notices)
    level = {"minimal": "low", "xhigh": "xhigh" if version >= (4, 7) else "high"}.get(str(effort), effort)
    if level != effort:
        notices.append(f"{model} does not take reasoning_effort {effort}, so {level} was used.")
    return {"thinking": _ADAPTIVE, "output_config": {"effort": level}}


def _no_thinking(model: str, base_model: str, version: tuple[int, int], notices: list[str]) -> Json:
    if version <= (5, 0) and not re.search("fable|mythos", base_model):
        return {"thinking": {"type": "disabled"}}
    notices.append(f"{model} does not take reasoning_effort none, so low was used.")
    return {"output_config": {"effort": "low"}}


def _budgeted(model: str, wanted: int, response_tokens: int | None, notices: list[str]) -> Json:
    budget = max(wanted, _LEAST_BUDGET)
    if response_tokens is not None and budget >= response_tokens:
        budget = max(response_tokens // 2, _LEAST_BUDGET)
        if budget >= response_tokens:
            notices.append(left_out(model, "reasoning_budget or reasoning_effort", " within so few response_tokens"))
            return {}
    if budget != wanted:
        notices.append(
            f"{model} takes a reasoning_budget from {_LEAST_BUDGET} up to response_tokens, so {budget} was used."
        )
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}
