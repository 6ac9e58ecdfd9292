"""Converts our steps to WDK's, and WDK's to ours."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.adapters.wdk.searches import SiteSearches
from turnlog.adapters.wdk.transport import Transport, identifier
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import InvalidStrategyError
from turnlog.domain.strategy.events import RemoteStep
from turnlog.domain.strategy.filters import COLUMN_FILTERS, is_idle_column_filter, read_filters
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.operators import Colocation
from turnlog.domain.strategy.parameters import encode_parameters, id_list_notes
from turnlog.domain.strategy.plans import Draft, read_snapshot
from turnlog.domain.text import canonical_json

BOOLEAN_PREFIX = "boolean_question_"
_TRANSCRIPT_BOOLEAN = BOOLEAN_PREFIX + "TranscriptRecordClasses_TranscriptRecordClass"
_SPAN_SEARCH = "GenesBySpanLogic"
_STRANDS = {"both": "Both strands", "same": "same strand", "opposite": "opposite strand"}
SIDES = ("primaryInput", "secondaryInput")
_LONGEST_NAME_BYTES = 200


class Node(NamedTuple):
    """A step's id on the site, and those of its inputs."""

    id: int
    primary: int | None
    secondary: int | None


def digest(step: Step) -> str:
    return _digest(canonical_json(step.definition))


def parameters_digest(parameters: Mapping[str, Any]) -> str:
    """The same however WDK spells them: it writes JSON anew, and an empty value may be there or not."""
    values = {name: _meaning(value) for name, value in parameters.items()}
    filled = {name: value for name, value in values.items() if value not in ("", [], None)}
    return _digest(json.dumps(filled, sort_keys=True))


def _meaning(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value, parse_int=float)
    return sorted(value, key=repr) if isinstance(value, list) else value


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def site_name(name: str) -> str:
    """As much of a name as WDK can store. It answers 500 to a longer one."""
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


async def create_step(step: Step, transport: Transport, searches: SiteSearches, notes: list[str]) -> RemoteStep:
    """Create a step on the site. Its inputs stay empty until a strategy's step tree sets them.

    What was skipped in its lists of ids is added to `notes`.
    """
    if step.operator == "COLOCATE":
        name, parameters = _SPAN_SEARCH, _span_parameters(step.colocation or Colocation())
    elif step.operator:
        name = await _boolean_search(step.record_type, searches)
        suffix = name.removeprefix(BOOLEAN_PREFIX)
        parameters = {f"bq_left_op_{suffix}": "", f"bq_right_op_{suffix}": "", "bq_operator": step.operator}
    else:
        name, parameters = await _search_parameters(step, transport, searches, notes)
    config: dict[str, Any] = {"parameters": parameters}
    if step.weight is not None:
        config["wdkWeight"] = step.weight
    for item in step.filters:
        if item.get("name") != COLUMN_FILTERS:
            sent = {key: item[key] for key in ("name", "value", "disabled") if key in item}
            config.setdefault("filters", []).append(sent)
        elif not is_idle_column_filter(item):
            config[COLUMN_FILTERS] = item.get("value")
    body = {"searchName": name, "searchConfig": config, "customName": site_name(step.label)}
    remote_id, as_sent = identifier(await transport.as_user("POST", "/steps", body)), parameters_digest(parameters)
    is_as_given = step.operator or as_sent == parameters_digest(step.parameters)
    return RemoteStep(id=remote_id, digest=digest(step), parameters_digest=None if is_as_given else as_sent)


async def _boolean_search(record_type: str | None, searches: SiteSearches) -> str:
    if record_type == "transcript":
        return _TRANSCRIPT_BOOLEAN
    for search in await searches.listed(record_type):
        if search.name.startswith(BOOLEAN_PREFIX):
            return search.name
    raise InvalidStrategyError(f"This site can't combine results of the record type {quoted(record_type)}.")


async def _search_parameters(
    step: Step, transport: Transport, searches: SiteSearches, notes: list[str]
) -> tuple[str, dict[str, str]]:
    search = await searches.describe(step.search_name or "", step.record_type, step.parameters)
    values = encode_parameters(search, step.parameters)
    notes += await asyncio.to_thread(id_list_notes, search, step.parameters)
    for parameter in search.parameters:
        if parameter.type == "input-step":
            values[parameter.name] = ""
        elif parameter.type == "input-dataset" and values.get(parameter.name, "").startswith("["):
            upload = {"sourceType": "idList", "sourceContent": {"ids": json.loads(values[parameter.name])}}
            values[parameter.name] = str(identifier(await transport.as_user("POST", "/datasets", upload)))
    return search.name, values


def _span_parameters(near: Colocation) -> dict[str, str]:
    """Keep each primary record whose span, widened both ways, overlaps a secondary one."""
    parameters = {
        "span_sentence": "colocation",
        "span_operation": "overlap",
        "span_strand": _STRANDS[near.strand],
        "span_output": "a",
    }
    for side, region, before, after in (("a", "custom", near.upstream, near.downstream), ("b", "exact", 0, 0)):
        parameters |= {
            f"span_{side}": "",
            f"region_{side}": region,
            f"span_begin_{side}": "start",
            f"span_begin_direction_{side}": "-" if before else "+",
            f"span_begin_offset_{side}": str(before),
            f"span_end_{side}": "stop",
            f"span_end_direction_{side}": "+",
            f"span_end_offset_{side}": str(after),
        }
    return parameters


def tree_nodes(tree: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A step tree's nodes, each after its inputs."""
    nodes, waiting = [], [tree]
    while waiting:
        nodes.append(node := waiting.pop())
        waiting += [node[side] for side in SIDES if node.get(side)]
    return nodes[::-1]


def wiring(tree: Mapping[str, Any]) -> list[Node]:
    """A tree in a form that compares without recursion, and without the keys that WDK adds."""
    return [
        Node(node["stepId"], *((node.get(side) or {}).get("stepId") for side in SIDES)) for node in tree_nodes(tree)
    ]


def local_id(remote_id: int) -> str:
    return f"step_{remote_id:08x}"


def read_strategy(strategy: Mapping[str, Any], most_steps: int) -> Draft:
    steps = [
        {
            **read_step(strategy["steps"][str(node.id)], node.primary, is_combination=node.secondary is not None),
            "primaryInputStepId": node.primary and local_id(node.primary),
            "secondaryInputStepId": node.secondary and local_id(node.secondary),
        }
        for node in wiring(strategy["stepTree"])
    ]
    heading = {"name": (strategy.get("name") or "")[:255], "description": strategy.get("description")}
    return read_snapshot({**heading, "steps": steps}, most_steps)


def read_step(remote: Mapping[str, Any], primary: int | None, *, is_combination: bool) -> dict[str, Any]:
    """A site's step as a snapshot's, without its inputs. Raises `InvalidStrategyError` if ours can't express it."""
    config = remote["searchConfig"]
    if (legacy := config.get("legacyFilterName")) and remote.get("isFiltered") is not False:
        raise InvalidStrategyError(
            f"Step {remote['id']} has the legacy filter {quoted(legacy)}, which WDK takes for no new step."
        )
    given = config.get("parameters") or {}
    step = {
        "id": local_id(remote["id"]),
        "displayName": (remote.get("customName") or remote.get("displayName") or "")[:255],
        "recordType": remote.get("recordClassName"),
        "searchName": remote["searchName"],
        # An input parameter holds the id of the step that the tree wires to it.
        "parameters": {name: value for name, value in given.items() if not (primary and value == str(primary))},
        # A disabled filter matters too: left out, one that is on by default would come back.
        "filters": read_filters(config),
        "wdkWeight": config.get("wdkWeight") or None,
    }
    return step | {"parameters": {}, **_combination(remote["searchName"], given)} if is_combination else step


def _combination(search_name: str, given: Mapping[str, str]) -> dict[str, Any]:
    if search_name.startswith(BOOLEAN_PREFIX):
        return {"operator": given["bq_operator"]}
    offsets = [given.get(f"span_{end}_offset_a", "") for end in ("begin", "end")]
    strand = next((ours for ours, theirs in _STRANDS.items() if theirs == given.get("span_strand")), None)
    if search_name == _SPAN_SEARCH and strand and all(offset.isdecimal() and len(offset) < 10 for offset in offsets):
        near = Colocation.model_validate({"upstream": offsets[0], "downstream": offsets[1], "strand": strand})
        ignored = ("span_a", "span_b", "span_sentence", "region_a", "region_b")
        if all(given.get(name) == value for name, value in _span_parameters(near).items() if name not in ignored):
            return {"operator": "COLOCATE", "colocationParams": near.model_dump()}
    raise InvalidStrategyError(
        f"The strategy combines two steps by {quoted(search_name)} in a way that no operator does."
    )
