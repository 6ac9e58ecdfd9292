"""How two results combine."""

from collections.abc import Set
from typing import Literal, get_args

from pydantic import Field

from turnlog.domain.content import Value
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import InvalidEditError, InvalidStrategyError

Operator = Literal["INTERSECT", "UNION", "MINUS", "RMINUS", "LONLY", "RONLY", "COLOCATE"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)

_BY_NAME: dict[str, Operator] = {
    **{operator: operator for operator in OPERATORS},
    "AND": "INTERSECT",
    "INTERSECTION": "INTERSECT",
    "OR": "UNION",
    "PLUS": "UNION",
    "NOT": "MINUS",
    "LMINUS": "MINUS",
    "LEFT_MINUS": "MINUS",
    "MINUS_LEFT": "MINUS",
    "RIGHT_MINUS": "RMINUS",
    "MINUS_RIGHT": "RMINUS",
}


class Colocation(Value):
    """How near, in bases, a record of the secondary input must lie to one of the primary."""

    upstream: int = Field(0, ge=0, lt=2**31)
    downstream: int = Field(0, ge=0, lt=2**31)
    strand: Literal["same", "opposite", "both"] = "both"


def parse_operator(text: object) -> Operator:
    operator = _BY_NAME.get("_".join(str(text).upper().replace("-", " ").split()))
    if operator is None:
        raise InvalidEditError(f"{quoted(text)} is no operator. Use one of {', '.join(OPERATORS)}.", known=OPERATORS)
    return operator


def combine(operator: Operator, left: Set[str], right: Set[str]) -> Set[str]:
    match operator:
        case "INTERSECT":
            return left & right
        case "UNION":
            return left | right
        case "MINUS":
            return left - right
        case "RMINUS":
            return right - left
        case "LONLY":
            return left
        case "RONLY":
            return right
        case "COLOCATE":
            raise InvalidStrategyError("COLOCATE needs genomic positions, which only a WDK site has. Use INTERSECT.")
