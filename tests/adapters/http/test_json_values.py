"""A body of very many small values is refused before it is parsed."""

import json

import httpx
from hypothesis import given
from hypothesis import strategies as st

from tests.support.capped import capped
from tests.support.service import SECRET, token
from turnlog import Turnlog
from turnlog.adapters.http.bodies import _has_more_values
from turnlog.application import internals
from turnlog.serving import service

TEXTS = st.text('"\\[]{}, é\n', max_size=6)
VALUES = st.recursive(st.none() | st.integers() | TEXTS, lambda it: st.lists(it) | st.dictionaries(TEXTS, it))


def count(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, members))


@given(VALUES, st.sampled_from([None, 1]))
def test_values_are_counted_exactly_whatever_strings_hold(value, indent):
    body = json.dumps([value], indent=indent).replace("[]", "[ ]").encode()
    assert _has_more_values(body, count(value))
    assert not _has_more_values(body, count(value) + 1)


async def post_arrays(counts):
    async with Turnlog(":memory:", auth_secret=SECRET) as app:
        transport = httpx.ASGITransport(service(app, internals(app)))
        headers = {"Authorization": f"Bearer {token()}", "Content-Type": "application/json"}
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as http:
            bodies = (b'{"message":"Hi","x":[%b0]}' % (b"[]," * (values - 4)) for values in counts)
            replies = [await http.post("/api/v1/chat", content=body) for body in bodies]
    return [(reply.status_code, "250,000 values (max_json_values)" in reply.text) for reply in replies]


def test_a_body_just_past_the_limit_or_far_past_it_is_refused():
    replies = capped(post_arrays, [250_001, 2_790_000, 250_000], megabytes=200, cpu_seconds=10)
    assert replies == [(422, True), (422, True), (202, False)]
