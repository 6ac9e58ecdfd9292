"""A search's parameters, and the one string that WDK takes for each value."""

import contextlib
import difflib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import InvalidEditError
from turnlog.domain.strategy.id_list import read_ids

_OPTIONS_IN_AN_ERROR = 20


@dataclass(frozen=True, slots=True)
class Term:
    value: str
    display: str
    children: tuple["Term", ...] = ()

    def walk(self) -> Iterator["Term"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True, slots=True, kw_only=True)
class Parameter:
    name: str
    type: str = "string"
    display_name: str = ""
    help: str = ""
    visible: bool = True
    allow_empty: bool = False
    default: str = ""
    is_number: bool = False
    vocabulary: tuple[Term, ...] = ()
    only_leaves: bool = False
    fewest: int = 0
    most: int | None = None
    dependents: tuple[str, ...] = ()
    """The parameters whose vocabularies follow from this one's value."""

    @property
    def terms(self) -> list[Term]:
        return [term for top in self.vocabulary for term in top.walk()]

    @property
    def required(self) -> bool:
        return self.type != "input-step" and not self.allow_empty and _is_empty(self.default)


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    name: str
    record_type: str
    """Of its result."""
    display_name: str = ""
    summary: str = ""
    report: str = ""
    """For a catalog's list: that its file holds no ids, or what in it was skipped."""
    input_types: tuple[str, ...] = ()
    """The record types that it can transform."""
    parameters: tuple[Parameter, ...] = ()
    """Empty in a list of searches."""

    @property
    def input_count(self) -> int:
        return sum(parameter.type == "input-step" for parameter in self.parameters)


def encode_parameters(search: Search, given: Mapping[str, Any]) -> dict[str, str]:
    """Check the values and fill in the defaults. Encoding the outcome again changes nothing."""
    parameters = {parameter.name: parameter for parameter in search.parameters}
    if unknown := [name for name in given if name not in parameters]:
        known = [name for name, parameter in parameters.items() if parameter.type != "input-step"]
        advice = f"It takes: {', '.join(known)}." if known else "It takes none."
        raise InvalidEditError(
            f"{search.name} has no parameter {', '.join(map(quoted, unknown))}. {advice}", unknown=unknown, known=known
        )
    if missing := [item for name, item in parameters.items() if item.required and _is_empty(given.get(name))]:
        raise InvalidEditError(
            f"{search.name} needs a value for {', '.join(item.name for item in missing)}.",
            missing=[item.name for item in missing],
            options={item.name: [term.value for term in item.terms[:_OPTIONS_IN_AN_ERROR]] for item in missing},
        )
    encoded = {name: encode(item, given.get(name)) for name, item in parameters.items() if item.type != "input-step"}
    return {name: value for name, value in encoded.items() if value is not None}


def id_list_notes(search: Search, given: Mapping[str, Any]) -> list[str]:
    """What `encode_parameters` skips or doubts in the lists of ids that are given as text."""
    texts = {item.name: _parsed(given.get(item.name)) for item in search.parameters if item.type == "input-dataset"}
    lists = {
        name: text for name, text in texts.items() if isinstance(text, str) and text and not text.strip().isdecimal()
    }
    return list(filter(None, (read_ids(text, name).report(name) for name, text in lists.items())))


def encode(parameter: Parameter, value: Any) -> str | None:
    """None means: leave it out."""
    if _is_empty(value):
        if value is not None and parameter.allow_empty and not _is_empty(parameter.default):
            return "[]" if parameter.type == "multi-pick-vocabulary" else ""
        if _is_empty(parameter.default):
            return None
        if parameter.type != "multi-pick-vocabulary":
            return parameter.default
        value = parameter.default
    match parameter.type:
        case "multi-pick-vocabulary":
            return json.dumps(_picks(parameter, value), ensure_ascii=False)
        case "single-pick-vocabulary":
            picks = _picks(parameter, value)
            if len(picks) != 1:
                raise _unfit(parameter, f"takes one value, and got {len(picks)}")
            return picks[0]
        case "number-range" | "date-range":
            return _range(parameter, _parsed(value))
        case "filter":
            return _filters(parameter, _parsed(value))
        case "input-dataset":
            return _dataset(parameter, _parsed(value))
    text = _scalar(parameter, value)
    if parameter.is_number or parameter.type == "number":
        _number(parameter, text)
    return text


def _picks(parameter: Parameter, value: Any) -> list[str]:
    terms = parameter.terms
    by_text = {term.display.casefold(): term for term in terms} | {term.value.casefold(): term for term in terms}
    by_text |= {term.value: term for term in terms}
    if not (isinstance(value, str) and value in by_text):
        value = _parsed(value)
    texts = [_scalar(parameter, item) for item in (value if isinstance(value, list | tuple) else [value])]
    picks: list[str] = []
    for text in texts:
        term = by_text.get(text) or by_text.get(text.strip().casefold())
        if not terms:
            picks.append(text)
        elif term is None:
            raise _unfit(parameter, f"has no value {quoted(text)}", options={parameter.name: _nearest(text, terms)})
        elif parameter.only_leaves:
            picks += [leaf.value for leaf in term.walk() if not leaf.children]
        else:
            picks.append(term.value)
    picks = list(dict.fromkeys(picks))
    if len(picks) < parameter.fewest:
        raise _unfit(parameter, f"takes at least {parameter.fewest} values, and got {len(picks)}")
    if parameter.most is not None and len(picks) > parameter.most:
        raise _unfit(parameter, f"takes at most {parameter.most}, and got {len(picks)} values")
    return picks


def _nearest(text: str, terms: Sequence[Term]) -> list[str]:
    words = text.casefold().replace(".", " ").split()
    found = [term.value for term in terms if all(word in f"{term.value} {term.display}".casefold() for word in words)]
    values = [term.value for term in terms]
    return (found or difflib.get_close_matches(text[:200], values[:2000], n=5) or values)[:_OPTIONS_IN_AN_ERROR]


def _range(parameter: Parameter, value: Any) -> str:
    if isinstance(value, list | tuple) and len(value) == 2:
        value = {"min": value[0], "max": value[1]}
    default = _parsed(parameter.default)
    if isinstance(value, dict) and isinstance(default, dict):
        value = default | value
    if not isinstance(value, dict) or value.keys() != {"min", "max"}:
        raise _unfit(parameter, 'takes a range, as {"min": ..., "max": ...}')
    low, high = (_scalar(parameter, value[end]) for end in ("min", "max"))
    if parameter.type == "number-range" and _number(parameter, low) > _number(parameter, high):
        raise _unfit(parameter, "has a min above its max")
    return json.dumps({"min": value["min"], "max": value["max"]})


def _filters(parameter: Parameter, value: Any) -> str:
    value = {"filters": value} if isinstance(value, list) else value
    if not isinstance(value, dict) or not isinstance(value.get("filters"), list):
        raise _unfit(parameter, 'takes {"filters": [...]}')
    return json.dumps(value, ensure_ascii=False)


def _dataset(parameter: Parameter, value: Any) -> str:
    """A list of ids, which is uploaded when the step is sent, or the number of a dataset that the site has."""
    if isinstance(value, list | tuple):
        return json.dumps([_scalar(parameter, item).strip() for item in value], ensure_ascii=False)
    text = _scalar(parameter, value).strip()
    return text if text.isdecimal() else json.dumps(read_ids(text, parameter.name).ids, ensure_ascii=False)


def _scalar(parameter: Parameter, value: Any) -> str:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str | int | float):
        raise _unfit(parameter, f"takes text or a number, not {quoted(value)}")
    return str(value)


def _number(parameter: Parameter, text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise _unfit(parameter, f"takes a number, not {quoted(text)}")


def _parsed(value: Any) -> Any:
    """A list or object may come as its JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _is_empty(value: Any) -> bool:
    return _parsed(value) in (None, "", [], (), {})


def _unfit(parameter: Parameter, why: str, **details: Any) -> InvalidEditError:
    advice = "Choose from options." if details else "get_search_parameters describes it."
    return InvalidEditError(f"The parameter {parameter.name} {why}. {advice}", parameter=parameter.name, **details)
