"""The selected-nodes prefix of a message."""

import json

from tools.fuzz.target import Target
from turnlog.domain.strategy.mention_text import selection_block
from turnlog.domain.strategy.selection import PREFIX, parse_selected_nodes


def check(data: bytes) -> None:
    message = data.decode(errors="replace")
    selection, text = parse_selected_nodes(message)
    if selection is None:
        assert text == message, "a message with no selection was changed"
        return
    assert message.startswith(PREFIX) and text == message.partition("\n")[2].strip(), "the user's words were changed"
    written = json.dumps(selection)  # Compared as JSON, since NaN differs from itself.
    again, same_text = parse_selected_nodes(f"{PREFIX}{written}\n{text}")
    assert (json.dumps(again), same_text) == (written, text), "it does not read back"
    _, _, shown, _ = selection_block(selection).splitlines()
    assert "`" not in shown and json.dumps(json.loads(shown)) == written, "it leaves its fence, or changes in it"


def seeds() -> list[bytes]:
    nodes = {"graphId": "main", "nodeIds": ["s1"], "nodes": [{"id": "s1", "displayName": "`Kinasés`", "count": 1.5e3}]}
    firsts = [json.dumps(nodes), "{}", ' {"edges": [[null, true]]}\r', "[1]", '{"a":' * 60 + "1" + "}" * 60]
    return [b"Hello", *(f"{PREFIX}{first}\n Why these?\nAnd those? ".encode() for first in firsts)]


TARGET = Target(check, seeds, [PREFIX, "NaN", "-Infinity", "e999", r"\ud83d", r"\u0000", "[[[[", "]]]]", "\u2028"])
