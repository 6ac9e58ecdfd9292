"""The options that pick turns, as `turnlog log` and `turnlog rerun` share them."""

from typing import Annotated

import typer

from turnlog.domain.errors import InvalidInputError

MODEL_HELP = "Only models whose id holds this text."

StreamOption = Annotated[str | None, typer.Option(metavar="S", help="Only this conversation.")]
StatusOption = Annotated[str | None, typer.Option(help="active, waiting, completed, failed or cancelled.")]
ToolOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only turns that called this tool.")]
ToolFailedOption = Annotated[
    bool, typer.Option("--tool-failed", help="Only turns in which a tool call failed; with --tool, one of that tool.")
]
MetadataOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only turns with this metadata. May be repeated.")
]
TextOption = Annotated[
    str | None, typer.Option(help="Look for all these words in messages, answers, errors, tool calls and your events.")
]
RatingOption = Annotated[str | None, typer.Option(help="Only turns whose latest rating is up, or down.")]


def metadata_pairs(items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not equals or pairs.setdefault(key, value) != value:
            raise InvalidInputError(f"--metadata takes KEY=VALUE, with one value for each key, not {item!r}.")
    return pairs
