"""Reading WDK's replies."""

import contextlib
import html
import re
from collections.abc import Iterator, Mapping
from typing import Any

from turnlog.domain.strategy.errors import WdkError
from turnlog.domain.strategy.parameters import Parameter, Search, Term

_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_DUMMY_ROOT = "@@fake@@"


@contextlib.contextmanager
def expected_shape() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise WdkError("WDK's reply does not have the expected shape. The site's API may have changed.") from error


@contextlib.contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for a `WdkError` with one of these HTTP statuses."""
    try:
        yield
    except WdkError as error:
        if error.status not in statuses:
            raise


def plain(markup: Any) -> str:
    return " ".join(html.unescape(_TAG.sub(" ", str(markup or ""))).split())


def read_search(data: Mapping[str, Any], record_type: str) -> Search:
    return Search(
        name=data["urlSegment"],
        record_type=data.get("outputRecordClassName") or record_type,
        display_name=plain(data.get("displayName")),
        summary=plain(data.get("summary") or data.get("description"))[:400],
        input_types=tuple(data.get("allowedPrimaryInputRecordClassNames") or ()),
        parameters=tuple(map(_parameter, data.get("parameters") or ())),
    )


def read_count(report: Mapping[str, Any]) -> int:
    """The result count. For a gene search `totalCount` counts transcripts, so `displayTotalCount` comes first."""
    meta = report["meta"]
    count = meta["displayTotalCount"] if "displayTotalCount" in meta else meta["totalCount"]
    if not isinstance(count, int) or count < 0:
        raise WdkError("WDK gave no count for the step.")
    return count


def read_records(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One record for each gene, however many transcripts it has."""
    records: dict[str, dict[str, Any]] = {}
    for record in report["records"]:
        key = {part["name"]: part["value"] for part in record["id"]}
        record_id = str(key.get("gene_source_id") or key.get("source_id") or record["id"][0]["value"])
        attributes = (record.get("attributes") or {}).items()
        shown = {name: plain(value) for name, value in attributes if value and name != "primary_key"}
        records.setdefault(record_id, {**shown, "id": record_id})
    return list(records.values())


def _parameter(data: Mapping[str, Any]) -> Parameter:
    most = data.get("maxSelectedCount")
    return Parameter(
        name=data["name"],
        type=data.get("type") or "string",
        display_name=plain(data.get("displayName")),
        help=plain(data.get("help"))[:300],
        visible=data.get("isVisible", True),
        allow_empty=data.get("allowEmptyValue", False),
        default=str(data.get("initialDisplayValue") or ""),
        is_number=data.get("isNumber", False),
        vocabulary=_vocabulary(data.get("vocabulary") or ()),
        only_leaves=data.get("countOnlyLeaves", False),
        fewest=max(data.get("minSelectedCount") or 0, 0),
        most=most if most and most > 0 else None,
        dependents=tuple(data.get("dependentParams") or ()),
    )


def _vocabulary(data: Any) -> tuple[Term, ...]:
    if not isinstance(data, Mapping):
        return tuple(Term(str(entry[0]), plain(entry[1])) for entry in data)
    children = tuple(term for child in data.get("children") or () for term in _vocabulary(child))
    value = str(data["data"]["term"])
    return children if value == _DUMMY_ROOT else (Term(value, plain(data["data"].get("display")), children),)
