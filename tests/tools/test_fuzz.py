"""The fuzz targets, without the fuzzer."""

import json
import random
import re
import time

import pytest

from tools.fuzz import json_mutator
from tools.fuzz.target import check_growth, cut, from_lines, to_lines
from tools.fuzz.targets import NAMES, load
from turnlog.adapters.export import lines
from turnlog.adapters.models.anthropic import stream as anthropic_stream
from turnlog.adapters.models.openai import responses_stream, think_tags
from turnlog.domain import request_patch
from turnlog.domain.errors import ConflictError
from turnlog.domain.memory import extraction
from turnlog.domain.strategy import id_list, mention_text

PLANTED = {
    "export_file": (lines, "trailer", lambda events: b'{"end":true,"events":%d}\n\n\n' % events),
    "export_import": (lines, "to_microseconds", lambda at: int(at.timestamp() * 10**6) + 1_000),
    "id_list": (id_list, "unique", lambda ids: [*ids, *ids]),
    "extraction": (extraction, "_start_of_partial", lambda text, *_: len(text)),
    "request_patch": (request_patch, "_diff_lists", lambda old, new: ([{"add": [*map(json.loads, set(new))]}], 0)),
    "anthropic_stream": (anthropic_stream, "with_container", lambda parts, _: parts[:1]),
    "chat_stream": (think_tags, "_split_before_partial_close", lambda text: (text, "")),
    "responses_stream": (responses_stream, "ToolCallPart", responses_stream.TextPart),
    "selection": (mention_text, "_MARKUP_IN_JSON", re.compile("\0")),
}


@pytest.mark.parametrize("name", NAMES)
def test_a_target_passes_on_its_seeds_and_notices_a_planted_bug(name, monkeypatch):
    target = load(name)
    seeds = list(target.seeds())
    for seed in seeds:
        target.check(seed)
    monkeypatch.setattr(*PLANTED[name])
    with pytest.raises((AssertionError, ConflictError)):
        for seed in seeds:
            target.check(seed)


def test_quadratic_work_is_told_from_linear(monkeypatch):
    spent = []
    monkeypatch.setattr(time, "process_time", lambda: sum(spent))
    check_growth(lambda data: spent.append(len(data) / 1e4), b"seed")
    for seed in range(20):
        check_growth(lambda data: spent.append(len(data) / 1e4 * (1, 9)[len(data) % 2]), b"seed %03d\n" % seed)
    for seconds in (1, 0.01):  # Even the second would take 100 s over a megabyte.
        with pytest.raises(AssertionError, match="faster than the input"):
            check_growth(lambda data, seconds=seconds: spent.append(seconds * (len(data) / 1e4) ** 2), b"seed")


def test_pieces_add_up_and_mutated_lines_stay_json():
    chance, different = random.Random(1), set()
    for _ in range(200):
        assert "".join(cut("some words", chance)) == "some words"
        values = [{"a": [1, "text"]}, {"b": None}]
        json_mutator.mutate(values, ["word"], str.upper, chance)
        assert len(from_lines(to_lines(values))) == len(values)
        different.add(to_lines(values))
    assert len(different) > 50
