"""Schemas of typed answers: a usual one, random ones as pydantic writes them, and random values that match."""

import datetime
import enum
import uuid
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, Field, TypeAdapter, create_model


class Team(enum.StrEnum):
    BILLING = "billing"
    SUPPORT = "support"


class Triage(BaseModel):
    """Where a ticket goes."""

    reason: str = Field(max_length=200)
    team: Team = Field(description="Who takes it.")
    urgency: int = Field(3, ge=1, le=5)
    due: datetime.date | None = None
    labels: list[str] = Field(default_factory=list)


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []
    twin: Union["Tree", None] = Field(None, description="Its double.")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
TRIAGE = Triage.model_json_schema()
_LEAVES = [
    *(str, int, float, bool, datetime.datetime, uuid.UUID, Team, Pet, Tree, Any),
    Literal["a", 1, None],
    Literal["only"],
    Annotated[int, Field(gt=3, le=20, multiple_of=5)],
    Annotated[float, Field(gt=0, lt=1)],
    Annotated[str, Field(min_length=6, max_length=8)],
    Annotated[set[int], Field(min_length=2)],
]
_NAMES = ["id", "type", "title", "description", "properties", "default", "items", "required", "image"]


def schema_of(kind):
    return TypeAdapter(kind).json_schema()


def random_type(random, depth=3):
    shape = random.choice(["leaf"] * 4 + ["model"] * 3 + ["list", "list", "optional", "union", "dict", "tuple"])
    if depth == 0 or shape == "leaf":
        return random.choice(_LEAVES)
    if shape == "model":
        return random_model(random, depth)
    one, other = random_type(random, depth - 1), random_type(random, depth - 1)
    shapes = {"list": list[one], "optional": one | None, "union": one | other, "dict": dict[str, one]}
    return shapes.get(shape, tuple[one, other])


def random_model(random, depth=3):
    fields = {}
    for name in random.sample(_NAMES, random.randint(1, 3)):
        kind = random_type(random, depth - 1)
        required, described = (kind, ...), (kind, Field(description="Some words."))
        optional = [(kind | None, None), (int, 7), (kind, Field(default_factory=list))]
        fields[name] = random.choice([required, required, described, *optional])
    return create_model(f"Model{random.getrandbits(24)}", **fields)


def random_answer(random, node, root, depth=0):
    """A value with the shape of a strict form, as a provider that enforces it might give. It ignores constraints."""
    if "$ref" in node:
        return random_answer(random, root["$defs"][node["$ref"].rpartition("/")[2]], root, depth)
    if "anyOf" in node:
        ends = [branch for branch in node["anyOf"] if depth > 4 and branch.get("type") == "null"]
        return random_answer(random, random.choice(ends or node["anyOf"]), root, depth)
    if "enum" in node:
        return random.choice(node["enum"])
    if node["type"] == "object":
        names = [name for name in node["properties"] if name in node["required"] or random.random() < 0.5]
        return {name: random_answer(random, node["properties"][name], root, depth + 1) for name in names}
    if node["type"] == "array":
        return [
            random_answer(random, node["items"], root, depth + 1) for _ in range(random.randint(0, 2 * (depth < 5)))
        ]
    return {"string": "text", "integer": 1, "number": 0.5, "boolean": True, "null": None}[node["type"]]
