"""A turn's options as parameters of either endpoint. What one of OpenAI's models takes depends on its name."""

import re
from dataclasses import dataclass
from typing import Self

from turnlog.adapters.models.provider import left_out
from turnlog.adapters.models.transcript import Json
from turnlog.domain.options import TurnOptions

_GPT = re.compile(r"(?:ft:)?(?:chat)?gpt-(\d)(?:\.(\d+))?")


@dataclass(frozen=True)
class Family:
    """All that is known of a model from its name. Other vendors' models get each option as it was given."""

    version: tuple[int, int] | None = None
    reasons: bool = False
    can_stop_reasoning: bool = True
    responses_only: bool = False

    @classmethod
    def of(cls, name: str) -> Self:
        responses_only = bool(re.search("-pro|-codex|deep-research", name))
        if re.match(r"o\d(-|$)", name):
            return cls((5, 0), True, False, responses_only)
        found = _GPT.match(name)
        if found is None:
            return cls()
        version = (int(found[1]), int(found[2] or 0))
        reasons = version >= (5, 0) and "-chat" not in name
        can_stop = (5, 1) <= version <= (6, 0) and "astra" not in name and not responses_only
        return cls(version, reasons, can_stop, responses_only)

    @property
    def reasons_by_default(self) -> bool:
        return self.reasons and (not self.can_stop_reasoning or (self.version or (0, 0)) >= (5, 5))

    @property
    def chat_refuses_reasoning_with_tools(self) -> bool:
        return self.reasons and (self.version or (0, 0)) >= (5, 4)

    def needs_responses(self, has_tools: bool, options: TurnOptions) -> bool:
        must_reason = not self.can_stop_reasoning or options.reasoning_effort not in (None, "none")
        return self.responses_only or (has_tools and self.chat_refuses_reasoning_with_tools and must_reason)


def chat_options(
    model: str, family: Family, options: TurnOptions, has_tools: bool, max_tokens_field: str
) -> tuple[Json, list[str]]:
    notices: list[str] = []
    effort = _effort(model, family, options, notices)
    if has_tools and family.chat_refuses_reasoning_with_tools and family.can_stop_reasoning and effort != "none":
        must_say_none = (family.version or (0, 0)) >= (5, 6)
        if effort is not None or must_say_none:
            notices.append(
                f"{model} does not take reasoning_effort with tools on Chat Completions, so reasoning is off."
            )
        effort = "none" if must_say_none else None
    body = {
        "reasoning_effort": effort,
        "temperature": _temperature(model, family, options, effort, notices),
        "seed": options.seed,
        max_tokens_field: options.response_tokens,
    }
    return _without_none(body), notices


def responses_options(model: str, family: Family, options: TurnOptions) -> tuple[Json, list[str]]:
    notices = [] if options.seed is None else [left_out(model, "seed")]
    effort = _effort(model, family, options, notices)
    body: Json = {
        "temperature": _temperature(model, family, options, effort, notices),
        "max_output_tokens": options.response_tokens,
    }
    if effort is not None:
        body["reasoning"] = {"effort": effort} if effort == "none" else {"effort": effort, "summary": "auto"}
    if family.reasons or family.version is None:
        body["include"] = ["reasoning.encrypted_content"]
    return _without_none(body), notices


def _effort(model: str, family: Family, options: TurnOptions, notices: list[str]) -> str | None:
    if options.reasoning_budget is not None:
        notices.append(left_out(model, "reasoning_budget"))
    effort = options.reasoning_effort
    if effort is None or family.version is None:
        return effort
    if not family.reasons:
        if effort != "none":
            notices.append(left_out(model, "reasoning_effort"))
        return None
    if (effort == "none" and not family.can_stop_reasoning) or (effort == "minimal" and family.version > (5, 0)):
        notices.append(f"{model} does not take reasoning_effort {effort}, so low was used.")
        return "low"
    return effort


def _temperature(
    model: str, family: Family, options: TurnOptions, effort: str | None, notices: list[str]
) -> float | None:
    reasoning = family.reasons_by_default if effort is None else family.reasons and effort != "none"
    if options.temperature is not None and reasoning:
        notices.append(left_out(model, "temperature", " while it reasons"))
        return None
    return options.temperature


def _without_none(body: Json) -> Json:
    return {key: value for key, value in body.items() if value is not None}
