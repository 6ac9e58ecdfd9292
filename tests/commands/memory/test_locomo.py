"""Recall must not fall below what is promised."""

import json
from statistics import fmean

import pytest

from benchmarks.memory_recall import measure


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("embeddings", "least"), [(None, 0.73), ("sentence-transformers/all-MiniLM-L6-v2", 0.78)])
async def test_recall_at_ten_on_locomo(open_app, sqlite_dsn, shared_data, embeddings, least):
    samples = json.loads((shared_data / "locomo" / "locomo5.json").read_bytes())
    groups = await measure(await open_app(sqlite_dsn, embeddings=embeddings), samples)
    assert len(groups["all"]) == 760
    assert fmean(groups["all"]) >= least
    assert fmean(groups["held out"]) >= least
