"""Large work pauses between its steps while a small request is under way. Time is simulated."""

import base64
import itertools
import math
import re
import threading
from contextlib import ExitStack, closing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from turnlog.adapters.store.opening import open_store
from turnlog.domain import right_of_way as module
from turnlog.domain import text as text_module
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.memory.secrets import redact
from turnlog.domain.right_of_way import LARGE, give_way, in_slices, right_of_way, substitute
from turnlog.domain.search import fold
from turnlog.domain.text import canonical_json, canonical_pieces, is_large, nests_deeper_than


class Time:
    def __init__(self):
        self.now, self.cpu, self.requests, self.answered_at = 0.0, 0.0, ExitStack(), math.inf

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.cpu

    def sleep(self, seconds):
        self.now += seconds
        if self.now >= self.answered_at:
            self.requests.close()

    def request(self, takes_ms):
        self.requests.enter_context(right_of_way())
        self.answered_at = self.now + takes_ms / 1000

    def pause_after(self, step_ms, size=LARGE):
        self.cpu, began = self.cpu + step_ms / 1000, self.now
        give_way(size)
        return (self.now - began) * 1000


@pytest.fixture
def time(monkeypatch):
    time = Time()
    for name, value in {"time": time, "_latest": -math.inf, "_urgent_until": {}, "_thread": threading.local()}.items():
        monkeypatch.setattr(module, name, value)
    with time.requests:
        yield time


@pytest.mark.parametrize(
    ("step_ms", "request_ms", "pause_ms"), [(20, 9, 9), (20, 40, 40), (10, 500, 30), (900, 500, 100)]
)
def test_a_pause_lasts_until_the_request_is_answered_or_has_had_its_share(time, step_ms, request_ms, pause_ms):
    time.request(request_ms)
    assert pause_ms <= time.pause_after(step_ms) <= pause_ms + 2.1


def test_a_request_that_takes_long_loses_its_right(time):
    time.request(5_000)
    time.sleep(1)
    assert time.pause_after(20) < 2.1


def test_short_steps_add_up(time):
    time.request(50)
    assert [time.pause_after(2) > 0 for _ in range(4)] == [False, False, True, False]


def test_small_work_never_pauses(time):
    time.request(50)
    assert time.pause_after(20, LARGE - 1) == 0


def test_a_process_with_no_requests_loses_no_time(time):
    assert time.pause_after(20) == 0
    time.request(1)
    time.sleep(1)
    assert time.pause_after(20) > 0
    time.sleep(10)
    assert time.pause_after(20) == 0


def test_no_pause_is_made_with_sqlites_lock_held(time):
    time.request(50)
    with closing(open_store(":memory:")) as store:
        with store.reading():
            assert time.pause_after(20) == 0
        assert time.pause_after(20) > 0


async def test_the_event_loop_never_pauses(time):
    time.request(50)
    assert time.pause_after(20) == 0


@settings(max_examples=20)
@given(st.integers(0, 400_000), st.randoms(use_true_random=True))
def test_slices_can_be_encoded_and_decoded_one_by_one(size, chance):
    data = chance.randbytes(size)
    encoded = b"".join(map(base64.b64encode, in_slices(data)))
    assert encoded == base64.b64encode(data)
    assert b"".join(map(base64.b64decode, in_slices(encoded))) == data


PATTERNS = [r"a+", r"(?<![ab])b\b", r"(?i)^A|c(?=a)", r"(?P<name>b.)\1", r"c[\s\S]*?(?:bb|\Z)"]


@given(st.sampled_from(PATTERNS), st.text("abc \n", max_size=60), st.integers(1, 9))
def test_a_substitution_in_steps_gives_what_one_call_gives(pattern, text, step):
    pattern = re.compile(pattern.removeprefix("(?i)"), re.IGNORECASE if "(?i)" in pattern else 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "LARGE", 0)
        patch.setattr(module, "_STARTS_A_STEP", step)
        assert substitute(pattern, lambda found: f"<{found[0]}>", text) == pattern.sub(r"<\g<0>>", text)


@pytest.mark.parametrize(
    "secret", ["password is hunter2", "sk-abcdefghijklmnop", "4111 1111 1111 1111", "a1b2c3d4" * 4]
)
@pytest.mark.parametrize("before", [9_990, 9_999, 10_000, LARGE])
def test_a_secret_is_hidden_wherever_it_stands_in_a_long_text(secret, before):
    start, end = "\n" * before, "\n" * LARGE
    assert redact(start + secret + end) == start + redact(secret) + end
    assert redact(secret) != secret


_VALUES = st.recursive(
    st.none() | st.floats() | st.text(st.characters() | st.sampled_from('\ud83d\ude00"\\')),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


@given(_VALUES)
@example({1: "not a text key"})
def test_json_in_pieces_is_the_canonical_json(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "LARGE", 3)
        patch.setattr(module, "_SLICE", 2)
        assert b"".join(canonical_pieces(value)) == canonical_json(value).encode()


@pytest.mark.parametrize(
    "work",
    [
        lambda: redact("字" * LARGE),
        lambda: list(canonical_pieces({"data": "a" * 4 * LARGE})),
        lambda: nests_deeper_than([[]] * LARGE, 9),
        lambda: fold("é" * 4 * LARGE),
    ],
    ids=["redacting", "encoding", "measuring depth", "searching"],
)
def test_long_work_gives_way_on_its_way(time, work):
    time.request(5_000)
    time.thread_time = itertools.count().__next__
    pauses = []
    time.sleep = lambda _: (pauses.append(1), time.requests.close())
    work()
    assert len(pauses) >= 2


@pytest.mark.parametrize(
    "make",
    [
        lambda size: "a" * size,
        lambda size: (1, None, b"a" * size),
        lambda size: [0] * (size // 32),
        lambda size: {"a": [{"b": "a" * (size // 100)}] * 100},
        lambda size: [ExtensionEvent(name="n", payload={"a": "a" * size})],
    ],
)
def test_a_value_is_large_by_all_that_it_holds(make):
    assert (is_large(make(LARGE // 2)), is_large(make(LARGE))) == (False, True)


def test_a_value_that_holds_itself_is_large():
    endless = []
    endless.append(endless)
    assert is_large(endless)
