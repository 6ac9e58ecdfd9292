"""Converts our steps to WDK's, and WDK's to ours."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wdk.searches import SiteSearches
from turnlog.adapters.wdk.transport import Transport, identifier
from turnlog.domain.strategy.errors import InvalidStrategyError, quoted
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.operators import Colocation
from turnlog.domain.strategy.parameters import encode_parameters
from turnlog.domain.strategy.plans import Draft, read_snapshot
from turnlog.domain.text import canonical_json

BOOLEAN_PREFIX = "boolean_question_"
_TRANSCRIPT_BOOLEAN = BOOLEAN_PREFIX + "TranscriptRecordClasses_TranscriptRecordClass"
_SPAN_SEARCH = "GenesBySpanLogic"
_STRANDS = {"both": "Both strands", "same": "same strand", "opposite": "opposite strand"}
SIDES = ("primaryInput", "secondaryInput")


def digest(step: Step) -> str:
    return hashlib.sha256(canonical_json(step.definition).encode()).hexdigest()[:16]


async def create_step(step: Step, transport: Transport, searches: SiteSearches) -> int:
    """Create a step on the site and return its id. Its inputs stay empty until a strategy's step tree sets them."""
    if step.operator == "COLOCATE":
        name, parameters = _SPAN_SEARCH, _span_parameters(step.colocation or Colocation())
    elif step.operator:
        name = await _boolean_search(step.record_type, searches)
        suffix = name.removeprefix(BOOLEAN_PREFIX)
        parameters = {f"bq_left_op_{suffix}": "", f"bq_right_op_{suffix}": "", "bq_operator": step.operator}
    else:
        name, parameters = await _search_parameters(step, transport, searches)
    config: dict[str, Any] = {"parameters": parameters}
    if step.weight is not None:
        config["wdkWeight"] = step.weight
    if step.filters:
        config["filters"] = [
            {key: item[key] for key in ("name", "value", "disabled") if key in item} for item in step.filters
        ]
    body = {"searchName": name, "searchConfig": config, "customName": step.label}
    return identifier(await transport.as_user("POST", "/steps", body))


async def _boolean_search(record_type: str | None, searches: SiteSearches) -> str:
    if record_type == "transcript":
        return _TRANSCRIPT_BOOLEAN
    for search in await searches.listed(record_type):
        if search.name.startswith(BOOLEAN_PREFIX):
            return search.name
    raise InvalidStrategyError(f"This site can't combine results of the record type {quoted(record_type)}.")


async def _search_parameters(step: Step, transport: Transport, searches: SiteSearches) -> tuple[str, dict[str, str]]:
    search = await searches.describe(step.search_name or "", step.record_type, step.parameters)
    values = encode_parameters(search, step.parameters)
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


def wiring(tree: Mapping[str, Any]) -> list[list[int | None]]:
    """A tree in a form that compares without recursion, and without the keys that WDK adds."""
    return [[node["stepId"], *((node.get(side) or {}).get("stepId") for side in SIDES)] for node in tree_nodes(tree)]


def local_id(remote_id: int) -> str:
    return f"step_{remote_id:08x}"


def read_strategy(strategy: Mapping[str, Any], most_steps: int) -> Draft:
    steps = []
    for remote_id, primary, secondary in wiring(strategy["stepTree"]):
        remote = strategy["steps"][str(remote_id)]
        config = remote["searchConfig"]
        given = config.get("parameters") or {}
        step = {
            "id": local_id(remote["id"]),
            "displayName": (remote.get("customName") or remote.get("displayName") or "")[:255],
            "recordType": remote.get("recordClassName"),
            "searchName": remote["searchName"],
            # An input parameter holds the id of the step that the tree wires to it.
            "parameters": {name: value for name, value in given.items() if not (primary and value == str(primary))},
            "primaryInputStepId": primary and local_id(primary),
            "secondaryInputStepId": secondary and local_id(secondary),
            "filters": [item for item in config.get("filters") or () if not item.get("disabled")],
            "wdkWeight": config.get("wdkWeight") or None,
        }
        if secondary:
            step |= {"parameters": {}, **_combination(remote["searchName"], given)}
        steps.append(step)
    heading = {"name": (strategy.get("name") or "")[:255], "description": strategy.get("description")}
    return read_snapshot({**heading, "steps": steps}, most_steps)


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
